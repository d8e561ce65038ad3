// What `diff` prints. The JSON's keys are a public interface: add, never rename.
#include "Report/Comparison.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

using Align = Table::Align;
using Json = llvm::json::Value;

class DiffPrinter {
public:
  DiffPrinter(raw_ostream &out, const Differences &differences, const ReportStyle &style,
              bool isMarkdown)
      : out(out), differences(differences), style(style), isMarkdown(isMarkdown) {}

  void print() {
    for (const Comparison &comparison : differences.comparisons) {
      out << (&comparison == differences.comparisons.data() ? "" : "\n");
      printHeading(comparison);
      printTotals(comparison);
      printKinds(comparison);
      printLayers(comparison);
    }
    for (auto [letter, names] : llvm::zip(StringRef("AB"), differences.unmatched))
      if (!names.empty())
        out << "\nOnly in " << letter << ": " << escaped(llvm::join(names, ", ")) << '\n';
  }

private:
  std::string escaped(StringRef text) const {
    return isMarkdown ? escapeMarkdown(text) : printable(text);
  }

  static std::string sign(int64_t change) { return change > 0 ? "+" : change < 0 ? "-" : ""; }
  std::string bytesChange(Figures figures) const {
    return figures.change() == 0 ? "0"
                                 : sign(figures.change()) + style.bytes(std::abs(figures.change()));
  }
  std::string countChange(Figures figures) const {
    return sign(figures.change()) + style.count(std::abs(figures.change()));
  }
  static std::string share(Figures figures) {
    if (figures.change() == 0 || figures[0] == 0)
      return "";
    return fmt::format("{:+.1f}%", 100 * static_cast<double>(figures.change()) /
                                       static_cast<double>(figures[0]));
  }
  std::vector<std::string> row(std::string name, Figures figures) const {
    return {std::move(name), style.bytes(figures[0]), style.bytes(figures[1]), bytesChange(figures),
            share(figures)};
  }

  static Table tableOf(std::string title, ArrayRef<StringRef> more = {}) {
    std::vector<Table::Column> columns{{std::move(title)}};
    for (StringRef name : {"A", "B", "Change", "%"})
      columns.push_back({name.str(), Align::Right});
    for (StringRef name : more)
      columns.push_back({name.str(), Align::Right});
    return Table(std::move(columns));
  }

  void show(const Table &table) {
    out << '\n';
    if (isMarkdown)
      table.printMarkdown(out);
    else
      table.printText(out);
  }

  void printHeading(const Comparison &comparison) {
    Figures peak = comparison.peak;
    std::string title =
        peak.change() == 0
            ? "The peak stays at " + style.bytes(peak[0])
            : fmt::format("The peak {} by {}, from {} to {}", peak.change() > 0 ? "grows" : "falls",
                          style.bytes(std::abs(peak.change())), style.bytes(peak[0]),
                          style.bytes(peak[1]));
    if (differences.exceeds(comparison))
      title += fmt::format(": more than the {} allowed", differences.limit->text);
    if (isMarkdown)
      out << "### " << title << '\n';
    else
      printBold(out, title);
    out << '\n';
    for (auto [letter, model, analysis] :
         llvm::zip(StringRef("AB"), differences.models, comparison.analyses))
      out << (isMarkdown ? "- " : "  ") << letter << ": "
          << escaped(fmt::format("{}, {} ({})", model, describeScenario(*analysis),
                                 llvm::join(describeSettings(*analysis), ", ")))
          << '\n';
  }

  void printTotals(const Comparison &comparison) {
    const auto &[a, b] = comparison.fits;
    Figures parameters = comparison.parameters;
    Table table = tableOf("Total");
    table.add(row("peak", comparison.peak));
    table.add({"peak phase", comparison.analyses[0]->worst().memory.peakPhase.str(),
               comparison.analyses[1]->worst().memory.peakPhase.str(), "", ""});
    table.add({"parameter count", style.count(parameters[0]), style.count(parameters[1]),
               countChange(parameters), share(parameters)});
    if (a && b)
      table.add(row("expected on the device", {{a->expectedBytes, b->expectedBytes}}));
    if (a || b)
      table.add({"verdict", a ? nameOf(a->verdict).str() : "none",
                 b ? nameOf(b->verdict).str() : "none", "", ""});
    show(table);
    for (auto [letter, analysis] : llvm::zip(StringRef("AB"), comparison.analyses))
      if (std::string doubts = describeDoubts(*analysis); !doubts.empty())
        out << '\n' << escaped(fmt::format("{} may take more: {}.", letter, doubts)) << '\n';
  }

  void printKinds(const Comparison &comparison) {
    Table table = tableOf("Kind, at the peak");
    for (auto [band, figures] : llvm::zip(bands(), comparison.byBand))
      if (figures[0] > 0 || figures[1] > 0)
        table.add(row(band.label(), figures));
    show(table);
  }

  void printLayers(const Comparison &comparison) {
    constexpr int64_t MostListed = 20;
    Table table = tableOf("Layer, at the peak", {"Parameters", "Saved"});
    auto add = [&](const LayerChange &layer, StringRef note) {
      std::vector<std::string> cells = row(layer.name + note.str(), layer.peakBytes);
      cells.push_back(countChange(layer.parameters));
      cells.push_back(bytesChange(layer.savedBytes));
      table.add(std::move(cells));
    };
    int64_t changed = 0;
    LayerChange rest;
    for (const LayerChange &layer : comparison.layers) {
      if (!layer.differs())
        continue;
      if (++changed <= MostListed) {
        add(layer, !layer.exists[0] ? " (added)" : !layer.exists[1] ? " (removed)" : "");
        continue;
      }
      for (auto member :
           {&LayerChange::parameters, &LayerChange::savedBytes, &LayerChange::peakBytes})
        for (size_t side : {0, 1})
          (rest.*member)[side] += std::min((layer.*member)[side], INT64_MAX - (rest.*member)[side]);
    }
    if (changed > MostListed)
      add(rest, fmt::format("({} more)", changed - MostListed));
    if (changed > 0)
      show(table);
    else
      out << "\nNo layer differs.\n";
  }

  raw_ostream &out;
  const Differences &differences;
  const ReportStyle &style;
  bool isMarkdown;
};

void writeFigures(llvm::json::OStream &json, StringRef key, Figures figures) {
  json.attributeObject(key, [&] {
    json.attribute("a", figures[0]);
    json.attribute("b", figures[1]);
    json.attribute("change", figures.change());
  });
}

void writeComparison(llvm::json::OStream &json, const Differences &differences,
                     const Comparison &comparison) {
  for (size_t side : {0, 1})
    json.attributeObject(side == 0 ? "a" : "b", [&] {
      const Analysis &analysis = *comparison.analyses[side];
      const std::optional<DeviceFit> &fit = comparison.fits[side];
      json.attribute("model", validUtf8(differences.models[side]));
      json.attribute("scenario", validUtf8(analysis.settings.name));
      json.attribute("peak_phase", analysis.worst().memory.peakPhase);
      json.attribute("verdict", fit ? Json(nameOf(fit->verdict)) : Json(nullptr));
      json.attribute("doubts", llvm::json::Array(analysis.module().doubts));
      json.attribute("expected_bytes", fit ? Json(fit->expectedBytes) : Json(nullptr));
    });
  json.attribute("exceeds_limit", differences.exceeds(comparison));
  writeFigures(json, "peak_bytes", comparison.peak);
  writeFigures(json, "parameters", comparison.parameters);
  json.attributeObject("bytes_by_kind", [&] {
    for (auto [band, figures] : llvm::zip(bands(), comparison.byBand))
      writeFigures(json, band.key, figures);
  });
  json.attributeArray("layers", [&] {
    for (const LayerChange &layer : comparison.layers)
      json.object([&] {
        json.attribute("name", validUtf8(layer.name));
        json.attribute("status", !layer.exists[0]   ? "added"
                                 : !layer.exists[1] ? "removed"
                                 : layer.differs()  ? "changed"
                                                    : "same");
        writeFigures(json, "peak_bytes", layer.peakBytes);
        writeFigures(json, "parameters", layer.parameters);
        writeFigures(json, "saved_bytes", layer.savedBytes);
      });
  });
}

} // namespace

void printDiff(raw_ostream &out, const Differences &differences, const ReportStyle &style,
               bool isMarkdown) {
  DiffPrinter(out, differences, style, isMarkdown).print();
}

void printDiffJson(raw_ostream &out, const Differences &differences,
                   ArrayRef<Diagnostic> diagnostics, const SourceManager &sources,
                   const WarningPolicy &warnings) {
  // The schema and the diagnostics are those of a report without scenarios.
  std::string reportText;
  llvm::raw_string_ostream reportStream(reportText);
  printJson(reportStream, diagnostics, {}, sources, warnings);
  auto report = llvm::cantFail(llvm::json::parse(reportText));
  llvm::json::OStream json(out, 2);
  json.object([&] {
    for (StringRef key : {"schema", "diagnostics"})
      json.attribute(key, (*report.getAsObject())[key]);
    json.attribute("fail_above",
                   differences.limit ? Json(validUtf8(differences.limit->text)) : Json(nullptr));
    json.attributeArray("comparisons", [&] {
      for (const Comparison &comparison : differences.comparisons)
        json.object([&] { writeComparison(json, differences, comparison); });
    });
    json.attribute("only_in_a", llvm::json::Array(differences.unmatched[0]));
    json.attribute("only_in_b", llvm::json::Array(differences.unmatched[1]));
  });
  out << '\n';
}

} // namespace willfit
