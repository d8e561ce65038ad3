#include "Analysis/IdleSizes.h"

namespace willfit {

static bool shapesAnyTensor(const Analysis &analysis, size_t symbol) {
  return llvm::any_of(analysis.module().types, [&](const TensorType &type) {
    return llvm::any_of(type.shape,
                        [&](Size size) { return analysis.sizes.dependsOn(size, symbol); });
  });
}

/// The first input that has axes; null if there is none.
static const Storage *firstInputOf(const Graph &graph) {
  for (ValueId value : graph.residents)
    if (graph.storageOf(value).role == Role::Input && graph.typeOf(value).rank() > 0)
      return &graph.storageOf(value);
  return nullptr;
}

static bool heedsSize(const Analysis &analysis, StringRef name) {
  std::optional<size_t> symbol = analysis.sizes.findSymbol(name);
  if (!symbol || analysis.deployment || shapesAnyTensor(analysis, *symbol) ||
      analysis.sizes.isGuarded(*symbol))
    return true;
  // A batch that only repeats the input's fixed size misleads nobody.
  const Graph &graph = analysis.module().forward;
  const Storage *input = firstInputOf(graph);
  return name == "batch" && input &&
         graph.typeOf(input->firstValue).shape.front().identical(analysis.settings.batch);
}

void reportIdleSizes(ArrayRef<std::unique_ptr<Analysis>> analyses, Diagnostics &diagnostics) {
  llvm::DenseSet<uint32_t> heeded;
  for (const std::unique_ptr<Analysis> &analysis : analyses)
    for (const auto &[name, range] : analysis->settings.sizeRanges)
      if (heedsSize(*analysis, name))
        heeded.insert(range.begin);
  for (const std::unique_ptr<Analysis> &analysis : analyses)
    for (const auto &[name, range] : analysis->settings.sizeRanges) {
      if (heeded.contains(range.begin))
        continue;
      const Module &module = analysis->module();
      bool isBatch = name == "batch";
      Diagnostic &warning = diagnostics.report(
          Diag::NoEffect, range,
          fmt::format("`{}` has no effect: `{}` {}", name, module.layers[RootLayer].type,
                      isBatch ? "has no batch axis" : "does not use this dim"));
      if (const Storage *input = firstInputOf(module.forward); input && isBatch)
        warning.note(input->range, "write `-1` for the axis that is the batch");
    }
}

} // namespace willfit
