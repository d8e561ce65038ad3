#include "Eval/PropagateShapes.h"

#include "Eval/Blocks/BlockCopier.h"
#include "Eval/CallSettings.h"
#include "Eval/Generation.h"
#include "Eval/Loss.h"
#include "Eval/StepRecorder.h"
#include "Eval/TrainerPasses.h"
#include "IR/Structure.h"
#include "Scenario/Selectors.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

/// A hyperparameter with no default gets `missing`, or is an error if there is none.
static Instance *makeRoot(Evaluator &evaluator, const Function &source,
                          std::optional<Object> missing, const Settings &settings) {
  Object value = source.kind == Function::Kind::Model ? &source : evaluator.evaluate(source);
  evaluator.builder.at.range = source.range;
  Instance *root =
      evaluator.reporter
          .attempt(source.range,
                   [&]() -> Object {
                     ArgumentList arguments;
                     for (auto [name, code] : settings.hyperparameters)
                       arguments.push_back(
                           {evaluator.evaluate(*code), name, code->range, code->range});
                     if (const auto *model = value.get<const Function *>()) {
                       for (const Formal &formal : (*model)->hyperparameters)
                         if (formal.fallback.empty() && missing)
                           arguments.push_back({*missing, formal.name});
                       return &evaluator.layers.construct(value, arguments, nullptr, {});
                     }
                     if (!value.instance() || !value.instance()->model)
                       value.reject("`model`", "a model that is declared with `model`");
                     Arguments &own = value.instance()->hyperparameters;
                     for (const Argument &argument : arguments)
                       own.values[own.signature->indexOfKeyword(argument.keyword, argument.range)] =
                           argument.value;
                     return value;
                   })
          .instance();
  if (root)
    evaluator.layers.setRoot(*root);
  return root;
}

/// Rotary positions run at any length, so only a stated limit can tell of one that is too long.
static void checkContextLength(Specialization &run, const Program &program,
                               const Settings &settings) {
  const Function *dim = program.findDim(LengthDim);
  Object seq = dim && settings.contextLength > 0 ? run.evaluator.evaluate(*dim) : Object();
  if (!seq.isInteger())
    return;
  int64_t prompt = seq.size("`seq`").value();
  int64_t added = settings.mode == Mode::Generate ? settings.newTokens : 0;
  if (settings.trainerRollout)
    added = settings.objective->completion;
  if (prompt > settings.contextLength - added)
    run.diagnostics
        .report(Diag::PastContextLength, settings.range,
                fmt::format("{} past the {} tokens that the model was made for",
                            added > 0
                                ? fmt::format("`seq` = {} and `{}` = {} are together", prompt,
                                              settings.trainerRollout ? "completion" : "new_tokens",
                                              added)
                                : fmt::format("`seq` = {} is", prompt),
                            settings.contextLength))
        .note({}, "the figures hold, but its output may not; if its positions are scaled, set "
                  "`context_length`");
}

static void runScenario(Specialization &run, const Program &program, const Settings &settings) {
  Evaluator &evaluator = run.evaluator;
  Builder &builder = evaluator.builder;
  for (const Function *dim : program.dims)
    evaluator.evaluate(*dim);
  checkContextLength(run, program, settings);
  run.root = makeRoot(evaluator, *settings.model, std::nullopt, settings);
  if (!run.root)
    return;
  const Function &model = *run.root->model;
  if (model.isStep != settings.runsStep)
    fail(Diag::InvalidStep, "`model` must name one step, or a model that uses none");
  for (const Formal &input : model.inputs)
    if (!input.typeSyntax && input.fallback.empty())
      run.diagnostics
          .report(Diag::NoRoot, input.range,
                  fmt::format("`{}` cannot be analysed on its own: its input `{}` has no type",
                              model.name, input.name))
          .note({}, fmt::format("give it one, as in `input {}: f32[-1, 8]`", input.name));
  bool hasTrainer = settings.isTraining() && settings.effectiveTrainer() != Trainer::None;
  ArgumentList inputs = hasTrainer ? ArgumentList() : evaluator.makeInputs(*run.root, std::nullopt);
  builder.modes.gradEnabled = settings.isTraining();
  Object result;
  std::vector<Tensor> returned;
  auto forward = [&] {
    if (settings.mode == Mode::Generate)
      return generate(run, settings, inputs);
    builder.mark(Effect::Phase, phase::Forward);
    result = evaluator.layers.applyAt(*run.root, inputs, model.range);
    if (model.isStep)
      return;
    for (ValueId output : run.module.calls[RootCall].outputs)
      run.module.outputs.push_back(output);
    std::vector<Tensor> caches =
        evaluator.decoder ? evaluator.decoder->handOver() : std::vector<Tensor>();
    for (const Tensor &cache : caches)
      run.module.returnedCaches.push_back(cache->value);
    builder.at.range = run.module.outputRange;
    result = evaluator.reporter.attempt(builder.at.range, [&] {
      result.forEachLeaf([](const Object &leaf) {
        if (leaf.instance() || leaf.is<const LayerKind *>() || leaf.is<const Function *>() ||
            leaf.shared<BoundMethod>())
          leaf.reject("the output", "a tensor");
      });
      return result;
    });
    if (settings.isTraining() && !result.is<Unknown>())
      result = evaluator.reporter.attempt(builder.at.range, [&]() -> Object {
        return applyLoss(run, settings, std::move(result), inputs);
      });
    if (!settings.isTraining())
      returned = std::move(caches);
  };
  if (hasTrainer)
    result = runTrainerPass(run, settings, inputs);
  else if (settings.autocast)
    evaluator.underAutocast(settings.autocast, forward);
  else
    forward();
  if (const Tensor *loss = result.get<Tensor>(); loss && settings.isTraining())
    run.module.loss = (*loss)->value;
  if (run.module.loss && !run.diagnostics.hasErrors())
    runOtherPasses(run, settings, inputs);
  builder.isMuted = true;
  run.isWhole = !evaluator.hasMetUnknown && !run.diagnostics.hasErrors();
  evaluator.layers.finish(run.isWhole);
  if (run.isWhole && evaluator.step)
    evaluator.step->finish();
  if (run.isWhole)
    checkCallSettings(run, settings);
}

namespace {

/// What one run finds that bears on operations before it, and so is applied by running again.
struct Hindsight {
  /// `at_most` bounds a size that was chosen earlier.
  std::map<uint32_t, Size> bounds;
  /// These select among layers, which are all known only at the end.
  std::shared_ptr<Adaptation> adaptation;
  std::shared_ptr<Fusion> fusion;
  BlockDigests digests;
  std::vector<bool> frozen;
  std::vector<bool> upcast;
};

class Specializer {
public:
  Specializer(const Program &program, const Settings &settings, SizeContext &sizes,
              Observer *observer, Blocks blocks)
      : program(program), settings(settings), sizes(sizes), observer(observer),
        blocks(settings.runsStep ? Blocks::Evaluated : blocks) {}

  std::unique_ptr<Specialization> specialize() {
    runAndAdapt();
    if (run->isWhole && settings.isTraining() && !run->diagnostics.hasErrors()) {
      known.frozen = selectWeights(run->module, settings.freeze, run->diagnostics);
      known.upcast = selectWeights(run->module, settings.upcast, run->diagnostics);
      if (llvm::is_contained(known.frozen, true) || llvm::is_contained(known.upcast, true))
        runAgainIfSound();
      if (run->isWhole)
        warnOfIdleExceptions(run->module, settings.freeze, run->diagnostics);
      if (run->isWhole && !settings.parallel && !settings.stepsInBackward)
        for (auto [weight, isMeant] :
             llvm::zip(run->module.weights,
                       selectWeights(run->module, settings.optimized, run->diagnostics)))
          weight.isOptimized = isMeant;
    }
    if (run->adaptation)
      explainAdaptation();
    if (run->fused && run->isWhole)
      run->fused->explain(run->diagnostics);
    return std::move(run);
  }

private:
  bool fuses() const { return settings.kernels && settings.isTraining(); }

  void runAndAdapt() {
    runUntilBounded();
    if (run->isWhole && (settings.lora || settings.quantize))
      known.adaptation = std::make_shared<Adaptation>(run->module, settings, run->diagnostics);
    if (run->isWhole && fuses())
      known.fusion = std::make_shared<Fusion>(run->module, *run->root->model->file, settings);
    if (known.adaptation)
      known.adaptation->addTo(known.digests);
    if (known.fusion)
      known.fusion->addTo(known.digests);
    if (known.adaptation || known.fusion)
      runAgainIfSound();
  }

  /// What is planned from a run needs every block of it.
  bool maySample() const {
    bool isPlanning =
        (settings.lora || settings.quantize || fuses()) && !known.adaptation && !known.fusion;
    return blocks == Blocks::Sampled && !isPlanning && settings.freeze.empty() &&
           settings.upcast.empty();
  }

  /// False if a limit ended it early. An error is left to a run without copies, since they can
  /// cause one.
  bool runOnce() {
    prepareRun();
    std::optional<BlockCopier> copier;
    Evaluator &evaluator = run->evaluator;
    if (blocks != Blocks::Evaluated)
      evaluator.layers.copier = &copier.emplace(evaluator, known.digests, maySample());
    bool hasEnded = evaluator.withinLimits([&] { runScenario(*run, program, settings); });
    evaluator.builder.isMuted = true;
    evaluator.layers.copier = nullptr;
    run->isWhole &= hasEnded;
    if (!copier || !copier->hasCopies())
      return hasEnded;
    run->hasCopies = true;
    run->copiedParts = std::move(copier->copiedParts);
    if (run->isWhole && !run->diagnostics.hasErrors())
      return true;
    copier.reset();
    blocks = Blocks::Evaluated;
    return runOnce();
  }

  void prepareRun() {
    run.reset();
    run = std::make_unique<Specialization>(program, settings, sizes, observer);
    Evaluator &evaluator = run->evaluator;
    evaluator.builder.selections.bounds = known.bounds;
    run->adaptation = known.adaptation;
    evaluator.layers.adaptation = known.adaptation.get();
    run->fusion = known.fusion;
    if (known.fusion)
      evaluator.layers.fused =
          &run->fused.emplace(evaluator.builder, *known.fusion, known.adaptation.get(), settings);
    evaluator.layers.frozen = known.frozen;
    evaluator.layers.upcast = known.upcast;
  }

  /// A bound can rest on a size that another bound has yet to tighten.
  void runUntilBounded() {
    constexpr int MostRuns = 8;
    for (int runs = 1; runOnce() && runs < MostRuns; ++runs)
      if (const auto &found = run->evaluator.builder.selections.bounds;
          std::exchange(known.bounds, found) == found)
        return;
  }

  void runAgainIfSound() {
    if (!run->diagnostics.hasErrors())
      runUntilBounded();
  }

  void explainAdaptation() {
    if (run->module.hasQuantizedWeights && settings.isTraining() && !settings.lora &&
        settings.freeze.empty())
      run->diagnostics
          .report(Diag::NoGradient, settings.quantize->range,
                  "quantized weights get no gradient, so only the others are trained")
          .note({}, "set `lora` to adapt them, or `--quantize None` to train them all");
    llvm::append_range(run->module.caveats, run->adaptation->caveats);
    for (StringRef doubt : run->adaptation->doubts)
      run->evaluator.builder.addDoubt(doubt);
    run->diagnostics.absorb(run->adaptation->warnings);
  }

  const Program &program;
  const Settings &settings;
  SizeContext &sizes;
  Observer *observer;
  Blocks blocks;
  Hindsight known;
  std::unique_ptr<Specialization> run;
};

} // namespace

std::unique_ptr<Specialization> propagateShapes(const Program &program, const Settings &settings,
                                                SizeContext &sizes, Observer *observer,
                                                Blocks blocks) {
  return Specializer(program, settings, sizes, observer, blocks).specialize();
}

void checkAlone(const Program &program, const Function &function,
                llvm::DenseSet<const Function *> &visited, Diagnostics &diagnostics,
                Observer *observer) {
  const Settings defaults;
  SizeContext sizes(1);
  Specialization run(program, defaults, sizes, observer);
  Evaluator &evaluator = run.evaluator;
  evaluator.builder.isMuted = true;
  evaluator.withinLimits([&] {
    if (function.kind != Function::Kind::Model) {
      evaluator.evaluate(function);
    } else if (Instance *root = makeRoot(evaluator, function, Unknown(), defaults)) {
      root->isSpeculative = false;
      evaluator.layers.applyAt(*root, evaluator.makeInputs(*root, Unknown()), function.range);
      evaluator.layers.finish(!evaluator.hasSpeculated && !run.diagnostics.hasErrors() &&
                              !function.hasSyntaxErrors);
    }
  });
  visited.insert_range(evaluator.visited);
  diagnostics.absorb(run.diagnostics);
}

} // namespace willfit
