#include "Parallel/Replica.h"

#include "Ops/Operators.h"
#include "Parallel/Context.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

Replica::Replica(Builder &builder, const autograd::Tape &tape, const Settings &settings)
    : gradients(builder.module.weights.size()), builder(builder), module(builder.module),
      tape(tape), settings(settings), parallel(settings.parallel.value_or(ParallelSettings())),
      partial(module.weights.size()), hasGradient(module.weights.size()) {
  for (WeightId id : module.weightsUnder(RootLayer))
    if (!module.weights[id].isBuffer && tape.holds(id))
      held.push_back(id);
}

TensorType Replica::localType(WeightId id) const {
  const Tensor &weight = tape.weight(id);
  int64_t shards = module.forward.storageOf(module.weights[id].value).shards;
  if (shards == 1)
    return weight.type();
  Shape shape = weight.shape();
  Size &divided = shape.back().value() % shards == 0 ? shape.back() : shape.front();
  if (divided.value() < shards)
    return {weight.dtype(), ceilDiv(weight.numel(), shards)};
  divided = ceilDiv(divided, shards);
  return {weight.dtype(), shape};
}

Size Replica::packedBytes(WeightId id) const {
  Size bytes = builder.storageOf(tape.weight(id)).bytes;
  if (settings.quantize && settings.quantize->format == QuantizeSettings::Format::NF4)
    return std::min(bytes, ceilDiv(localType(id).numel(), 2));
  builder.addDoubt("of quantized weights, only bitsandbytes' 4-bit ones are known to be sharded");
  return bytes;
}

IdVector<StorageId, WeightId> weightsByStorage(const Module &module) {
  IdVector<StorageId, WeightId> weights(module.forward.storages.size());
  for (auto [index, weight] : llvm::enumerate(module.weights))
    weights[module.forward.values[weight.value].storage] = WeightId(index);
  return weights;
}

void Replica::exchange(size_t operation, bool isBackward) {
  if (parallel.context == 1)
    return;
  exchanged = {};
  if (const Operation &attention = module.forward.operations[operation];
      isSharedAttention(module.forward, attention))
    exchanged =
        buffer(Role::Communication, "context_exchange",
               {DType::U8, exchangedBytes(module.forward, attention, parallel, isBackward)});
}

Tensor Replica::buffer(Role role, StringRef name, const TensorType &type) {
  return makeBuffer(builder, role, name, type);
}

Tensor makeBuffer(Builder &builder, Role role, StringRef name, const TensorType &type) {
  llvm::SaveAndRestore kind(builder.at.role, role);
  llvm::SaveAndRestore kernel(builder.at.kernel, 0U);
  return ops::fresh(builder, name, type);
}

void Replica::onHost(bool isWanted, function_ref<void()> work) {
  size_t first = builder.graph.storages.size();
  work();
  for (Storage &storage :
       llvm::drop_begin(builder.graph.storages, isWanted ? first : builder.graph.storages.size()))
    hostBytes += storage.role == Role::OptimizerState ? std::exchange(storage.bytes, 0).value()
                                                      : (storage.bytes = 0).value();
}

std::vector<Optimizer::Parameter> Replica::optimized() {
  std::vector<Optimizer::Parameter> all;
  for (WeightId id : held) {
    const Tensor &weight = tape.weight(id);
    if (builder.storageOf(weight).isQuantized() || !builder.module.weights[id].isOptimized)
      continue;
    if (builder.storageOf(weight).shards == 1)
      all.push_back({weight, &gradients[id]});
    else
      all.push_back({Kernel({"shard", OpClass::View}, weight).alias(localType(id)), &partial[id]});
  }
  return all;
}

void Replica::beginTraining() {
  onHost(parallel.offloadsOptimizer,
         [&] { optimizer.emplace(builder, settings.optimizer, optimized()); });
}

void Replica::runOptimizer(const effect::OptimizerStep &update) {
  if (!optimizer)
    return;
  onHost(parallel.offloadsOptimizer, [&] {
    if (update.clipsGradients)
      optimizer->clipGradients();
    optimizer->step();
  });
  hostBytes += std::exchange(optimizer->pagedBytes, 0);
}

void Replica::step(const effect::OptimizerStep &update) {
  for (WeightId id : held)
    if (gradients[id] && builder.storageOf(tape.weight(id)).shards > 1)
      partial[id] = Kernel({"shard", OpClass::View}, gradients[id]).alias(localType(id));
  runOptimizer(update);
  for (Tensor &gradient : partial)
    gradient = {};
}

void Replica::clearGradients() {
  for (auto [index, weight] : llvm::enumerate(builder.module.weights))
    if (WeightId id(index); weight.isOptimized)
      gradients[id] = partial[id] = {};
}

std::vector<StorageId> Replica::storagesOf(ArrayRef<Tensor> tensors) const {
  std::vector<StorageId> storages;
  for (const Tensor &tensor : tensors)
    for (const Tensor *part = &tensor; *part; part = &(*part)->indices)
      storages.push_back(builder.graph.values[(*part)->value].storage);
  return storages;
}

std::vector<StorageId> Replica::gradientStorages() const {
  std::vector<Tensor> all(gradients.begin(), gradients.end());
  llvm::append_range(all, partial);
  return storagesOf(all);
}

namespace {

/// DistributedDataParallel's buckets last, and together are as large as all the gradients.
class Buckets : public Replica {
public:
  Buckets(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : Replica(builder, tape, settings), bucketOf(module.weights.size()) {
    std::vector<WeightId> open;
    Size bytes = 0;
    auto close = [&] {
      Tensor bucket = buffer(parallel.gradientsViewBuckets ? Role::Gradient : Role::Communication,
                             "bucket", {DType::U8, std::exchange(bytes, 0)});
      for (WeightId id : std::exchange(open, {}))
        bucketOf[id] = bucket;
    };
    int64_t limit = FirstBucketBytes;
    for (WeightId id : llvm::reverse(held)) {
      if (!module.weights[id].isTrainable)
        continue;
      open.push_back(id);
      bytes += builder.storageOf(tape.weight(id)).bytes;
      if (bytes.value() >= limit) {
        close();
        limit = parallel.bucketBytes;
      }
    }
    if (!open.empty())
      close();
  }

  /// Dynamo's DDPOptimizer cuts each graph, from its end, after each bucket's worth of weights.
  void addGraphBreaks(llvm::BitVector &breaks) const override {
    const Graph &graph = module.forward;
    IdVector<StorageId, WeightId> weightAt = weightsByStorage(module);
    int64_t room = 0;
    uint32_t region = 0;
    for (size_t index = graph.operations.size(); index-- > 0;) {
      const Operation &operation = graph.operations[index];
      if (operation.effect >= Effect::Release)
        continue;
      if (std::exchange(region, operation.region) != operation.region)
        room = FirstBucketBytes;
      for (ValueId value : operation.operands)
        if (WeightId id =
                value ? std::exchange(weightAt[graph.values[value].storage], {}) : WeightId();
            id && module.weights[id].isTrainable)
          room -= graph.storageOf(value).bytes.value();
      if (room <= 0 && operation.call) {
        // A built-in layer is one node to Dynamo.
        const Call &call = module.calls[operation.call];
        index = module.layers[call.layer].isModel ? index : std::min(index, call.begin);
        breaks.set(index);
        room = parallel.bucketBytes;
      }
    }
  }

  void gradientStored(WeightId id) override {
    Replica::gradientStored(id);
    if (parallel.gradientsViewBuckets && bucketOf[id])
      gradients[id] =
          Kernel({"bucket_view", OpClass::View}, bucketOf[id]).alias(tape.weight(id).type());
  }

private:
  static constexpr int64_t FirstBucketBytes = 1 << 20;

  IdVector<WeightId, Tensor> bucketOf;
};

} // namespace

std::unique_ptr<Replica> makeReplica(Builder &builder, const autograd::Tape &tape,
                                     const Settings &settings) {
  using enum ParallelSettings::Sharding;
  ParallelSettings::Sharding sharding = settings.parallel ? settings.parallel->sharding : None;
  if (sharding == Zero)
    return makeZeroReplica(builder, tape, settings);
  if (sharding == Fsdp)
    return makeFsdpReplica(builder, tape, settings);
  // GPUs that share a sequence sum their gradients as DDP's do.
  bool sharesSequence = settings.parallel && settings.parallel->context > 1;
  if ((sharding == Ddp || sharesSequence) && settings.isTraining())
    return std::make_unique<Buckets>(builder, tape, settings);
  return std::make_unique<Replica>(builder, tape, settings);
}

} // namespace willfit
