#include "Scenario/Records/Records.h"

namespace willfit {

static void readInductorOptions(const Arguments &a, CompileSettings &compile) {
  const Dict *given = a["options"].shared<Dict>();
  if (!given)
    a.reject("options", "`options` must be a dict of Inductor's options");
  CompileOptions &options = compile.options;
  const std::map<StringRef, bool *> switches{
      {"triton.cudagraphs", &options.usesCudaGraphs},
      {"max_autotune", &options.tunesFully},
      {"max_autotune_gemm", &options.tunesFully},
      {"shape_padding", &options.padsShapes},
      {"layout_optimization", &options.optimizesLayout},
      {"reorder_for_peak_memory", &options.reordersForPeakMemory}};
  for (size_t index = 0; index < given->items.size(); index += 2) {
    StringRef name = given->items[index].string("a key of `options`");
    if (auto known = switches.find(name); known != switches.end())
      *known->second = given->items[index + 1].truth();
    else if (!llvm::is_contained({"epilogue_fusion", "coordinate_descent_tuning", "fx_graph_cache",
                                  "trace.enabled", "trace.graph_diagram", "compile_threads"},
                                 name))
      compile.uncounted.push_back(fmt::format("Inductor's option `{}`", name));
  }
}

std::optional<CompileSettings> readCompile(const SettingValue &given) {
  CompileSettings compile{.text = "Compile()", .range = given.range};
  if (!given.value.shared<Record>())
    return given.isSwitchedOn() ? std::optional(compile) : std::nullopt;
  const Arguments &a = requireRecord(given.value, given.name, CompileCalls, "Compile()");
  compile.text = a.str();
  CompileOptions &options = compile.options;
  StringRef mode = a.has("mode") ? a.string("mode") : "default";
  options.usesCudaGraphs = mode == "reduce-overhead" || mode == "max-autotune";
  options.tunesFully = mode.starts_with("max-autotune");
  if (a.has("options") && a.has("mode"))
    a.reject("options", "as in PyTorch, give `mode` or `options`, but not both");
  if (a.has("options"))
    readInductorOptions(a, compile);
  StringRef backend = a.string("backend");
  options.usesInductor = backend != "aot_eager" && backend != "cudagraphs";
  options.usesCudaGraphs |= backend == "cudagraphs";
  if (options.usesInductor && backend != "inductor" && backend != "eager")
    compile.uncounted.push_back(fmt::format("the back end `{}`", backend));
  options.isDynamic = a.has("dynamic") && a.flag("dynamic");
  options.activationMemoryBudget = a.probability("activation_memory_budget");
  compile.needsOneGraph = a.flag("fullgraph");
  compile.coversLoss = a.flag("loss");
  compile.coversOptimizer = a.flag("optimizer");
  SettingValue("layers", a["layers"], given.range).addSelectors(compile.layers);
  // Dynamo's `eager` back end runs the graph as it was written.
  return a.flag("disable") || backend == "eager" ? std::nullopt : std::optional(compile);
}

} // namespace willfit
