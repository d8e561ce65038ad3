#include "Step/DefaultLoop.h"

#include "Ops/Core/Sparse.h"
#include "Step/StepInBackward.h"

namespace willfit {

namespace {

/// The operations of each pass in the typed IR. Those of one that is absent begin where they end.
struct Passes {
  effect::Run training;
  effect::Run generation;
  effect::Run evaluation;
};

} // namespace

static Passes findPasses(const Graph &graph) {
  auto startOf = [&](StringRef name) -> size_t {
    return llvm::find_if(graph.operations,
                         [&](const Operation &each) { return each.phase() == name; }) -
           graph.operations.begin();
  };
  size_t evaluation = startOf(phase::Evaluation);
  size_t generation = std::min(startOf(phase::Generation), evaluation);
  return {{0, generation}, {generation, evaluation}, {evaluation, graph.operations.size()}};
}

static void checkLoop(const Settings &settings) {
  auto refuse = [&](std::string message) {
    throw Failure{.id = Diag::InvalidSetting, .message = std::move(message)};
  };
  if (StringRef obstacle = obstacleToSteppingInBackward(settings);
      settings.stepsInBackward && !obstacle.empty())
    refuse(fmt::format("`optimizer_in_backward` cannot be used here: {}", obstacle));
  bool isSupervised =
      !settings.objective || settings.objective->kind == ObjectiveSettings::Kind::Sft;
  if (settings.parallel && settings.parallel->stages > 1 &&
      (!isSupervised || settings.evalBatch > 0))
    refuse(fmt::format("a pipeline is not modelled with `{}`",
                       isSupervised ? "eval_batch" : settings.objective->name()));
}

/// How many micro-batches to follow. From the second on, each finds the same memory as the one
/// before, or less, unless it adds rows to a sparse gradient.
static int64_t followedMicroBatches(const Module &module, const Settings &settings) {
  constexpr int64_t MostWithSparseGradients = 64;
  if (!sparse::occursIn(module))
    return std::min<int64_t>(settings.accumulate, 2);
  if (settings.zeroGrad == ZeroGrad::Never)
    fail(Diag::InvalidSetting, "a sparse gradient that is never zeroed grows in every step");
  if (settings.accumulate > MostWithSparseGradients)
    fail(Diag::LimitExceeded, "sparse gradients are followed through at most {} micro-batches",
         MostWithSparseGradients);
  return settings.accumulate;
}

static void addPassWithoutGradients(StepProgram &program, effect::Run run, bool gathersWeights) {
  if (run.begin < run.end)
    program.insert(program.end(),
                   {effect::BeginPass{.gathersWeights = gathersWeights}, run, effect::EndPass()});
}

static void addMicroBatch(StepProgram &program, const Module &module, const Settings &settings,
                          effect::Run forward, int64_t index) {
  size_t modelEnd = module.calls[RootCall].end;
  program.emplace_back(effect::BeginPass{settings.accumulate - 1 - index});
  program.emplace_back(effect::Run{forward.begin, modelEnd, modelEnd == forward.end});
  if (settings.keepOutput != KeepOutput::No)
    program.emplace_back(effect::Hold{module.returned()});
  if (modelEnd < forward.end)
    program.emplace_back(effect::Run{modelEnd, forward.end});
  if (!module.keptByLoop.empty())
    program.emplace_back(effect::Hold{module.keptByLoop});
  std::vector<ValueId> losses(module.loss ? 1 : 0, module.loss);
  program.emplace_back(effect::EndForward{losses});
  program.emplace_back(effect::BeginPhase{phase::Backward});
  if (index == 0 && settings.zeroGrad == ZeroGrad::BeforeBackward)
    program.emplace_back(effect::ZeroGradients());
  program.emplace_back(effect::Backward{losses});
  program.emplace_back(effect::EndPass());
}

/// transformers' Trainer logs the norm, by clipping to infinity if to nothing else.
static bool takesGradientNorm(const Settings &settings) {
  Trainer trainer = settings.effectiveTrainer();
  return settings.clipsGradients || (trainer != Trainer::None && trainer != Trainer::Torchtune);
}

/// Whether some generation finds the gradients of the micro-batches before it.
static bool generatesMidStep(const Settings &settings) {
  return settings.objective &&
         settings.objective->generationPeriod(settings.accumulate) % settings.accumulate != 0;
}

StepProgram defaultLoop(const Module &module, const Settings &settings) {
  if (!settings.isTraining())
    return {effect::BeginPass(), effect::Run{0, module.forward.operations.size()}};
  checkLoop(settings);
  Passes passes = findPasses(module.forward);
  bool gathers = settings.trainerRollout && settings.parallel &&
                 settings.parallel->sharding == ParallelSettings::Sharding::Zero &&
                 settings.parallel->shardsWeights();
  StepProgram program{effect::BeginPhase{phase::Step}};
  for (int64_t index = 0, count = followedMicroBatches(module, settings); index < count; ++index) {
    if (index == 0 || generatesMidStep(settings))
      addPassWithoutGradients(program, passes.generation, gathers);
    addMicroBatch(program, module, settings, passes.training, index);
  }
  if (settings.accumulate > 2 && settings.parallel && settings.parallel->treatsLastBatchApart())
    addMicroBatch(program, module, settings, passes.training, settings.accumulate - 1);
  program.emplace_back(effect::BeginPhase{phase::Optimizer});
  program.emplace_back(effect::OptimizerStep{takesGradientNorm(settings)});
  if (settings.zeroGrad == ZeroGrad::AfterStep)
    program.emplace_back(effect::ZeroGradients());
  if (settings.keepOutput == KeepOutput::Step)
    program.emplace_back(effect::Hold());
  addPassWithoutGradients(program, passes.evaluation, gathers);
  return program;
}

} // namespace willfit
