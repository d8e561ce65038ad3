// ZeRO's stage 3. Each weight is divided among the GPUs, and is whole when `WeightFetcher` says so.
// The bucket and the partition of the gradients are there throughout.
#include "IR/ReferenceCalls.h"
#include "Parallel/DeepSpeed.h"
#include "Parallel/WeightFetcher.h"

namespace willfit {
namespace {

/// The calls that are open at an operation, outermost first.
class OpenCalls {
public:
  using Action = function_ref<void(LayerId)>;

  void moveTo(const Module &module, CallId innermost, Action leave, Action enter) {
    if (innermost == (open.empty() ? CallId() : open.back()))
      return;
    SmallVector<CallId> chain;
    for (CallId id = innermost; id; id = module.calls[id].caller)
      chain.insert(chain.begin(), id);
    while (!open.empty() && (open.size() > chain.size() || open.back() != chain[open.size() - 1]))
      leave(module.calls[open.pop_back_val()].layer);
    while (open.size() < chain.size())
      enter(module.calls[open.emplace_back(chain[open.size()])].layer);
  }

private:
  SmallVector<CallId> open;
};

/// Whether each operation of the forward graph is in a call of the model that autograd ignores.
std::vector<bool> findCallsWithoutGradients(const Module &module) {
  ArrayRef operations(module.forward.operations);
  std::vector<bool> found(operations.size());
  for (const Call &call : module.calls)
    if (size_t count = call.end - call.begin;
        call.layer == RootLayer &&
        llvm::none_of(operations.slice(call.begin, count),
                      [](const Operation &each) { return each.isTracked; }))
      std::fill_n(found.begin() + static_cast<ptrdiff_t>(call.begin), count, true);
  return found;
}

class ShardedWeights : public DeepSpeed {
public:
  ShardedWeights(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : DeepSpeed(builder, tape, settings), sharded(shardWeights()),
        fetcher(builder, fetchLimits(), sharded), referenceCalls(findReferenceCalls(module)),
        lacksGradients(findCallsWithoutGradients(module)) {
    if (!settings.isTraining()) {
      rehearseForward();
      return;
    }
    if (zero.hasContiguousGradients)
      bucket = flat(Role::Communication, "reduce_bucket", communicationDType, bucketElements);
    for (WeightId id : trainable) {
      if (subGroups.empty() || subGroups.back().elements >= zero.subGroup)
        subGroups.emplace_back();
      subGroups.back().elements += shardOf(id);
      ++subGroups.back().weights;
      partition += shardOf(id);
    }
    if (parallel.offloadsOptimizer)
      hostBytes += TensorType(accumulationDType, Size(partition)).bytes().value();
    else
      ownGradients = flat(Role::Gradient, "gradient_partition", accumulationDType, partition);
  }

  bool learnsFromFirstStep() const override { return settings.isTraining(); }

  /// Every layer has hooks, which Dynamo does not trace.
  void addGraphBreaks(llvm::BitVector &breaks) const override {
    for (const Call &call : module.calls)
      breaks.set(call.begin).set(call.end);
  }

  void forwardReaches(size_t index) override {
    DeepSpeed::forwardReaches(index);
    const Operation &operation = module.forward.operations[index];
    if (operation.effect >= Effect::Release)
      return;
    bool isReference = static_cast<bool>(referenceCalls[index]);
    moveReference(isReference ? operation.call : CallId());
    moveForward(forward, isReference ? CallId() : operation.call, !lacksGradients[index]);
    if (operation.info.name == "requires_grad_")
      trackedEmbeddings.push_back(operation.call);
    if (!tape.isInCheckpoint())
      holdSavedViews(index);
  }

  void forwardEnds() override {
    DeepSpeed::forwardEnds();
    moveReference(CallId());
    moveForward(forward, CallId(), false);
  }

  void recomputationBegins(const Call &call) override {
    // A reentrant checkpoint recomputes before its layer's backward pass begins, so the frozen
    // weights that it fetches stay for as long as its caller's lasts.
    if (settings.isReentrant)
      moveBackward(call.caller);
    // The last recomputation was interrupted, so its layers never ended.
    auto ignore = [](LayerId /*layer*/) {};
    recomputing.moveTo(module, call.caller, ignore, ignore);
  }

  void recomputationReaches(size_t index) override {
    DeepSpeed::recomputationReaches(index);
    moveForward(recomputing, module.forward.operations[index].call, true);
    holdSavedViews(index);
  }

  void backwardReaches(size_t index) override {
    savedViews.erase(savedViews.upper_bound(index), savedViews.end());
    while (!olderViews.empty() && olderViews.back().first > index)
      olderViews.pop_back();
    DeepSpeed::backwardReaches(index);
    moveBackward(module.forward.operations[index].call);
  }

  void gradientStored(WeightId id) override {
    DeepSpeed::gradientStored(id);
    if (waitingElements + elementsOf(id) > bucketElements)
      reduceBucket();
    waiting.push_back(id);
    waitingElements += elementsOf(id);
    if (Tensor gradient = std::exchange(gradients[id], {}); !isInBucket())
      outsideBucket.push_back(gradient);
  }

  void backwardEnds() override {
    DeepSpeed::backwardEnds();
    savedViews.clear();
    olderViews.clear();
    for (CallId call : std::exchange(trackedEmbeddings, {}))
      moveBackward(call);
    reduceBucket();
    fetcher.endBackward();
    backward = {};
  }

  void step(const effect::OptimizerStep &update) override {
    fetcher.releaseAll();
    if (!parallel.offloadsOptimizer)
      inspectGradients();
    for (auto [group, gradient] : llvm::zip(subGroups, masterGradients)) {
      onHost(parallel.offloadsOptimizer, [&] { gradient = masterGradientOf(group); });
      updateMasters(update);
    }
    fetcher.gatherPersistent();
  }

  std::vector<StorageId> gradientStorages() const override { return storagesOf(ownGradients); }

private:
  /// The optimizer updates one at a time, which bounds its temporaries.
  struct SubGroup {
    int64_t elements = 0;
    int64_t weights = 0;
  };

  int64_t shardOf(WeightId id) const { return llvm::divideCeilSigned(elementsOf(id), gpus); }
  bool isInBucket() const { return bucket && waitingElements <= bucketElements; }

  WeightFetcher::Limits fetchLimits() const {
    return {zero.prefetchBucket.value_or(checkedMultiply(hiddenSize, 9 * hiddenSize) / 10),
            zero.mostLive, zero.reuseDistance};
  }

  IdVector<WeightId, WeightFetcher::Sharded> shardWeights() {
    IdVector<WeightId, WeightFetcher::Sharded> all(module.weights.size());
    int64_t persistent = 0;
    int64_t wholeBytes = 0;
    int64_t secondaryBytes = 0;
    for (WeightId id : held) {
      Storage &storage = builder.storageOf(tape.weight(id));
      DType type = tape.weight(id).dtype();
      int64_t width = TensorType(type, {}).bytes().value();
      // bitsandbytes packs its weights in tensors of the model's dtype.
      int64_t elements = storage.isQuantized() ? packedBytes(id).pin() / width : elementsOf(id);
      int64_t shardBytes = llvm::divideCeilSigned(elements, gpus) * width;
      wholeBytes = checkedAdd(wholeBytes, storage.bytes.value());
      secondaryBytes += llvm::divideCeilSigned(elements, zero.secondaryGpus) * width;
      storage.bytes = storage.isQuantized() ? storage.bytes - elements * width : 0;
      if (parallel.offloadsParameters)
        hostBytes += shardBytes;
      else
        storage.bytes += shardBytes;
      bool persists = elements <= zero.persistentWeight.value_or(10 * hiddenSize) &&
                      persistent + elements <= zero.persistentModel.value_or(INT64_MAX);
      persistent += persists ? elements : 0;
      bool isCopied = gpus > 1 || parallel.offloadsParameters;
      all[id] = {elements, isCopied ? shardBytes * gpus : 0, persists};
    }
    // Each batch of an evaluation finds weights that the last one kept. And where a micro-batch
    // calls the model several times, the first step may prefetch while the later ones do not.
    if (settings.evalBatch > 0 ||
        (settings.objective && settings.objective->usesReference &&
         (settings.lora || settings.objective->kind == ObjectiveSettings::Kind::Kto))) {
      int64_t elements = std::min(wholeBytes, std::max(zero.reuseDistance, zero.mostLive));
      leeway.extraBytes = unseenBytes =
          std::min(wholeBytes, TensorType(dtype, Size(elements)).bytes().value());
    }
    if (!shardsAtInit())
      leeway.setUpBytes = wholeBytes;
    if (zero.secondaryGpus > 1)
      secondary = flat(Role::Communication, "secondary_partition", DType::U8, secondaryBytes);
    return all;
  }

  /// transformers loads a quantized model without `zero.Init`.
  bool shardsAtInit() const { return zero.shardsAtInit && !module.hasQuantizedWeights; }

  void rehearseForward() {
    OpenCalls calls;
    for (const Operation &operation : module.forward.operations)
      if (operation.effect < Effect::Release)
        calls.moveTo(
            module, hooked(operation.call), [](LayerId /*layer*/) {},
            [&](LayerId layer) { fetcher.rehearse(layer); });
  }

  /// DeepSpeed sees nothing of a loss outside the model, unless that reads the model's weights.
  CallId hooked(CallId call) const {
    for (CallId id = call; id; id = module.calls[id].caller)
      if (LayerId layer = module.calls[id].layer; layer == RootLayer || fetcher.readsWeights(layer))
        return call;
    return {};
  }

  void moveForward(OpenCalls &calls, CallId call, bool hasGradients) {
    calls.moveTo(
        module, hooked(call), [&](LayerId layer) { fetcher.leaveForward(layer); },
        [&](LayerId layer) { fetcher.enterForward(layer, hasGradients); });
  }

  void moveBackward(CallId call) {
    backward.moveTo(
        module, hooked(call), [&](LayerId /*layer*/) { fetcher.leaveBackward(); },
        [&](LayerId layer) { fetcher.enterBackward(layer); });
  }

  /// A reference model has an engine of its own, whose trace is one forward pass.
  void moveReference(CallId call) {
    if (call && !referenceFetcher)
      referenceFetcher.emplace(builder, fetchLimits(), sharded);
    reference.moveTo(
        module, call, [&](LayerId layer) { referenceFetcher->leaveForward(layer); },
        [&](LayerId layer) { referenceFetcher->enterForward(layer, false); });
  }

  /// Releasing a weight frees nothing while autograd holds a view of it, as `linear` has it do.
  /// DeepSpeed replaces that function with one that saves the weight itself; bitsandbytes' stays.
  void holdSavedViews(size_t index) {
    const Operation &operation = module.forward.operations[index];
    if (!operation.isTracked || operation.info.derivative->saves.inputs == 0)
      return;
    bool isLinear = module.layers[layerOf(operation)].type == "Linear";
    for (ValueId value : operation.operands)
      if (Tensor whole = value ? fetcher.viewedBy(value) : Tensor()) {
        if (!isLinear || module.forward.storageOf(value).isQuantized())
          savedViews.emplace(index, whole);
        else if (!shardsAtInit())
          allowForView(index, builder.storageOf(whole).bytes.value());
      }
  }

  /// Until 0.19.3, only `zero.Init` replaced `linear`.
  void allowForView(size_t index, int64_t bytes) {
    int64_t total = checkedAdd(olderViews.empty() ? 0 : olderViews.back().second, bytes);
    olderViews.emplace_back(index, total);
    leeway.extraBytes = std::max(leeway.extraBytes, checkedAdd(unseenBytes, total));
  }

  LayerId layerOf(const Operation &operation) const {
    return operation.call ? module.calls[operation.call].layer : RootLayer;
  }

  void reduceBucket() {
    if (waiting.empty())
      return;
    int64_t shards = 0;
    for (WeightId id : waiting)
      shards += shardOf(id);
    Tensor sent = cast(isInBucket() && !zero.scatters ? communicationDType : dtype,
                       communicationDType, waitingElements);
    if (isInBucket() && !zero.scatters) {
      if (gpus > 1)
        sent = flat(Role::Communication, "all_reduce", communicationDType, waitingElements);
      cast(communicationDType, accumulationDType, waitingElements);
    } else {
      Tensor joined =
          waiting.size() > 1 || shards * gpus != waitingElements
              ? flat(Role::Communication, "reduce_scatter", communicationDType, shards * gpus)
              : Tensor();
      cast(communicationDType, accumulationDType, shards);
      if (parallel.offloadsOptimizer)
        offloadGradients();
    }
    waiting.clear();
    outsideBucket.clear();
    waitingElements = 0;
  }

  /// Each shard is brought back from the host to be summed, and for its norm.
  void offloadGradients() {
    constexpr int64_t MostInNorm = 250'000'000;
    int64_t largest = 0;
    for (WeightId id : waiting)
      largest = std::max(largest, shardOf(id));
    Tensor sum = flat(Role::Temporary, "gradient_shard", accumulationDType, largest);
    if (isLastPass) {
      cast(accumulationDType, DType::F64, std::min(largest, MostInNorm));
      cast(accumulationDType, DType::F32, largest);
    }
  }

  /// Under f16 there is a check for infinities. The norms are taken in f64.
  void inspectGradients() {
    if (dtype == DType::F16) {
      Tensor magnitudes = flat(Role::Temporary, "abs", accumulationDType, partition);
      flat(Role::Temporary, "isinf", DType::Bool, partition);
    }
    cast(accumulationDType, DType::F64, llvm::divideCeilSigned(largestElements, gpus));
  }

  Tensor masterGradientOf(const SubGroup &group) {
    Tensor joined = group.weights > 1
                        ? flat(Role::Temporary, "flatten", accumulationDType, group.elements)
                        : Tensor();
    return joined && accumulationDType == DType::F32
               ? joined
               : flat(Role::Temporary, "master_gradient", DType::F32, group.elements);
  }

  std::vector<Optimizer::Parameter> optimized() override {
    return makeMasters(llvm::to_vector(
        llvm::map_range(subGroups, [](const SubGroup &group) { return group.elements; })));
  }

  Tensor secondary;
  /// Whole weights that passes which are not followed may hold.
  int64_t unseenBytes = 0;
  IdVector<WeightId, WeightFetcher::Sharded> sharded;
  WeightFetcher fetcher;
  std::vector<CallId> referenceCalls;
  std::vector<bool> lacksGradients;
  std::optional<WeightFetcher> referenceFetcher;
  OpenCalls reference;
  OpenCalls forward;
  OpenCalls recomputing;
  OpenCalls backward;
  /// A frozen table whose result requires a gradient is fetched again, though nothing reads it.
  std::vector<CallId> trackedEmbeddings;
  /// By the operation that saved each.
  std::multimap<size_t, Tensor> savedViews;
  /// The operations at which an older DeepSpeed would have saved one, and the bytes up to each.
  std::vector<std::pair<size_t, int64_t>> olderViews;

  std::vector<SubGroup> subGroups;
  int64_t partition = 0;
  Tensor ownGradients;
  Tensor bucket;
  std::vector<WeightId> waiting;
  int64_t waitingElements = 0;
  std::vector<Tensor> outsideBucket;
};

} // namespace

std::unique_ptr<Replica> makeShardedWeights(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings) {
  return std::make_unique<ShardedWeights>(builder, tape, settings);
}

} // namespace willfit
