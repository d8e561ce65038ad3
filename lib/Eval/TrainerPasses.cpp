#include "Eval/TrainerPasses.h"

#include "Eval/Generation.h"
#include "Eval/Loss.h"
#include "IR/ReferenceCalls.h"
#include "IR/Structure.h"
#include "Ops/Operators.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

namespace {

class TrainerPass {
public:
  /// Without `trains`, nothing needs a gradient and nothing stays.
  TrainerPass(Specialization &run, const Settings &settings, ArgumentList &firstInputs, Size rows,
              bool trains)
      : run(run), evaluator(run.evaluator), builder(evaluator.builder), layers(evaluator.layers),
        settings(settings), objective(settings.objective.value_or(ObjectiveSettings())),
        trainer(settings.effectiveTrainer()), firstInputs(firstInputs), rows(rows), trains(trains) {
    if (std::optional<size_t> symbol = run.module.sizes.findSymbol(LengthDim))
      length = run.module.sizes.symbols()[*symbol].size;
  }

  /// `batches` is how many micro-batches are on the device at once.
  Object apply(const Function &model, StringRef name, int64_t batches) {
    llvm::SaveAndRestore grad(builder.modes.gradEnabled, trains);
    llvm::scope_exit restore([&] { evaluator.resize(run.module.sizes.batch(), length); });
    builder.at.range = run.root->model->range;
    Object result = evaluator.reporter.attempt(builder.at.range, [&] {
      if (wantsCausalModel() && !length)
        refuse("has no `dim seq`");
      ArgumentList arguments;
      for (const Formal &formal : model.hyperparameters)
        arguments.push_back({valueOf(formal.name, batches), formal.name});
      Instance &pass = layers.construct(&model, arguments, nullptr, {});
      pass.isDetached = true;
      pass.name = name.str();
      pass.training = trains;
      return layers.applyAt(pass, {}, builder.at.range);
    });
    if (outputRange)
      builder.at.range = run.module.outputRange = outputRange;
    return result;
  }

private:
  struct Sizes {
    Size rows;
    std::optional<Size> length;
  };

  bool wantsCausalModel() const { return settings.objective || trainer == Trainer::Trl; }

  [[noreturn]] void refuse(StringRef reason) const {
    throw Failure{
        .id = Diag::InvalidSetting,
        .message = fmt::format("`{}` trains a causal language model, but `{}` {}", objective.name(),
                               run.root->typeName(), reason),
        .hint = "such a model takes tokens, `i64[-1, seq]`, and scores each one's successor; for "
                "another, `trainer = transformers` needs no `objective`",
        .range = objective.range ? objective.range : run.root->model->range};
  }

  Object valueOf(StringRef name, int64_t batches) {
    auto scorer = [&](bool isReference) {
      return evaluator.provide("score(inputs, labels=False, keep=None)",
                               [this, isReference](Arguments &a) { return score(a, isReference); });
    };
    bool usesVllm = objective.vllm != ObjectiveSettings::Vllm::None;
    if (name == "policy")
      return scorer(false);
    if (name == "reference")
      return objective.usesReference ? scorer(true) : Object(None());
    if (name == "fetch")
      return evaluator.provide("fetch(rows, length, beside=0, batches=1)",
                               [this](Arguments &a) { return fetch(a); });
    if (name == "generate" && !usesVllm)
      return evaluator.provide("generate(inputs, tokens)",
                               [this](Arguments &a) { return sample(a); });
    if (name == "routers")
      return evaluator.provide("routers()", [this](Arguments &) { return routers(); });
    const llvm::StringMap<Object> values{
        {"rows", rows},
        {"length", length ? Object(*length) : Object(None())},
        {"batches", batches},
        {"kl", objective.estimatesKl},
        {"adapts", settings.lora.has_value()},
        {"completion", objective.completion},
        {"rescores",
         usesVllm || settings.accumulate % objective.generationPeriod(settings.accumulate) != 0}};
    return values.lookup(name);
  }

  /// How many experts each layer of them has.
  Object routers() const {
    std::vector<Object> counts;
    for (const Layer &layer : run.module.layers)
      if (layer.experts > 0)
        counts.emplace_back(layer.experts);
    return Object::list(std::move(counts));
  }

  /// The model's inputs. The batch also has `beside` more tensors like its tokens, and a mask.
  Object fetch(Arguments &a) {
    Sizes sizes{a.size("rows"), a.has("length") ? std::optional(a.size("length")) : std::nullopt};
    evaluator.resize(sizes.rows, sizes.length);
    ArgumentList inputs = evaluator.makeInputs(*run.root, std::nullopt, firstInputs);
    if (llvm::any_of(inputs, [](const Argument &each) { return each.value.hasUnknown(); }))
      throw UnknownValue();
    Tensor tokens = tokensAmong(inputs, sizes.length);
    if (!tokens && wantsCausalModel())
      refuse("does not take tokens first");
    std::vector<Object> values;
    for (const Argument &input : inputs) {
      values.push_back(input.value);
      const Tensor *tensor = input.value.get<Tensor>();
      if (!tensor || !trains)
        continue;
      Size beside = tensor->is(tokens) ? a.size("beside") : 0;
      Size each = beside + (tensor->is(tokens) && settings.padding ? 2 : 1);
      Size others = beside + (each * (a.size("batches") - 1));
      llvm::SaveAndRestore range(builder.at.range, builder.storageOf(*tensor).range);
      if (!others.identical(0))
        builder.resident(Role::Input, "fetched_batches",
                         {tensor->dtype(), {others, tensor->numel()}}, false);
    }
    if (firstInputs.empty())
      firstInputs = inputs;
    Object batch = Object::tuple(std::move(values));
    sizesOf[batch.shared<Sequence>()] = sizes;
    return batch;
  }

  /// Gives `batch` and `seq` the values that these inputs were fetched with.
  ArgumentList unpack(const Object &batch) {
    const Sequence *inputs = batch.shared<Sequence>();
    if (!inputs)
      throw UnknownValue();
    evaluator.resize(sizesOf.at(inputs).rows, sizesOf.at(inputs).length);
    ArgumentList arguments;
    for (const Object &input : inputs->items)
      arguments.push_back({input});
    return arguments;
  }

  /// One call of the model. accelerate runs it under autocast, and then widens what it gives.
  Object callModel(ArrayRef<Argument> inputs, const Settings &asIf, bool takesLabels,
                   bool isWrapped, function_ref<Object(Object)> finish) {
    llvm::SaveAndRestore stack(evaluator.reporter.stack, {});
    llvm::SaveAndRestore caller(builder.at.call, CallId());
    llvm::SaveAndRestore scenario(evaluator.scenario, &asIf);
    llvm::SaveAndRestore labels(evaluator.takesLabels, std::optional(takesLabels));
    llvm::SaveAndRestore unlisted(layers.isUnlisted, !builder.modes.gradEnabled);
    llvm::SaveAndRestore dropout(layers.skipsDropout, objective.disablesDropout());
    std::optional<DType> autocast = isWrapped ? settings.autocast : std::nullopt;
    Object result;
    evaluator.underAutocast(autocast, [&] {
      result = layers.applyAt(*run.root, inputs, run.root->model->range);
      outputRange = builder.at.range = run.module.outputRange;
      if (result.hasUnknown())
        throw UnknownValue();
      result = finish(std::move(result));
    });
    if (!autocast || trainer == Trainer::None || trainer == Trainer::Torchtune)
      return result;
    std::vector<Object> widened = result.shared<Sequence>()->items;
    for (Object &output : widened)
      if (const Tensor *tensor = output.get<Tensor>(); tensor && isHalf(tensor->dtype()))
        output = ops::to(*tensor, DType::F32);
    return Object::tuple(std::move(widened));
  }

  /// Gives the loss, if there are labels, and the logits, unless a fused loss hides them.
  Object score(Arguments &a, bool isReference) {
    ArgumentList inputs = unpack(a["inputs"]);
    llvm::SaveAndRestore grad(builder.modes.gradEnabled, builder.modes.gradEnabled && !isReference);
    llvm::SaveAndRestore adapters(layers.skipsAdapters, isReference);
    llvm::SaveAndRestore kept(layers.keptLogits,
                              a.has("keep") ? std::optional(a.size("keep")) : std::nullopt);
    Settings asIf = settings;
    if (!builder.modes.gradEnabled)
      asIf.checkpoint.clear();
    asIf.useCache = settings.keepsCaches();
    Tensor mark = isReference && !settings.lora
                      ? ops::fresh(builder, ReferenceMark, {DType::U8, Size(0)})
                      : Tensor();
    std::vector<Tensor> caches;
    return callModel(inputs, asIf, a.flag("labels"), true, [&](const Object &outputs) {
      if (evaluator.decoder)
        caches = evaluator.decoder->handOver();
      Tensor logits = logitsAmong(outputs);
      if (!layers.isUnlisted) {
        recordOutputs(caches);
        if (wantsCausalModel())
          checkCausal(logits, a.flag("labels"));
      }
      if (!logits && !a.flag("labels"))
        refuse("gives no logits for each token");
      Tensor loss = a.flag("labels") ? applyLoss(run, settings, outputs, inputs) : Tensor();
      return Object::tuple({loss, logits});
    });
  }

  void recordOutputs(ArrayRef<Tensor> caches) {
    llvm::append_range(run.module.outputs, run.module.calls[RootCall].outputs);
    for (const Tensor &cache : caches)
      run.module.returnedCaches.push_back(cache->value);
  }

  void checkCausal(const Tensor &logits, bool takesLabels) const {
    const Graph &graph = run.module.forward;
    // The zoo's encoders read the padding mask, as its decoders do, but have no cache.
    if (evaluator.namesRead.contains("padding") && !evaluator.declaresCaches)
      refuse("is an encoder");
    if (!logits && !(takesLabels && run.module.outputs.size() == 1 &&
                     graph.typeOf(run.module.outputs.front()).rank() == 0))
      refuse("gives no logits for each token");
    auto lookup = llvm::find_if(
        graph.operations, [](const Operation &each) { return each.info.is(OpClass::Lookup); });
    // A table may have a few rows that the head lacks.
    if (logits && lookup != graph.operations.end() &&
        2 * logits.size(-1).value() <= graph.typeOf(lookup->operands[0]).shape.front().value())
      refuse(fmt::format("gives {}, which does not score its vocabulary", logits.str()));
  }

  Object sample(Arguments &a) {
    ArgumentList prompt = unpack(a["inputs"]);
    Settings asIf = settings;
    asIf.mode = Mode::Generate;
    llvm::SaveAndRestore kept(layers.keptLogits, std::optional<Size>(1));
    generateAside(run, settings, prompt, a.integer("tokens"), [&](ArrayRef<Argument> inputs) {
      // peft's `generate` goes past the call that accelerate has wrapped.
      return callModel(inputs, asIf, false, !settings.lora,
                       [](const Object &outputs) { return Object::tuple({logitsAmong(outputs)}); });
    });
    return None();
  }

  Specialization &run;
  Evaluator &evaluator;
  Builder &builder;
  LayerTree &layers;
  const Settings &settings;
  ObjectiveSettings objective;
  Trainer trainer;
  /// They stay on the device. Empty until the training pass has fetched them.
  ArgumentList &firstInputs;
  Size rows;
  std::optional<Size> length;
  bool trains;
  std::map<const Sequence *, Sizes> sizesOf;
  SourceRange outputRange;
};

} // namespace

static int64_t batchesHeld(const Settings &settings) {
  if (settings.trainerRollout)
    return settings.objective->batchesPerGeneration(settings.accumulate);
  return settings.effectiveTrainer() == Trainer::Torchtune ? 1 : settings.accumulate;
}

/// A batch that TRL would refuse is no error here, since a search passes through such sizes.
static void explainObjective(Builder &builder, const Settings &settings) {
  using enum ObjectiveSettings::Kind;
  const ObjectiveSettings &objective = *settings.objective;
  bool isTrls = settings.trainer != Trainer::LlamaFactory && settings.trainer != Trainer::Torchtune;
  if (isTrls && objective.kind != Sft && settings.kernels && !settings.kernels->ligerText.empty())
    builder.addDoubt(fmt::format("Liger's own loss for `{}` is not modelled; the plain one is",
                                 objective.name()));
  if (isTrls && objective.kind == Kto && objective.estimatesKl)
    builder.addCaveat("TRL estimates KTO's KL term within a batch, and so refuses a batch of 1.");
  if (objective.kind == Grpo)
    builder.addCaveat(fmt::format(
        "Every completion is taken to reach {} tokens. TRL needs the samples that it generates at "
        "once, over all GPUs, to be a multiple of {}.",
        objective.completion, objective.generations));
}

Object runTrainerPass(Specialization &run, const Settings &settings, ArgumentList &inputs) {
  if (settings.objective)
    explainObjective(run.evaluator.builder, settings);
  run.evaluator.builder.mark(Effect::Phase, phase::Forward);
  Object result = TrainerPass(run, settings, inputs, run.module.sizes.batch(), true)
                      .apply(*settings.trainerLoss, "objective", batchesHeld(settings));
  // What follows the loss in the output stays in the loop's variables.
  const Sequence *all = result.shared<Sequence>();
  for (const Object &kept : all ? ArrayRef(all->items).drop_front() : ArrayRef<Object>())
    run.module.keptByLoop.push_back(kept.tensor("")->value);
  const Tensor *loss = (all ? all->items.front() : result).get<Tensor>();
  if (!loss)
    return Unknown();
  if (!loss->requiresGrad())
    run.evaluator.reporter.report(Diag::ConstantLoss, run.module.outputRange,
                                  "the loss does not depend on any trainable parameter");
  run.module.loss = (*loss)->value;
  return result;
}

void runOtherPasses(Specialization &run, const Settings &settings, ArgumentList &inputs) {
  Builder &builder = run.evaluator.builder;
  if (settings.trainerRollout) {
    builder.mark(Effect::Phase, phase::Generation);
    TrainerPass(run, settings, inputs, run.module.sizes.batch(), false)
        .apply(*settings.trainerRollout, "rollout", batchesHeld(settings));
  }
  if (settings.evalBatch == 0 || run.diagnostics.hasErrors())
    return;
  builder.mark(Effect::Phase, phase::Evaluation);
  llvm::SaveAndRestore losses(run.losses);
  llvm::SaveAndRestore training(run.root->training, std::optional(false));
  for (const Function *model : {settings.trainerRollout, settings.trainerLoss})
    if (model)
      TrainerPass(run, settings, inputs, settings.evalBatch, false).apply(*model, "evaluation", 1);
}

} // namespace willfit
