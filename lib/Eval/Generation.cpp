// Memory grows steadily while decoding, so only two steps are run: the first, which still finds a
// sliding window's whole prompt, and the last, which finds the longest caches.
#include "Eval/Generation.h"

#include "IR/Structure.h"

#include <llvm/ADT/ScopeExit.h>

namespace willfit {

namespace {

class Generation {
public:
  Generation(Specialization &run, ArrayRef<Argument> prompt, Size length)
      : run(run), evaluator(run.evaluator), builder(evaluator.builder), decoder(*evaluator.decoder),
        prompt(prompt) {
    const Tensor *first = prompt.empty() ? nullptr : prompt.front().value.get<Tensor>();
    if (first && first->rank() == 2 && first->dtype() == DType::I64 &&
        first->size(1).identical(length))
      tokens = *first;
  }

  void prefill() {
    builder.mark(Effect::Phase, phase::Prefill);
    decoder.beginPrefill(tokens);
    step(prompt);
    llvm::append_range(run.module.outputs, run.module.calls[RootCall].outputs);
  }

  void decode(Size past) {
    builder.mark(Effect::Phase, phase::Decode);
    decoder.beginDecoding(tokens, past);
    evaluator.beginDecoding(LengthDim, past);
    step(evaluator.makeInputs(*run.root, std::nullopt, prompt));
  }

private:
  void step(ArrayRef<Argument> inputs) {
    Object result = evaluator.layers.applyAt(*run.root, inputs, run.root->model->range);
    builder.at.range = run.module.outputRange;
    evaluator.reporter.attempt(builder.at.range, [&] {
      Tensor logits;
      result.forEachLeaf([&](const Object &leaf) {
        if (!logits && leaf.is<Tensor>() && leaf.tensor("").rank() == 3)
          logits = leaf.tensor("");
      });
      if (logits)
        decoder.takeLogits(logits);
      return Object();
    });
  }

  Specialization &run;
  Evaluator &evaluator;
  Builder &builder;
  Decoder &decoder;
  ArrayRef<Argument> prompt;
  Tensor tokens;
};

} // namespace

void generate(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt) {
  Evaluator &evaluator = run.evaluator;
  Decoder &decoder = *evaluator.decoder;
  std::optional<size_t> symbol = run.module.sizes.findSymbol(LengthDim);
  if (!symbol) {
    run.diagnostics.report(Diag::InvalidSetting, settings.range,
                           "`mode = generate` needs `dim seq`, the length of the prompt");
    return;
  }
  Size promptLength = run.module.sizes.symbols()[*symbol].size;
  run.module.isGeneration = true;
  Generation generation(run, prompt, promptLength);
  llvm::scope_exit leave([&] { decoder.leave(); });
  generation.prefill();
  if (run.diagnostics.hasErrors() || evaluator.hasMetUnknown)
    return;
  if (!decoder.hasCaches()) {
    run.diagnostics
        .report(Diag::InvalidSetting, settings.range,
                "`mode = generate` needs a model with a `cache`, and this has none")
        .note({}, "in its attention, declare `cache keys` and write `k = keys.append(k)`");
    return;
  }
  evaluator.reporter.attempt(settings.range, [&] {
    if (settings.newTokens > 0)
      generation.decode(promptLength);
    if (settings.newTokens > 2)
      decoder.skip(settings.newTokens - 2);
    if (settings.newTokens > 1 && !run.diagnostics.hasErrors())
      generation.decode(promptLength + (settings.newTokens - 1));
    decoder.finish();
    return Object();
  });
  if (settings.cacheDType && !decoder.hasGrown())
    run.diagnostics.report(Diag::NoEffect, settings.range,
                           "`cache_dtype` has no effect: the model appends to no cache");
}

} // namespace willfit
