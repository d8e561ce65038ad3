#include "Analysis/Regions.h"

#include "Scenario/Selectors.h"
#include "Support/Text.h"

namespace willfit {

/// A step's models are the calls that it makes itself.
static bool isModelCall(const Module &module, const Call &call, bool runsStep) {
  return runsStep ? call.caller == RootCall && !module.weightsUnder(call.layer).empty()
                  : call.layer == RootLayer;
}

/// From the end of the last compiled span before it, to the operation that gives the loss.
static std::optional<CompiledSpan> spanOfLoss(const Module &module, ArrayRef<CompiledSpan> spans) {
  const std::vector<Operation> &operations = module.forward.operations;
  auto maker = llvm::find_if(operations, [&](const Operation &each) {
    return llvm::is_contained(each.results, module.loss);
  });
  if (maker == operations.end())
    return std::nullopt;
  size_t end = maker - operations.begin() + 1;
  // Its temporaries go with it, and are not its results.
  while (end < operations.size() && operations[end].effect == Effect::Release)
    ++end;
  size_t begin = 0;
  for (const CompiledSpan &span : spans)
    if (span.begin < end)
      begin = std::max(begin, span.end);
  return begin < end ? std::optional(CompiledSpan{begin, end}) : std::nullopt;
}

/// Outer ones first.
static std::vector<CompiledSpan> findSpans(const Module &module, const Settings &settings,
                                           Diagnostics &diagnostics) {
  const CompileSettings &compile = *settings.compile;
  std::vector<CompiledSpan> spans;
  if (!compile.layers.empty()) {
    llvm::DenseSet<uint32_t> chosen;
    for (LayerId layer : select(module, compile.layers, false, diagnostics).layers)
      chosen.insert(layer.index);
    for (const Call &call : module.calls)
      if (chosen.contains(call.layer.index))
        spans.push_back({call.begin, call.end});
  } else if (!module.hasCompiledSpan()) {
    for (const Call &call : module.calls)
      if (isModelCall(module, call, settings.runsStep))
        spans.push_back({call.begin, call.end});
  }
  llvm::append_range(spans, module.compiledSpans);
  if (auto loss = compile.coversLoss && module.loss ? spanOfLoss(module, spans) : std::nullopt)
    spans.push_back(*loss);
  llvm::stable_sort(spans, [](const CompiledSpan &a, const CompiledSpan &b) {
    return std::tie(a.begin, b.end, b.isEnabled) < std::tie(b.begin, a.end, a.isEnabled);
  });
  return spans;
}

/// By operation: the index of the outermost span that compiles it, counted from 1.
static std::vector<size_t> coverOf(const Graph &forward, ArrayRef<CompiledSpan> spans) {
  std::vector<size_t> cover(forward.operations.size());
  for (auto [index, span] : llvm::enumerate(spans))
    for (size_t at = span.begin; at < span.end; ++at)
      cover[at] = !span.isEnabled ? 0 : cover[at] > 0 ? cover[at] : index + 1;
  return cover;
}

static void explainRegions(Module &module, const CompileSettings &compile, int64_t breaks) {
  module.addCaveat(breaks == 0 ? "No graph break is assumed in what is compiled. With one, what "
                                 "crosses it is kept, and less is fused."
                               : fmt::format("What is compiled has {}, and no other is assumed.",
                                             counted(breaks, "graph break")));
  if (compile.coversOptimizer)
    module.addCaveat(
        "The optimizer's step is counted as eager, which takes no less than compiled.");
  for (const std::string &what : compile.uncounted)
    module.doubts.push_back(what + " is not followed");
}

void markRegions(Module &module, const Settings &settings, Diagnostics &diagnostics) {
  const CompileSettings &compile = *settings.compile;
  std::vector<size_t> cover = coverOf(module.forward, findSpans(module, settings, diagnostics));
  std::map<size_t, SourceRange> breaks(module.graphBreaks.begin(), module.graphBreaks.end());
  uint32_t regions = 0;
  int64_t breaksTaken = 0;
  size_t lastCover = 0;
  bool isSampling = false;
  for (auto [index, operation] : llvm::enumerate(module.forward.operations)) {
    // A trainer's `generate` calls the model that was wrapped, and not the wrapper.
    if (StringRef begun = operation.phase(); !begun.empty())
      isSampling = begun == phase::Generation && compile.layers.empty();
    if (cover[index] == 0 || isSampling)
      continue;
    // It resumes after something that ran eagerly.
    breaksTaken += cover[index] == lastCover && cover[index - 1] != lastCover;
    lastCover = cover[index];
    bool continues = index > 0 && cover[index - 1] == cover[index];
    auto here = continues ? breaks.find(index) : breaks.end();
    breaksTaken += here != breaks.end();
    if (here != breaks.end() && compile.needsOneGraph)
      diagnostics.report(Diag::InvalidSetting, here->second,
                         "this breaks the graph, which `fullgraph=True` refuses");
    regions += !continues || here != breaks.end();
    operation.region = regions;
  }
  if (regions == 0)
    diagnostics.report(Diag::NoEffect, compile.range ? compile.range : settings.range,
                       "`compile` has no effect: nothing that it covers is run");
  else
    explainRegions(module, compile, breaksTaken);
}

} // namespace willfit
