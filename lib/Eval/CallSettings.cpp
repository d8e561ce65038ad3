#include "Eval/CallSettings.h"

#include "Scenario/Formats.h"

namespace willfit {

/// In a fused kernel, or by products of stacks of matrices.
static bool mayAttend(const Graph &graph) {
  return llvm::any_of(graph.operations, [&](const Operation &operation) {
    return operation.info.is(OpClass::Attention) ||
           (operation.info.is(OpClass::Product) && graph.typeOf(operation.results[0]).rank() > 2);
  });
}

static bool takesTokens(const Module &module) {
  return llvm::any_of(module.calls[RootCall].inputs, [&](ValueId input) {
    const TensorType &type = module.forward.typeOf(input);
    return type.rank() == 2 && !isInexact(type.dtype);
  });
}

static bool hasFourAxes(const Module &module) {
  auto isSo = [&](ValueId value) { return module.forward.typeOf(value).rank() == 4; };
  return llvm::any_of(module.calls[RootCall].inputs, isSo) ||
         llvm::any_of(module.weights, [&](const Weight &weight) { return isSo(weight.value); });
}

void checkCallSettings(Specialization &run, const Settings &settings) {
  Evaluator &evaluator = run.evaluator;
  const Module &module = run.module;
  auto reads = [&](StringRef name) { return evaluator.namesRead.contains(name); };
  auto ignores = [&](StringRef name, StringRef reason, bool couldBeLarger) {
    run.diagnostics.report(
        Diag::NoEffect, settings.range,
        fmt::format("`{}` has no effect: `{}` {}", name, module.layers[RootLayer].type, reason));
    if (couldBeLarger && mayAttend(module.forward))
      evaluator.builder.addDoubt(fmt::format("the model's attention does not follow `{}`", name));
  };
  constexpr StringRef Unread = "does not read it";
  if (settings.padding && !reads("padding"))
    ignores("padding", Unread, takesTokens(module));
  if (settings.packs() && !reads("packing"))
    ignores("packing", Unread, takesTokens(module));
  if (settings.attention && !reads("attention"))
    ignores("attention", Unread, settings.attention == Attention::Eager);
  if (usesChannelsLast(settings) && !hasFourAxes(module))
    ignores("memory_format", "has no weight or input of rank 4", false);
  if (settings.mode == Mode::Generate || settings.isCheckpointing())
    return;
  // A model that reads how it is called, and declares no cache, has none: it is an encoder.
  if (settings.useCache && module.returnedCaches.empty())
    ignores("use_cache", "keeps no cache", takesTokens(module) && !reads("padding"));
  if (!settings.useCache && evaluator.declaresCaches)
    evaluator.builder.addCaveat("The call keeps no cache, as with `use_cache=False`. Unless it is "
                                "told so, transformers builds one: set `use_cache` for that.");
}

} // namespace willfit
