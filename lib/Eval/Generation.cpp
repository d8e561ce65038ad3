// Memory grows steadily while decoding, so only two steps are run: the first, which still finds a
// sliding window's whole prompt, and the last, which finds the longest caches.
#include "Eval/Generation.h"

#include "Ops/Networks/Cache.h"
#include "Ops/Operators.h"

namespace willfit {
namespace {

class Generation {
public:
  Generation(Specialization &run, ArrayRef<Argument> prompt)
      : run(run), evaluator(run.evaluator), builder(evaluator.builder), prompt(prompt) {}

  void prefill() {
    builder.mark(Effect::Phase, phase::Prefill);
    keepTokens(builder.head.length, {"attention_mask"});
    step(prompt);
    llvm::append_range(run.module.outputs, run.module.calls[RootCall].outputs);
  }

  void decode(Size past) {
    builder.mark(Effect::Phase, phase::Decode);
    keepTokens(past + 1, {"attention_mask", "position_ids", "sequences"});
    evaluator.beginDecoding(LengthDim, past);
    for (const std::shared_ptr<Cache> &cache : evaluator.caches)
      cache->beginStep();
    step(evaluator.makeInputs(*run.root, std::nullopt, prompt));
  }

  /// Held until the end, as the loop that picks tokens holds it.
  Tensor scores;

private:
  /// The loop's own tensors, which have an element for each token so far.
  void keepTokens(Size length, ArrayRef<StringRef> names) {
    const Tensor *tokens = prompt.empty() ? nullptr : prompt.front().value.get<Tensor>();
    if (!tokens || tokens->rank() != 2 || tokens->dtype() != DType::I64 ||
        !tokens->size(1).identical(builder.head.length))
      return;
    builder.range = builder.storageOf(*tokens).range;
    perToken.clear();
    for (StringRef name : names)
      perToken.push_back(Kernel(name, builder).make({DType::I64, {tokens->size(0), length}}));
  }

  /// As transformers does, keeps an f32 copy of the last logits and drops the rest of the output.
  void step(ArrayRef<Argument> inputs) {
    Object result = evaluator.layers.applyAt(*run.root, inputs, run.root->model->range);
    builder.range = run.module.outputRange;
    evaluator.reporter.attempt(builder.range, [&] {
      Tensor logits;
      result.forEachLeaf([&](const Object &leaf) {
        if (!logits && leaf.is<Tensor>() && leaf.tensor("").rank() == 3)
          logits = leaf.tensor("");
      });
      if (logits)
        scores = Kernel("next_token_logits", logits)
                     .make({DType::F32, {logits.size(0), logits.size(-1)}});
      return Object();
    });
  }

  Specialization &run;
  Evaluator &evaluator;
  Builder &builder;
  ArrayRef<Argument> prompt;
  SmallVector<Tensor, 3> perToken;
};

} // namespace

void generate(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt) {
  Evaluator &evaluator = run.evaluator;
  Builder &builder = evaluator.builder;
  ArrayRef<Symbol> symbols = run.module.sizes.symbols();
  const Symbol *length =
      llvm::find_if(symbols, [](const Symbol &symbol) { return symbol.name == LengthDim; });
  if (length == symbols.end()) {
    run.diagnostics.report(Diag::InvalidSetting, settings.range,
                           "`mode = generate` needs `dim seq`, the length of the prompt");
    return;
  }
  Size promptLength = builder.head.length = length->size;
  Generation generation(run, prompt);
  generation.prefill();
  if (run.diagnostics.hasErrors() || evaluator.hasMetUnknown)
    return;
  if (evaluator.caches.empty()) {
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
      for (const std::shared_ptr<Cache> &cache : evaluator.caches)
        cache->skip(settings.newTokens - 2);
    if (settings.newTokens > 1 && !run.diagnostics.hasErrors())
      generation.decode(promptLength + (settings.newTokens - 1));
    for (const std::shared_ptr<Cache> &cache : evaluator.caches)
      if (std::optional<CacheUse> use = cache->use())
        run.module.caches.push_back(*use);
    return Object();
  });
  builder.addCaveat("Caches grow by copying at each step, as transformers' DynamicCache does, with "
                    "no paging and nothing set aside ahead.");
}

} // namespace willfit
