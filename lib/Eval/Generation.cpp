// Memory grows steadily while decoding, so only two steps are run: the first, which still finds a
// sliding window's whole prompt, and the last, which finds the longest caches.
#include "Eval/Generation.h"

#include "IR/Structure.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

Tensor tokensAmong(ArrayRef<Argument> inputs, std::optional<Size> length) {
  const Tensor *first = inputs.empty() ? nullptr : inputs.front().value.get<Tensor>();
  bool areTokens = first && length && first->rank() == 2 && first->dtype() == DType::I64 &&
                   first->size(1).identical(*length);
  return areTokens ? *first : Tensor();
}

Tensor logitsAmong(const Object &outputs) {
  Tensor logits;
  outputs.forEachLeaf([&](const Object &leaf) {
    if (!logits && leaf.is<Tensor>() && leaf.tensor("").rank() == 3)
      logits = leaf.tensor("");
  });
  return logits;
}

namespace {

class Generation {
public:
  using CallModel = function_ref<Object(ArrayRef<Argument>)>;

  Generation(Specialization &run, ArrayRef<Argument> prompt, Size rows, Size length, CallModel call)
      : run(run), evaluator(run.evaluator), builder(evaluator.builder), decoder(*evaluator.decoder),
        prompt(prompt), rows(rows), length(length), call(call),
        tokens(tokensAmong(prompt, length)) {}

  void prefill() {
    mark(phase::Prefill);
    decoder.beginPrefill(tokens);
    step(prompt);
  }

  void decode(int64_t newTokens) {
    if (newTokens > 0)
      decodeAfter(length);
    if (newTokens > 2)
      decoder.skip(newTokens - 2);
    if (newTokens > 1 && !run.diagnostics.hasErrors())
      decodeAfter(length + (newTokens - 1));
  }

private:
  /// Within a training step, all of it is one phase.
  void mark(StringRef name) {
    if (run.module.isGeneration)
      builder.mark(Effect::Phase, name);
  }

  void decodeAfter(Size past) {
    mark(phase::Decode);
    decoder.beginDecoding(tokens, past);
    evaluator.resize(rows, 1, past);
    llvm::SaveAndRestore unlisted(evaluator.layers.isUnlisted, true);
    step(evaluator.makeInputs(*run.root, std::nullopt, prompt));
  }

  void step(ArrayRef<Argument> inputs) {
    Object result = call(inputs);
    builder.at.range = run.module.outputRange;
    evaluator.reporter.attempt(builder.at.range, [&] {
      if (Tensor logits = logitsAmong(result))
        decoder.takeLogits(logits);
      return Object();
    });
  }

  Specialization &run;
  Evaluator &evaluator;
  Builder &builder;
  Decoder &decoder;
  ArrayRef<Argument> prompt;
  Size rows;
  Size length;
  CallModel call;
  Tensor tokens;
};

} // namespace

void generateAside(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt,
                   int64_t newTokens, function_ref<Object(ArrayRef<Argument>)> call) {
  Evaluator &evaluator = run.evaluator;
  Builder &builder = evaluator.builder;
  std::unique_ptr<Decoder> other =
      std::exchange(evaluator.decoder, settings.runtime->makeDecoder(builder, std::nullopt));
  llvm::SaveAndRestore number(evaluator.generation, builder.newKernel());
  llvm::scope_exit leave([&] {
    evaluator.decoder->leave();
    evaluator.decoder->handOver();
    evaluator.decoder = std::move(other);
  });
  // Sampling keeps the probabilities until the next step's, and draws noise of their size.
  Tensor probabilities;
  auto sample = [&](ArrayRef<Argument> inputs) {
    Object outputs = call(inputs);
    if (Tensor logits = logitsAmong(outputs)) {
      TensorType type(DType::F32, {logits.size(0), logits.size(-1)});
      probabilities = Kernel({"probabilities"}, logits).make(type);
      Kernel({"multinomial"}, probabilities)
          .scratch(type.bytes())
          .make({DType::I64, logits.size(0)});
    }
    return outputs;
  };
  const Tensor &tokens = prompt.front().value.tensor("the prompt");
  Generation generation(run, prompt, tokens.size(0), tokens.size(1), sample);
  generation.prefill();
  if (!evaluator.decoder->hasCaches())
    throw Failure{.id = Diag::InvalidSetting,
                  .message = "generating needs a model with a `cache`, and this has none",
                  .hint = "in its attention, declare `cache keys` and write `k = keys.append(k)`",
                  .range = run.root->model->range};
  // The prefill gives the first token.
  generation.decode(newTokens - 1);
}

void generate(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt) {
  Evaluator &evaluator = run.evaluator;
  Decoder &decoder = *evaluator.decoder;
  StringRef mode = nameOf(settings.isEnginePass ? Mode::Serve : Mode::Generate);
  std::optional<size_t> symbol = run.module.sizes.findSymbol(LengthDim);
  if (!symbol) {
    run.diagnostics.report(
        Diag::InvalidSetting, settings.range,
        fmt::format("`mode = {}` needs `dim seq`, the length of the prompt", mode));
    return;
  }
  Size promptLength = run.module.sizes.symbols()[*symbol].size;
  run.module.isGeneration = true;
  auto call = [&](ArrayRef<Argument> inputs) {
    return evaluator.layers.applyAt(*run.root, inputs, run.root->model->range);
  };
  Generation generation(run, prompt, run.module.sizes.batch(), promptLength, call);
  llvm::scope_exit leave([&] { decoder.leave(); });
  generation.prefill();
  llvm::append_range(run.module.outputs, run.module.calls[RootCall].outputs);
  if (run.diagnostics.hasErrors() || evaluator.hasMetUnknown)
    return;
  // A server of embeddings never decodes.
  if (!decoder.hasCaches() && !(settings.isEnginePass && settings.engine->has("embeddings"))) {
    run.diagnostics
        .report(Diag::InvalidSetting, settings.range,
                fmt::format("`mode = {}` needs a model with a `cache`, and this has none", mode))
        .note({}, "in its attention, declare `cache keys` and write `k = keys.append(k)`");
    return;
  }
  evaluator.reporter.attempt(settings.range, [&] {
    generation.decode(settings.newTokens);
    decoder.finish();
    return Object();
  });
  if (settings.cacheDType && !decoder.hasGrown())
    run.diagnostics.report(Diag::NoEffect, settings.range,
                           "`cache_dtype` has no effect: the model appends to no cache");
}

} // namespace willfit
