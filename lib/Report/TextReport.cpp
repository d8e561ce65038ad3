#include "Report/Report.h"
#include "Report/ServingReport.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

namespace willfit {

std::string describeFormula(const Summary &summary, const ReportStyle &style) {
  std::string text;
  for (const auto &[coefficient, factors] :
       summary.analysis.sizes.describeTerms(summary.formula.bytes)) {
    text += text.empty() ? (coefficient < 0 ? "-" : "") : coefficient < 0 ? " - " : " + ";
    text += style.bytes(std::abs(coefficient)) + (factors.empty() ? "" : " × " + factors);
  }
  return text.empty() ? style.bytes(0) : text;
}

namespace {

using Align = Table::Align;

std::string spaced(StringRef key) {
  std::string text = key.str();
  llvm::replace(text, '_', ' ');
  return text;
}

class TextReport {
public:
  TextReport(raw_ostream &out, const Summary &summary, const ReportStyle &style,
             const SourceManager &sources)
      : out(out), summary(summary), analysis(summary.analysis), settings(analysis.settings),
        memory(analysis.worst().memory), style(style), sources(sources) {}

  void print() {
    printAnswer(out, summary, style);
    if (!summary.rows.empty()) {
      out << '\n';
      Table layers = layerTable(summary, style);
      layers.foldTo(style.mostLayerRows, "`--unfold` lists every layer");
      layers.printText(out);
    }
    printTotals();
    printPeak();
    printPlot(out, summary, style);
    printGeneration();
    printRanks();
    printLargest();
    printProbes();
    if (style.comparesEstimates)
      printEstimates();
  }

private:
  void section(StringRef title, StringRef rest = "") {
    out << '\n';
    printBold(out, title);
    out << printable(rest) << '\n';
  }

  std::string share(int64_t bytes) const {
    return fmt::format("{:.1f}%", 100 * static_cast<double>(bytes) /
                                      static_cast<double>(std::max<int64_t>(memory.peakBytes, 1)));
  }

  void printGeneration() {
    if (settings.mode != Mode::Generate)
      return;
    section("Generation");
    Table rows({{}, {"", Align::Right}, {}});
    rows.add({"prefill peak", style.bytes(memory.peakIn(phase::Prefill)),
              "the whole prompt in one call"});
    if (settings.newTokens > 0)
      rows.add({"decode peak", style.bytes(memory.peakIn(phase::Decode)), "one token at a time"});
    rows.add({"kv cache", style.bytes(analysis.worst().cacheBytes.value()),
              settings.cacheDType ? fmt::format("after the last token, in {}", *settings.cacheDType)
                                  : "after the last token"});
    if (const Rank &rank = analysis.worst(); rank.fixedCacheBytes.value() > 0) {
      rows.add({"  growing", style.bytes(rank.growingCacheBytes().value()),
                "in proportion to the length"});
      rows.add({"  fixed", style.bytes(rank.fixedCacheBytes.value()),
                "states and full windows, which more tokens do not add to"});
    }
    rows.printText(out, 2);
  }

  void printRanks() {
    if (!settings.parallel || settings.parallel->stages == 1)
      return;
    section("Stages of the pipeline",
            fmt::format(", each on {}",
                        counted(settings.parallel->gpus() / settings.parallel->stages, "GPU")));
    Table rows({{"Stage"},
                {"Blocks", Align::Right},
                {"Parameters", Align::Right},
                {"Peak", Align::Right},
                {"In"},
                {""}});
    for (const RankRow &rank : summary.ranks)
      rows.add({rank.firstStage == rank.lastStage
                    ? std::to_string(rank.firstStage)
                    : fmt::format("{}-{}", rank.firstStage, rank.lastStage),
                std::to_string(rank.blocks), style.bytes(rank.parameterBytes),
                style.bytes(rank.peakBytes), rank.peakPhase.str(),
                rank.isWorst ? "the highest, shown above" : ""});
    rows.printText(out, 2);
  }

  void printTotals() {
    const Module &module = analysis.module();
    Table totals({{}, {"", Align::Right}, {}});
    totals.add(
        {"Parameters", style.count(summary.parameters),
         fmt::format("{} trainable, {} frozen, {} unused", style.count(summary.trainableParameters),
                     style.count(summary.parameters - summary.trainableParameters),
                     style.count(summary.unusedParameters))});
    if (summary.activeParameters != summary.parameters)
      totals.add({"Active", style.count(summary.activeParameters),
                  "for each token; all the experts stay resident"});
    totals.add({"Buffers", style.count(summary.bufferElements), ""});
    totals.add({"Mult-adds", style.count(summary.multiplyAdds), "in the forward pass"});
    if (!settings.runsStep)
      totals.add({"Outputs", "", joinMapped(module.outputs, [&](ValueId value) {
                    return module.forward.typeOf(value).str();
                  })});
    out << '\n';
    totals.printText(out);
  }

  void printPeak() {
    section("Peak " + style.bytes(memory.peakBytes),
            style.isExact && !style.unit
                ? ""
                : fmt::format(" ({} bytes)", formatDigits(memory.peakBytes)));
    if (const Operation *peak = memory.peakOperation) {
      StringRef layer = analysis.module().nameOf(peak->call);
      out << printable(fmt::format("  in the {} phase, at {}: `{}`{}", memory.peakPhase,
                                   sources.describe(sources.originOf(peak->range)), peak->info.name,
                                   layer.empty() ? "" : fmt::format(" in {}", layer)))
          << '\n';
    }
    if (!summary.formula.ranges.empty()) {
      auto describe = [](const Formula::Range &range) {
        return !range.highest ? fmt::format("{} ≥ {}", range.symbol, range.lowest)
               : range.highest == range.lowest
                   ? fmt::format("{} = {}", range.symbol, range.lowest)
                   : fmt::format("{} ≤ {} ≤ {}", range.lowest, range.symbol, *range.highest);
      };
      out << fmt::format("  = {}, for {}{}\n", describeFormula(summary, style),
                         joinMapped(summary.formula.ranges, describe, " or "),
                         summary.formula.ranges.size() > 1 ? ", changing one at a time" : "");
    }
    if (memory.peakWithScratchBytes > memory.peakBytes)
      out << fmt::format("  {} with known kernel scratch\n",
                         style.bytes(memory.peakWithScratchBytes));
    if (std::optional<int64_t> eager = summary.eagerPeakBytes) {
      int64_t change = memory.peakBytes - *eager;
      out << fmt::format("  compiling {} {} ({:.1f}%) against an eager peak of {}\n",
                         change > 0 ? "costs" : "saves", style.bytes(std::abs(change)),
                         100 * static_cast<double>(std::abs(change)) /
                             static_cast<double>(std::max<int64_t>(*eager, 1)),
                         style.bytes(*eager));
    }
    if (settings.offload && analysis.worst().training)
      out << fmt::format("  {} on the host at most, and {} moved in each step\n",
                         style.bytes(analysis.worst().hostBytes),
                         style.bytes(analysis.worst().training->movedBytes));
    else if (analysis.worst().hostBytes > 0)
      out << fmt::format("  {} on the host\n", style.bytes(analysis.worst().hostBytes));
    if (settings.parallel)
      out << fmt::format("  on {} of {}\n", summary.ranks.size() > 1 ? "the fullest" : "each",
                         counted(settings.parallel->gpus(), "GPU"));
    section("Memory at the peak");
    Table kinds({{}, {"", Align::Right}, {"", Align::Right}});
    for (const MemoryKind &kind : summary.atPeak) {
      bool isUsual =
          settings.isTraining()
              ? !llvm::is_contained({"averaged_weights", "kv_cache", "communication_buffers"},
                                    kind.key)
              : llvm::is_contained({"parameters", "buffers", "inputs", "activations"}, kind.key);
      if (isUsual || kind.bytes > 0)
        kinds.add({spaced(kind.key), style.bytes(kind.bytes), share(kind.bytes)});
    }
    kinds.printText(out, 2);
  }

  void printLargest() {
    section("Largest tensors at the peak");
    Table tensors({{"", Align::Right}, {}, {}, {}, {}});
    for (const LiveTensor &tensor : summary.largest)
      tensors.add(
          {style.bytes(tensor.storage->bytes.value()),
           tensor.type->str() + (tensor.storage->bytes.value() < tensor.type->bytes().value()
                                     ? tensor.storage->isQuantized() ? ", quantized" : ", a part"
                                     : ""),
           spaced(tensor.kind), tensor.owner,
           sources.describe(sources.originOf(tensor.storage->range))});
    tensors.printText(out, 2);
  }

  void printProbes() {
    if (memory.probes.empty())
      return;
    section("Probes");
    Table probes({{"Label"}, {"In use", Align::Right}, {"Most so far", Align::Right}});
    for (const Probe &probe : memory.probes)
      probes.add(
          {probe.label.str(), style.bytes(probe.bytesInUse), style.bytes(probe.maxBytesInUse)});
    probes.printText(out, 2);
  }

  void printEstimates() {
    section("Classic estimates", ", beside the peak");
    Table estimates({{}, {"", Align::Right}, {"", Align::Right}, {}});
    estimates.add({"willfit", style.bytes(memory.peakBytes), share(memory.peakBytes),
                   "what is live at once"});
    estimates.add({"layer_sum", style.bytes(summary.layerSumBytes), share(summary.layerSumBytes),
                   "weights, inputs and every leaf layer's output"});
    estimates.add(
        {"op_sum", style.bytes(summary.opSumBytes), share(summary.opSumBytes),
         fmt::format("every new tensor, never freed; {} to {} with +5% to +10%",
                     style.bytes(summary.opSumLowBytes), style.bytes(summary.opSumHighBytes))});
    estimates.printText(out, 2);
  }

  raw_ostream &out;
  const Summary &summary;
  const Analysis &analysis;
  const Settings &settings;
  const MemoryAccount &memory;
  const ReportStyle &style;
  const SourceManager &sources;
};

} // namespace

void printText(raw_ostream &out, const Summary &summary, const ReportStyle &style,
               const SourceManager &sources) {
  if (summary.analysis.deployment)
    return printServing(out, summary, style);
  TextReport(out, summary, style, sources).print();
}

} // namespace willfit
