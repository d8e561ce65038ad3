#include "Driver/SweepRows.h"
#include "Support/Text.h"

namespace willfit {
namespace {

namespace json = llvm::json;

enum class Content : uint8_t { Word, Count, Bytes };

struct FigureColumn {
  StringRef key;
  /// Empty if only CSV has the column.
  StringRef title;
  Content content = Content::Bytes;
  /// It is a key of `serving`, and CSV has the column only if some scenario is served.
  bool isServing = false;
};

/// Each key is a scenario's, or else its `device`'s.
constexpr auto FigureColumns = std::to_array<FigureColumn>({
    {"parameters", "Parameters", Content::Count},
    {"trainable_parameters", "", Content::Count},
    {"multiply_adds", "", Content::Count},
    {"parameter_bytes", ""},
    {"gradient_bytes", ""},
    {"optimizer_bytes", ""},
    {"after_forward_bytes", ""},
    {"peak_bytes", "Peak"},
    {"peak_phase", "Phase", Content::Word},
    {"kv_cache_tokens", "Cache tokens", Content::Count, true},
    {"max_concurrency", "Concurrency", Content::Word, true},
    {"capacity_bytes", ""},
    {"allocated_bytes", ""},
    {"reserved_bytes", ""},
    {"lower_bytes", ""},
    {"expected_bytes", "Expected"},
    {"upper_bytes", "Ceiling"},
    {"verdict", "Verdict", Content::Word},
});

std::string cellOf(const SweepRow &row, const FigureColumn &column, Format format,
                   const ReportStyle &style) {
  const json::Value *value = row.figures.get(column.key);
  if (const json::Object *device = row.figures.getObject("device"); device && !value)
    value = device->get(column.key);
  if (const json::Object *serving = row.figures.getObject("serving"); serving && column.isServing)
    value = serving->get(column.key);
  if (!value)
    return "";
  if (column.isServing && column.content == Content::Word)
    return fmt::format("{:.2f}", *value->getAsNumber());
  std::optional<int64_t> number = value->getAsInteger();
  if (!number || format == Format::Csv)
    return plainText(*value);
  return column.content == Content::Count ? style.count(*number) : style.bytes(*number);
}

/// Why the candidate is invalid, if it is.
std::string firstError(const SweepRow &row) {
  if (row.isValid)
    return "";
  for (const json::Value &each : row.diagnostics)
    if (const json::Object &found = *each.getAsObject(); found.getString("severity") == "error")
      return fmt::format("{} [{}]", *found.getString("message"), *found.getString("code"));
  return "";
}

std::string doubtsOf(const SweepRow &row) {
  const json::Array *doubts = row.figures.getArray("doubts");
  return doubts ? joinMapped(
                      *doubts, [](const json::Value &each) { return plainText(each); }, ", and ")
                : "";
}

void printJsonLine(raw_ostream &out, const SweepRow &row) {
  json::OStream line(out);
  line.object([&] {
    line.attributeObject("candidate", [&] {
      for (const auto &[name, value] : row.candidate)
        line.attribute(name, value);
    });
    line.attributeArray("diagnostics", [&] {
      for (const json::Value &each : row.diagnostics)
        line.value(each);
    });
    for (StringRef key : sortedKeys(row.figures))
      line.attribute(key, *row.figures.get(key));
  });
  out << '\n';
  // A search may be waiting for this row before it writes its next candidate.
  out.flush();
}

} // namespace

std::string plainText(const json::Value &value) {
  if (std::optional<StringRef> text = value.getAsString())
    return text->str();
  if (std::optional<double> number = value.getAsNumber(); number && !value.getAsInteger())
    return fmt::format("{}", *number);
  std::string text;
  llvm::raw_string_ostream(text) << value;
  return text;
}

std::vector<StringRef> sortedKeys(const json::Object &object) {
  std::vector<StringRef> keys;
  for (const auto &entry : object)
    keys.push_back(entry.first);
  llvm::sort(keys);
  return keys;
}

SweepRow::SweepRow(Assignments candidate, StringRef scenario, ArrayRef<Diagnostic> found,
                   const Summary *summary, const SourceManager &sources)
    : candidate(std::move(candidate)), isValid(summary != nullptr) {
  // Reading the report back keeps the keys of the two commands the same.
  std::string text;
  llvm::raw_string_ostream stream(text);
  printJson(stream, found, ArrayRef(summary, isValid ? 1 : 0), sources);
  json::Object report = std::move(*llvm::cantFail(json::parse(text)).getAsObject());
  diagnostics = std::move(*report.getArray("diagnostics"));
  if (isValid) {
    figures = std::move(*report.getArray("scenarios")->front().getAsObject());
    figures.erase("layers");
  } else {
    figures["name"] = scenario.str();
  }
}

void SweepPrinter::add(const SweepRow &row) {
  if (format != Format::Text && format != Format::Csv)
    return printJsonLine(out, row);
  Line &line = lines.emplace_back();
  for (const auto &[name, value] : row.candidate) {
    size_t index = llvm::find(names, name) - names.begin();
    if (index == names.size())
      names.push_back(name);
    line.values.resize(names.size());
    line.values[index] = plainText(value);
  }
  line.cells.push_back(row.figures.getString("name")->str());
  for (const FigureColumn &column : FigureColumns)
    line.cells.push_back(cellOf(row, column, format, style));
  line.cells.push_back(firstError(row));
  line.cells.push_back(doubtsOf(row));
}

void SweepPrinter::finish() {
  bool isCsv = format == Format::Csv;
  if (lines.empty() && !isCsv)
    return;
  std::vector<Table::Column> possible{{isCsv ? "scenario" : "Scenario"}};
  for (const FigureColumn &column : FigureColumns)
    possible.push_back({(isCsv ? column.key : column.title).str(), column.content == Content::Word
                                                                       ? Table::Align::Left
                                                                       : Table::Align::Right});
  possible.push_back({isCsv ? "error" : "Error"});
  possible.push_back({isCsv ? "doubts" : "Could take more"});

  // A table leaves out the columns that are empty, and the scenario if there is only one.
  std::vector<size_t> shown;
  for (size_t index = 0; index < possible.size(); ++index) {
    auto isNews = [&](const Line &line) {
      return !line.cells[index].empty() && (index > 0 || line.cells[0] != lines[0].cells[0]);
    };
    bool isAlwaysInCsv =
        index == 0 || index > FigureColumns.size() || !FigureColumns[index - 1].isServing;
    if ((isCsv && isAlwaysInCsv) || (!possible[index].title.empty() && llvm::any_of(lines, isNews)))
      shown.push_back(index);
  }

  std::vector<Table::Column> columns;
  columns.reserve(names.size() + shown.size());
  for (const std::string &name : names)
    columns.push_back({name});
  for (size_t index : shown)
    columns.push_back(possible[index]);
  Table table(std::move(columns));
  for (Line &line : lines) {
    line.values.resize(names.size());
    for (size_t index : shown)
      line.values.push_back(std::move(line.cells[index]));
    table.add(std::move(line.values));
  }
  if (isCsv)
    table.printCsv(out);
  else
    table.printText(out);
}

} // namespace willfit
