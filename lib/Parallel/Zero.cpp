// ZeRO (Rajbhandari et al., 2019), as DeepSpeed runs it. The trainable weights are one flat tensor,
// of which each GPU updates a partition: stage 1 divides the optimizer's state and the f32 master
// weights, stage 2 the gradients too, and stage 3 the weights themselves.
#include "Parallel/Replica.h"

namespace willfit {
namespace {

class Zero : public Replica {
public:
  Zero(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : Replica(builder, tape, settings), wholeBytes(module.forward.storages.size(), 0) {
    Size allBytes = 0;
    Size allElements = 0;
    for (WeightId id : held) {
      Storage &storage = builder.storageOf(tape.weight(id));
      allBytes += storage.bytes;
      allElements += localType(id).numel();
      if (module.weights[id].isTrainable) {
        trainable += localType(id).numel();
        dtype = tape.weight(id).dtype();
      }
      if (parallel.zero.stage < 3)
        continue;
      wholeBytes[module.forward.values[module.weights[id].value].storage] = storage.bytes;
      storage.bytes = ceilDiv(storage.bytes, parallel.data);
      if (parallel.offloadsParameters)
        hostBytes += std::exchange(storage.bytes, 0).value();
    }
    constexpr int64_t PrefetchElements = 50'000'000;
    if (parallel.zero.stage == 3 && allElements.pin() > 0)
      prefetchBytes = static_cast<int64_t>(
          static_cast<double>(allBytes.pin()) *
          std::min(1.0, PrefetchElements / static_cast<double>(allElements.pin())));
    partition = ceilDiv(trainable, parallel.zero.stage == 0 ? 1 : parallel.data).pin();
  }

  void forwardReaches(size_t operation) override { gather(operation); }
  void forwardEnds() override { release(); }

  void backwardReaches(size_t operation) override {
    gather(operation);
    if (parallel.zero.stage >= 2 && !bucket)
      bucket = makeBucket();
  }

  void gradientStored(WeightId id) override {
    Replica::gradientStored(id);
    if (parallel.zero.stage < 2)
      return;
    if (!ownGradients && !parallel.offloadsOptimizer)
      ownGradients = buffer(Role::Gradient, "gradient_partition", {dtype, Size(partition)});
    gradients[id] = {};
  }

  void backwardEnds() override {
    // The earlier stages reduce their gradients only now, a bucket at a time.
    if (!bucket)
      makeBucket();
    bucket = {};
    release();
  }

  void step(const effect::OptimizerStep &update) override {
    for (auto [master, gradient] : llvm::zip(masters, masterGradients)) {
      onHost(parallel.offloadsOptimizer, [&] {
        gradient = dtype == DType::F32 && ownGradients
                       ? Kernel({"partition", OpClass::View}, ownGradients).alias(master.type())
                       : buffer(Role::Temporary, "master_gradient", master.type());
      });
      runOptimizer(update);
      gradient = {};
    }
  }

  void clearGradients() override {
    Replica::clearGradients();
    // Stage 3 keeps one buffer for its gradients throughout.
    if (parallel.zero.stage < 3)
      ownGradients = {};
  }

  std::vector<Tensor> gradientTensors() const override {
    return parallel.zero.stage < 2 ? Replica::gradientTensors() : std::vector{ownGradients};
  }

private:
  /// Stage 3 updates its partition a part at a time, which bounds the optimizer's temporaries.
  std::vector<Optimizer::Parameter> optimized() override {
    constexpr int64_t SubGroupElements = 1'000'000'000;
    constexpr int64_t MostSubGroups = 64;
    int64_t size =
        parallel.zero.stage < 3 ? partition : std::max(SubGroupElements, partition / MostSubGroups);
    bool needsMasters = dtype != DType::F32 || parallel.offloadsOptimizer;
    for (int64_t done = 0; done < partition; done += size) {
      TensorType type(DType::F32, Size(std::min(size, partition - done)));
      masters.push_back(
          needsMasters
              ? buffer(Role::OptimizerState, "master_weights", type)
              : Kernel({"partition", OpClass::View}, tape.weight(held.front())).alias(type));
    }
    if (parallel.offloadsOptimizer)
      hostBytes += TensorType(DType::F32, Size(partition)).bytes().value();
    masterGradients.resize(masters.size());
    std::vector<Optimizer::Parameter> all;
    for (auto [master, gradient] : llvm::zip(masters, masterGradients))
      all.push_back({master, &gradient});
    return all;
  }

  Tensor makeBucket() {
    return buffer(Role::Communication, "reduce_bucket",
                  {dtype, Size(std::min(parallel.zero.reduceBucket.value_or(trainable.pin()),
                                        trainable.pin()))});
  }

  /// Under stage 3 a weight is whole only while an operator reads it, and the next are on their
  /// way.
  void gather(size_t index) {
    const Operation &operation = module.forward.operations[index];
    if (parallel.zero.stage < 3 || operation.effect != Effect::Allocate)
      return;
    gathered.clear();
    if (!prefetched)
      prefetched = buffer(Role::Communication, "prefetch", {DType::U8, prefetchBytes});
    for (ValueId value : operation.operands)
      if (Size bytes = value ? wholeBytes[module.forward.values[value].storage] : 0;
          !bytes.identical(0))
        gathered.push_back(buffer(Role::Communication, "all_gather", {DType::U8, bytes}));
  }

  void release() {
    gathered.clear();
    prefetched = {};
  }

  IdVector<StorageId, Size> wholeBytes;
  Size trainable = 0;
  DType dtype = DType::F32;
  int64_t partition = 0;
  Size prefetchBytes = 0;
  std::vector<Tensor> masters;
  std::vector<Tensor> masterGradients;
  Tensor ownGradients;
  Tensor bucket;
  Tensor prefetched;
  SmallVector<Tensor> gathered;
};

} // namespace

std::unique_ptr<Replica> makeZeroReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings) {
  return std::make_unique<Zero>(builder, tape, settings);
}

} // namespace willfit
