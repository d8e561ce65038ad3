#include "Report/Report.h"
#include "Report/ServingReport.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

namespace willfit {

using Align = Table::Align;

static std::string shapesOf(const Summary &summary, const LayerRow &row, bool ofOutputs) {
  if (!row.call)
    return "?";
  ArrayRef<ValueId> values = ofOutputs ? ArrayRef(row.call->outputs) : ArrayRef(row.call->inputs);
  return joinMapped(
      values,
      [&](ValueId value) {
        return formatShape(summary.analysis.module().forward.typeOf(value).shape);
      },
      " ");
}

namespace {

/// Siblings fold when a run of them, with all that they contain, repeats but for its numbering.
class Folder {
public:
  Folder(const Summary &summary, const ReportStyle &style, Table &table)
      : summary(summary), rows(summary.rows), style(style), table(table) {}

  void addSiblings(size_t begin, size_t end) {
    std::vector<size_t> starts;
    for (size_t index = begin; index < end; ++index)
      if (rows[index].depth == rows[begin].depth)
        starts.push_back(index);
    starts.push_back(end);
    std::vector<std::string> keys;
    for (auto [start, next] : llvm::zip(starts, llvm::drop_begin(starts)))
      keys.push_back(style.foldsRepeats ? keyOf(start, next) : "");
    for (size_t at = 0; at < keys.size();) {
      auto [period, repeats] = findRepetition(ArrayRef(keys).drop_front(at));
      for (size_t member = at; member < at + period; ++member) {
        addRow(starts[member], starts[member + ((repeats - 1) * period)], repeats);
        addSiblings(starts[member] + 1, starts[member + 1]);
      }
      at += period * repeats;
    }
  }

private:
  /// Empty for a layer that is not numbered, which never folds.
  std::string keyOf(size_t begin, size_t end) const {
    StringRef path = rows[begin].layer->path;
    StringRef stem = path.rtrim("0123456789");
    if (!stem.ends_with("."))
      return "";
    std::string key = stem.str();
    for (const LayerRow &row : rows.slice(begin, end - begin))
      key += fmt::format("|{} {} {} {} {} {} {}", row.layer->type, row.parameters,
                         shapesOf(summary, row, false), shapesOf(summary, row, true),
                         row.outputBytes, row.multiplyAdds, row.savedBytes);
    return key;
  }

  static std::pair<size_t, size_t> findRepetition(ArrayRef<std::string> keys) {
    constexpr size_t LongestPeriod = 16;
    for (size_t period = 1;
         period <= std::min(LongestPeriod, keys.size() / 2) && !keys[period - 1].empty();
         ++period) {
      size_t repeats = 1;
      while ((repeats + 1) * period <= keys.size() &&
             keys.slice(repeats * period, period) == keys.take_front(period))
        ++repeats;
      if (repeats > 1)
        return {period, repeats};
    }
    return {1, 1};
  }

  void addRow(size_t index, size_t lastIndex, size_t repeats) {
    const LayerRow &row = rows[index];
    std::string name = std::string(2 * (row.depth - 1), ' ') + row.layer->path;
    std::string type = row.layer->type.str();
    if (repeats > 1) {
      name += ".." + StringRef(rows[lastIndex].layer->path).rsplit('.').second.str();
      type += fmt::format(" ×{}", repeats);
    }
    if (row.calls > 1)
      type += fmt::format(" ({} calls)", row.calls);
    std::vector<std::string> cells{std::to_string(index),
                                   name,
                                   type,
                                   style.count(row.parameters),
                                   shapesOf(summary, row, false),
                                   shapesOf(summary, row, true),
                                   row.call ? style.bytes(row.outputBytes) : "?",
                                   row.call || row.multiplyAdds ? style.count(row.multiplyAdds)
                                                                : "?"};
    if (summary.analysis.worst().training)
      cells.push_back(style.bytes(row.savedBytes));
    table.add(std::move(cells));
  }

  const Summary &summary;
  ArrayRef<LayerRow> rows;
  const ReportStyle &style;
  Table &table;
};

} // namespace

Table layerTable(const Summary &summary, const ReportStyle &style) {
  std::vector<Table::Column> columns{{"#", Align::Right},
                                     {"Name"},
                                     {"Type"},
                                     {"Params", Align::Right},
                                     {"Input"},
                                     {"Output"},
                                     {"Output size", Align::Right},
                                     {"Mult-adds", Align::Right}};
  if (summary.analysis.worst().training)
    columns.push_back({"Saved", Align::Right});
  Table table(std::move(columns));
  Folder(summary, style, table).addSiblings(0, summary.rows.size());
  return table;
}

void printCsv(raw_ostream &out, ArrayRef<Summary> summaries) {
  Table table({{"index"},
               {"name"},
               {"type"},
               {"parameters"},
               {"input_shapes"},
               {"output_shapes"},
               {"output_bytes"},
               {"multiply_adds"},
               {"saved_bytes"},
               {"scenario"}});
  for (const Summary &summary : summaries)
    for (auto [index, row] : llvm::enumerate(summary.rows))
      table.add({std::to_string(index), row.layer->path, row.layer->type.str(),
                 std::to_string(row.parameters), shapesOf(summary, row, false),
                 shapesOf(summary, row, true), std::to_string(row.outputBytes),
                 std::to_string(row.multiplyAdds), std::to_string(row.savedBytes),
                 summary.analysis.settings.name});
  table.printCsv(out);
}

void printMarkdown(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  out << "### " << escapeMarkdown(summary.analysis.settings.name) << "\n\n";
  if (summary.fit) {
    std::string doubts = describeDoubts(summary.analysis);
    out << escapeMarkdown(describeVerdict(summary, style) + (doubts.empty() ? "" : "; " + doubts))
        << "\n\n";
  }
  if (const std::optional<Deployment> &deployment = summary.analysis.deployment)
    return engineLogTable(*deployment, style, /*hasTitles=*/true).printMarkdown(out);
  layerTable(summary, style).printMarkdown(out);
  out << fmt::format("\n{} parameters; peak {}.\n", style.count(summary.parameters),
                     style.bytes(summary.analysis.worst().memory.peakBytes));
}

} // namespace willfit
