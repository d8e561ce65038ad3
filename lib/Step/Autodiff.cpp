#include "Step/Autodiff.h"

#include "Ops/Operators.h"
#include "Parallel/Replica.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {
namespace {

class TrainingLoop {
public:
  TrainingLoop(Module &module, const Settings &settings, const Stage &stage, TrainingStep &result,
               Diagnostics &diagnostics)
      : module(module), settings(settings), stage(stage), result(result), diagnostics(diagnostics),
        builder(module, result.graph, *settings.runtime),
        offloader(builder, settings.offload, diagnostics),
        tape(builder, stage, result.checkpointed, offloader, diagnostics),
        replica(makeReplica(builder, tape, settings)) {
    replica->beginTraining();
    builder.role = Role::Average;
    for (WeightId id : settings.ema ? module.weightsUnder(RootLayer) : std::vector<WeightId>()) {
      const Tensor &weight = tape.weight(id);
      averages.push_back(
          Kernel("ema", builder).storageBytes(builder.storageOf(weight).bytes).make(weight.type()));
    }
  }
  TrainingLoop(const TrainingLoop &) = delete;
  TrainingLoop &operator=(const TrainingLoop &) = delete;
  ~TrainingLoop() { builder.isMuted = true; }

  void step(bool isLast) {
    builder.mark(Effect::Phase, phase::Step);
    // From the second on, every micro-batch finds the same memory as the one before, or less.
    for (int64_t index = 0; index < std::min<int64_t>(settings.accumulate, 2); ++index)
      microBatch(index);
    if (isLast)
      recordGradients();
    builder.mark(Effect::Phase, phase::Optimizer);
    replica->step();
    if (settings.zeroGrad == ZeroGrad::AfterStep)
      replica->clearGradients();
    if (settings.keepOutput == KeepOutput::Step)
      outputs.clear();
    result.host = offloader.traffic;
    result.host.peakBytes += replica->hostBytes;
  }

  SourceRange range() const { return builder.range; }

private:
  /// Under 1F1B, stage `i` of `p` is up to `p - i - 1` forward passes ahead of its backward pass.
  /// They are not run again: each tensor that one keeps is made that many times as large.
  std::vector<Tensor> othersInFlight(int64_t microBatch) {
    int64_t others = std::min(stage.count - stage.index - 1, settings.accumulate - 1 - microBatch);
    std::vector<Tensor> kept;
    result.inFlightBytes = 0;
    llvm::SaveAndRestore role(builder.role, Role::Saved);
    for (StorageId id : others > 0 ? ArrayRef(keptByForward) : ArrayRef<StorageId>()) {
      Storage storage = result.graph.storages[id];
      result.inFlightBytes += storage.bytes.value();
      builder.range = storage.range;
      builder.call = storage.call;
      const TensorType &type = result.graph.typeOf(storage.firstValue);
      Shape shape{others};
      shape.append(type.shape);
      kept.push_back(Kernel("in_flight", builder)
                         .storageBytes(storage.bytes * others)
                         .make({type.dtype, shape}));
    }
    return kept;
  }

  void noteKept(size_t firstStorage) {
    keptByForward.clear();
    for (size_t index = firstStorage; !stage.isLast() && index < result.graph.storages.size();
         ++index)
      if (StorageId id(index);
          builder.isLive(id) && result.graph.storages[id].role != Role::Communication)
        keptByForward.push_back(id);
  }

  void microBatch(int64_t index) {
    std::vector<Tensor> others = othersInFlight(index);
    builder.role = Role::Activation;
    size_t firstStorage = result.graph.storages.size();
    autograd::Tape::Ends ends = tape.forward(*replica, [&](autograd::Tape::Variables made) {
      if (settings.keepOutput != KeepOutput::No)
        outputs = std::move(made);
    });
    tape.forget();
    noteKept(firstStorage);
    builder.role = Role::Temporary;
    builder.mark(Effect::Phase, phase::Backward);
    if (index == 0 && settings.zeroGrad == ZeroGrad::BeforeBackward)
      replica->clearGradients();
    runBackward(builder, tape, ends.roots, replica->gradients, *replica);
  }

  void recordGradients() {
    for (const Tensor &gradient : replica->gradientTensors())
      if (gradient)
        result.gradients.push_back(result.graph.values[gradient->value].storage);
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
  TrainingStep &result;
  Diagnostics &diagnostics;
  Builder builder;
  Offloader offloader;
  autograd::Tape tape;
  std::unique_ptr<Replica> replica;
  std::vector<Tensor> averages;
  autograd::Tape::Variables outputs;
  std::vector<StorageId> keptByForward;
};

} // namespace

TrainingStep differentiate(Module &module, const Settings &settings, const Stage &stage,
                           ArrayRef<LayerId> checkpointed, Diagnostics &diagnostics) {
  TrainingStep result{.checkpointed = checkpointed};
  // Unless something but the optimizer's state outlives a step, every step is like the first.
  bool isFirstUnlikeRest = settings.zeroGrad != ZeroGrad::AfterStep ||
                           settings.keepOutput == KeepOutput::Loop ||
                           (!stage.isLast() && settings.accumulate > 1 &&
                            settings.accumulate <= stage.count - stage.index);
  // A backward pass is about thrice the forward one. Growing would copy it all.
  size_t passes = (isFirstUnlikeRest ? 2 : 1) * std::min<size_t>(settings.accumulate, 2);
  result.graph.operations.reserve(5 * passes * module.forward.operations.size() / stage.count);
  result.graph.storages.reserve(3 * passes * module.forward.storages.size() / stage.count);
  result.graph.values.reserve(3 * passes * module.forward.values.size() / stage.count);
  TrainingLoop loop(module, settings, stage, result, diagnostics);
  try {
    if (isFirstUnlikeRest)
      loop.step(false);
    loop.step(true);
  } catch (const Failure &failure) {
    diagnostics.report(failure.id, loop.range(), "in the backward pass, " + failure.message);
  }
  return result;
}

InferencePart inferencePart(Module &module, const Settings &settings, const Stage &stage,
                            Diagnostics &diagnostics) {
  InferencePart part;
  Builder builder(module, part.graph, *settings.runtime);
  const std::optional<OffloadSettings> none;
  Offloader offloader(builder, none, diagnostics);
  autograd::Tape tape(builder, stage, {}, offloader, diagnostics);
  std::unique_ptr<Replica> replica = makeReplica(builder, tape, settings);
  tape.forward(*replica, [](const autograd::Tape::Variables &) {});
  builder.isMuted = true;
  part.hostBytes = replica->hostBytes;
  return part;
}

} // namespace willfit
