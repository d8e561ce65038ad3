#include "Step/RunStep.h"

#include "Ops/Core/Sparse.h"
#include "Ops/Operators.h"
#include "Parallel/Replica.h"
#include "Runtime/Compile/Aot/Function.h"
#include "Scenario/Formats.h"
#include "Step/Companions.h"
#include "Step/GradScaler.h"
#include "Step/StepInBackward.h"
#include "Step/WrittenEffects.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

namespace {

class StepRunner {
public:
  StepRunner(Module &module, const Settings &settings, const Stage &stage,
             ArrayRef<LayerId> checkpointed, Step &result, Diagnostics &diagnostics)
      : module(module), settings(settings), stage(stage), result(result), diagnostics(diagnostics),
        builder(module, result.graph, settings.runtime->kernels()),
        offloader(builder, result.training ? settings.offload : noOffload,
                  settings.runtime->hasDeviceMemory(), diagnostics),
        tape(builder, stage, checkpointed, offloader, diagnostics),
        replica(makeReplica(builder, tape, settings)) {
    if (auto backend = settings.runtime->compiledBackend(); backend && settings.compiles())
      tape.compile({settings.compile->options, *backend, settings.autocast}, *replica);
    if (!result.training)
      return;
    tape.isReentrant = settings.isReentrant;
    if (usesGradScaler(settings))
      scaler.emplace(builder, tape, settings, diagnostics);
    if (settings.runsStep) {
      written.emplace(builder, tape, *replica, scaler ? &*scaler : nullptr);
      return;
    }
    replica->beginTraining();
    if (settings.stepsInBackward)
      stepper.emplace(builder, tape, *replica, settings);
    companions = makeCompanions(builder, settings);
    builder.at.role = Role::Average;
    for (WeightId id : settings.ema ? module.weightsUnder(RootLayer) : std::vector<WeightId>()) {
      const Tensor &weight = tape.weight(id);
      averages.push_back(
          Kernel("ema", builder).storageBytes(builder.storageOf(weight).bytes).make(weight.type()));
    }
  }
  StepRunner(const StepRunner &) = delete;
  StepRunner &operator=(const StepRunner &) = delete;
  ~StepRunner() { builder.isMuted = true; }

  void run(const StepProgram &program, bool isMeasured) {
    recordsGradients = isMeasured;
    for (const StepEffect &each : program)
      std::visit([&](const auto &effect) { apply(effect); }, each);
    result.leeway = replica->leeway;
    result.hostBytes = offloader.traffic.peakBytes + replica->hostBytes;
    if (stepper)
      result.hostBytes += stepper->pagedBytes;
    if (written) {
      result.hostBytes += written->pagedBytes;
      result.training->gradients = written->gradientStorages();
      written->reportIdleParameters(diagnostics);
    }
  }

  bool learnsFromFirstStep() const { return replica->learnsFromFirstStep(); }
  SourceRange range() const { return builder.at.range; }

private:
  void apply(const effect::BeginPhase &phase) { builder.mark(Effect::Phase, phase.name); }

  void apply(const effect::BeginPass &pass) {
    if (result.training)
      addOthersInFlight(*result.training, std::min(stage.count - stage.index - 1, pass.following));
    builder.at.role = Role::Activation;
    firstOfPass = result.graph.storages.size();

    if (pass.gathersWeights)
      gathered = gatherAllWeights(builder);
    hasRunBackward = false;
    tape.beginPass();
    replica->beginPass(pass.following == 0);
  }

  void apply(const effect::Run &run) {
    tape.run(run.begin, run.end, *replica);
    if (run.endsForward)
      replica->forwardEnds();
  }

  void apply(const effect::Hold &hold) { held = tape.variablesOf(hold.values); }

  void apply(const effect::EndForward &end) {
    tape.keepOnly(end.kept);
    keptByForward.clear();
    for (size_t index = firstOfPass; !stage.isLast() && index < result.graph.storages.size();
         ++index)
      if (StorageId id(index);
          builder.isLive(id) && result.graph.storages[id].role != Role::Communication)
        keptByForward.push_back(id);
    builder.at.role = Role::Temporary;
  }

  void apply(const effect::Backward &backward) {
    hasRunBackward = true;
    autograd::BackwardCall call{tape.rootsOf(backward.roots)};
    // The loss is the last root, and only the last stage has one.
    if (scaler && !tape.variablesOf(backward.roots).empty())
      call.roots.back() = scaler->scaled(*call.roots.back());
    runBackward(builder, tape, call, replica->gradients,
                stepper ? static_cast<autograd::Hooks &>(*stepper) : *replica);
    if (result.training)
      result.training->movedBytes = offloader.traffic.movedBytes;
  }

  void apply(const effect::EndPass & /*end*/) {
    if (!hasRunBackward)
      replica->backwardEnds();
    tape.endPass();
    gathered = {};
    inFlight.clear();
  }

  void apply(const effect::OptimizerStep &update) {
    if (recordsGradients && result.training)
      recordGradients(*result.training);
    if (scaler) {
      checkScaledGradients(update.clipsGradients);
      scaler->step(settings.optimizer, update.clipsGradients, [&] { replica->step(update); });
    } else if (!stepper) {
      replica->step(update);
    }
  }

  /// FSDP's gradients are like its shards, and its first version has a scaler that takes any.
  void checkScaledGradients(bool isClipped) {
    const ParallelSettings layout = settings.parallel.value_or(ParallelSettings());
    if (layout.shardsWeights() && (layout.fsdp.version == 1 || layout.fsdp.upcasts))
      return;
    for (auto [index, weight] : llvm::enumerate(module.weights))
      if (WeightId id(index);
          weight.isTrainable && weight.isOptimized && tape.holds(id) && !replica->lacksGradient(id))
        scaler->check(module.nameOf(weight),
                      layout.shardDType.value_or(module.forward.typeOf(weight.value).dtype),
                      settings.optimizer, isClipped);
  }

  void apply(const effect::ZeroGradients & /*zero*/) { replica->clearGradients(); }

  void apply(const effect::Written &effect) { written->apply(effect); }

  /// Under 1F1B, stage `i` of `p` is up to `p - i - 1` forward passes ahead of its backward pass.
  /// They are not run again: each tensor that one keeps is made that many times as large.
  void addOthersInFlight(Training &training, int64_t others) {
    training.inFlightBytes = 0;
    llvm::SaveAndRestore role(builder.at.role, Role::Saved);
    for (StorageId id : others > 0 ? ArrayRef(keptByForward) : ArrayRef<StorageId>()) {
      Storage storage = result.graph.storages[id];
      training.inFlightBytes += storage.bytes.value();
      builder.at.moveTo(storage);
      const TensorType &type = result.graph.typeOf(storage.firstValue);
      Shape shape{others};
      shape.append(type.shape);
      inFlight.push_back(Kernel("in_flight", builder)
                             .storageBytes(storage.bytes * others)
                             .make({type.dtype, shape}));
    }
  }

  void recordGradients(Training &training) {
    llvm::append_range(training.gradients, replica->gradientStorages());
    for (auto [index, weight] : llvm::enumerate(module.weights))
      if (weight.isTrainable && !module.layers[weight.owner].isUnused &&
          replica->lacksGradient(WeightId(index)))
        diagnostics.report(
            Diag::NoGradient, module.forward.storageOf(weight.value).range,
            fmt::format("the parameter `{}` gets no gradient, since the loss does not depend on it",
                        module.nameOf(weight)));
  }

  Module &module;
  const Settings &settings;
  const Stage &stage;
  Step &result;
  Diagnostics &diagnostics;
  Builder builder;
  const std::optional<OffloadSettings> noOffload;
  Offloader offloader;
  autograd::Tape tape;
  std::unique_ptr<Replica> replica;
  std::optional<GradScaler> scaler;
  std::optional<StepInBackward> stepper;
  std::optional<WrittenEffects> written;
  std::vector<Tensor> companions;
  Tensor gathered;
  bool hasRunBackward = false;
  std::vector<Tensor> averages;
  autograd::Tape::Variables held;
  bool recordsGradients = false;
  size_t firstOfPass = 0;
  std::vector<StorageId> keptByForward;
  std::vector<Tensor> inFlight;
};

/// Whether the next step would find gradients, or a held tensor, that this one left.
bool leavesTensors(const StepProgram &program) {
  bool hasGradients = false;
  bool holds = false;
  for (const StepEffect &each : program) {
    hasGradients = std::holds_alternative<effect::Backward>(each) ||
                   (hasGradients && !std::holds_alternative<effect::ZeroGradients>(each));
    if (const auto *hold = std::get_if<effect::Hold>(&each))
      holds = !hold->values.empty();
  }
  return hasGradients || holds;
}

/// A step returns to its forward phase after each effect, often only to begin another.
void dropEmptyPhases(Graph &graph) {
  std::vector<bool> isDropped(graph.operations.size());
  bool allocates = false;
  for (size_t index = graph.operations.size(); index-- > 0;) {
    const Operation &operation = graph.operations[index];
    allocates |= operation.effect == Effect::Allocate;
    if (operation.effect == Effect::Phase)
      isDropped[index] = !std::exchange(allocates, false) && operation.phase() != phase::Backward;
  }
  StringRef current;
  size_t index = 0;
  std::vector<Operation> kept;
  kept.reserve(graph.operations.size());
  for (Operation &operation : graph.operations)
    if (!isDropped[index++] &&
        (operation.effect != Effect::Phase || operation.phase() == phase::Backward ||
         operation.phase() != current)) {
      current = operation.effect == Effect::Phase ? operation.phase() : current;
      kept.push_back(std::move(operation));
    }
  graph.operations = std::move(kept);
}

} // namespace

Step runStep(Module &module, const StepProgram &program, const Settings &settings,
             const Stage &stage, ArrayRef<LayerId> checkpointed, Diagnostics &diagnostics) {
  if (settings.parallel && settings.isTraining() && sparse::occursIn(module))
    fail(Diag::Unsupported, "sparse gradients are not modelled with `parallel`");
  Step result;
  size_t backwardPasses = llvm::count_if(program, [](const StepEffect &each) {
    return std::holds_alternative<effect::Backward>(each);
  });
  if (backwardPasses > 0 || settings.runsStep)
    result.training = {.checkpointed = checkpointed};
  // Unless something but the optimizer's state outlives a step, every step is like the first.
  bool isFirstUnlikeRest =
      leavesTensors(program) || !settings.optimized.empty() ||
      (!stage.isLast() && backwardPasses > 1 && settings.accumulate <= stage.count - stage.index);
  // A backward pass is about thrice the forward one, and the update does a little for each weight.
  // Growing would copy it all, and room that is not used costs nothing.
  size_t steps = isFirstUnlikeRest ? 2 : 1;
  const Graph &forward = module.forward;
  auto roomFor = [&](size_t count, size_t forEachPass, size_t forEachUpdate) {
    size_t updates = backwardPasses > 0 ? steps * forEachUpdate : 0;
    return (std::max<size_t>(forEachPass * steps * backwardPasses, 2) * count / stage.count) +
           ((1 + (updates / stage.count)) * forward.residents.size());
  };
  result.graph.operations.reserve(roomFor(forward.operations.size(), 5, 20));
  result.graph.storages.reserve(roomFor(forward.storages.size(), 3, 6));
  result.graph.values.reserve(roomFor(forward.values.size(), 3, 10));
  StepRunner runner(module, settings, stage, checkpointed, result, diagnostics);
  try {
    if (isFirstUnlikeRest || runner.learnsFromFirstStep())
      runner.run(program, false);
    runner.run(program, true);
    if (settings.runsStep)
      dropEmptyPhases(result.graph);
  } catch (const Failure &failure) {
    diagnostics.report(failure.id, runner.range(),
                       (backwardPasses > 0 ? "in the backward pass, " : "") + failure.message);
  }
  return result;
}

} // namespace willfit
