#include "Export/Compiling.h"

#include "Scenario/Selectors.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::exporter {

/// A `mode` where one says it all, since PyTorch refuses `options` beside it.
static std::string inductorArgument(const CompileOptions &options) {
  SmallVector<StringRef> entries;
  if (!options.padsShapes)
    entries.push_back(R"("shape_padding": False)");
  if (!options.optimizesLayout)
    entries.push_back(R"("layout_optimization": False)");
  if (!options.reordersForPeakMemory)
    entries.push_back(R"("reorder_for_peak_memory": False)");
  if (entries.empty() && options.tunesFully)
    return options.usesCudaGraphs ? R"(, mode="max-autotune")"
                                  : R"(, mode="max-autotune-no-cudagraphs")";
  if (entries.empty())
    return options.usesCudaGraphs ? R"(, mode="reduce-overhead")" : "";
  if (options.usesCudaGraphs)
    entries.push_back(R"("triton.cudagraphs": True)");
  if (options.tunesFully)
    entries.push_back(R"("max_autotune": True)");
  return ", options={" + llvm::join(entries, ", ") + "}";
}

std::string compileCall(const CompileSettings &compile, StringRef target) {
  const CompileOptions &options = compile.options;
  std::string call = "torch.compile(" + target.str();
  if (options.usesInductor)
    call += inductorArgument(options);
  else
    call += options.usesCudaGraphs ? R"(, backend="cudagraphs")" : R"(, backend="aot_eager")";
  if (compile.needsOneGraph)
    call += ", fullgraph=True";
  // The analysis makes no difference between `False` and the default, but PyTorch does.
  if (options.isDynamic || StringRef(compile.text).contains("dynamic=False"))
    call += options.isDynamic ? ", dynamic=True" : ", dynamic=False";
  return call + ")";
}

std::vector<LayerId> compiledLayers(const Analysis &analysis) {
  const Settings &settings = analysis.settings;
  const CompileSettings &compile = *settings.compile;
  const Module &module = analysis.module();
  auto refuse = [&](StringRef what) {
    throw Failure{.id = Diag::Unsupported,
                  .message = fmt::format(
                      "`export` cannot write {}; `--compile False` exports it eager", what),
                  .range = compile.range ? compile.range : settings.range};
  };
  if (!module.compiledSpans.empty())
    refuse("`with compiled(...)`");
  if (!compile.uncounted.empty())
    refuse(compile.uncounted.front());
  if (compile.coversOptimizer)
    refuse("a compiled optimizer");
  if (compile.coversLoss && settings.runsStep)
    refuse("a step's compiled loss");
  if (!compile.layers.empty())
    return select(module, compile.layers, false, analysis.specialization->diagnostics).layers;
  std::vector<LayerId> layers;
  for (const Call &call : module.calls)
    if (settings.runsStep && call.caller == RootCall && !module.weightsUnder(call.layer).empty() &&
        !llvm::is_contained(layers, call.layer))
      layers.push_back(call.layer);
  return layers;
}

} // namespace willfit::exporter
