// ZeRO's stages 1 and 2. The trainable weights are one flat tensor, of which each GPU updates a
// partition. Gradients pass through a bucket, at stage 2 as they come and at stage 1 after the last
// micro-batch. A GPU then keeps the whole gradient of each weight that reaches into its partition.
//
// This is the first GPU. The others own other weights, whose gradients come earlier, so the ceiling
// allows for the largest such share being there at the peak.
#include "Parallel/DeepSpeed.h"

namespace willfit {
namespace {

class FlatPartitions : public DeepSpeed {
public:
  FlatPartitions(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : DeepSpeed(builder, tape, settings), offsets(module.weights.size()),
        reduced(module.weights.size()), arrived(module.weights.size()) {
    // NCCL wants each partition to start at a multiple of four bytes.
    partition = 2 * std::max<int64_t>(llvm::divideCeilSigned(trainableElements, 2 * gpus), 1);
    int64_t offset = 0;
    for (WeightId id : trainable) {
      offsets[id] = std::exchange(offset, offset + elementsOf(id));
      if (!isOwn(id))
        continue;
      own.push_back(id);
      ownElements += elementsOf(id);
      largestSlice = std::max(largestSlice, sliceOf(id));
    }
    if (parallel.offloadsOptimizer) {
      staging = flat(Role::Communication, "offload_buffer", dtype, largestElements);
      int64_t sums = settings.accumulate > 1 ? ownElements : 0;
      hostBytes += bytesOf(partition + largestElements + sums);
    }
    allowForOtherGpus();
  }

  void gradientStored(WeightId id) override {
    DeepSpeed::gradientStored(id);
    if (isContiguous && buckets.empty())
      for (int count = zero.overlaps ? 2 : 1; count > 0; --count)
        buckets.push_back(flat(Role::Communication, "reduce_bucket", dtype, bucketElements));
    if (zero.stage == 1 && gradients[id].dtype() != accumulationDType)
      gradients[id] = flat(Role::Gradient, "grad_accum", accumulationDType, elementsOf(id));
    arrived[id] = storagesOf(gradients[id]).front();
    if (zero.stage == 2 || (zero.overlaps && isLastPass))
      addToBucket(id);
  }

  void backwardEnds() override {
    DeepSpeed::backwardEnds();
    if (zero.stage == 1 && !isLastPass)
      return;
    for (WeightId id : trainable)
      if (gradients[id])
        addToBucket(id);
    reduceBucket();
    unfreed.clear();
    if (summed.empty() && !parallel.offloadsOptimizer)
      for (WeightId id : own)
        summed.push_back(reduced[id]
                             ? reduced[id]
                             : flat(Role::Gradient, "zeros", accumulationDType, elementsOf(id)));
    buckets.clear();
    ownGradients = {};
    for (Tensor &gradient : reduced)
      gradient = {};
  }

  void step(const effect::OptimizerStep &update) override {
    if (masterGradients.empty())
      return;
    if (!parallel.offloadsOptimizer)
      inspect(largestSlice);
    onHost(parallel.offloadsOptimizer, [&] {
      Tensor joined =
          own.size() > 1 ? flat(Role::Temporary, "flatten", dtype, partition) : Tensor();
      masterGradients[0] = joined && dtype == DType::F32
                               ? joined
                               : flat(Role::Temporary, "master_gradient", DType::F32, partition);
    });
    summed.clear();
    updateMasters(update);
  }

  std::vector<StorageId> gradientStorages() const override {
    if (zero.stage == 2)
      return storagesOf(summed);
    std::vector<StorageId> all(arrived.begin(), arrived.end());
    llvm::erase(all, StorageId());
    return all;
  }

private:
  /// A gradient that waits to be reduced. Its tensor is undefined if it is in the bucket.
  struct Waiting {
    WeightId id;
    Tensor gradient;
  };

  bool isOwn(WeightId id) const { return offsets[id] < partition; }
  int64_t sliceOf(WeightId id) const { return std::min(elementsOf(id), partition - offsets[id]); }
  int64_t firstPartitionOf(WeightId id) const { return offsets[id] / partition; }
  int64_t lastPartitionOf(WeightId id) const {
    return (offsets[id] + std::max<int64_t>(elementsOf(id), 1) - 1) / partition;
  }
  int64_t bytesOf(int64_t elements) const {
    return TensorType(dtype, Size(elements)).bytes().value();
  }

  std::vector<Optimizer::Parameter> optimized() override {
    return makeMasters(trainable.empty() ? ArrayRef<int64_t>() : ArrayRef(partition));
  }

  void allowForOtherGpus() {
    if (gpus == 1)
      return;
    std::map<int64_t, int64_t> owned;
    for (WeightId id : trainable) {
      owned[firstPartitionOf(id)] += elementsOf(id);
      owned[lastPartitionOf(id)] += lastPartitionOf(id) > firstPartitionOf(id) ? elementsOf(id) : 0;
    }
    int64_t most = 0;
    for (int64_t elements : llvm::make_second_range(owned))
      most = std::max(most, elements);
    int64_t earlier = zero.stage == 2 ? most : 0;
    int64_t larger = zero.stage == 1 || settings.accumulate > 1 ? most - ownElements : 0;
    int64_t longer = std::min(largestElements, partition) - largestSlice;
    leeway.extraBytes = std::max(parallel.offloadsOptimizer ? 0 : bytesOf(earlier + larger),
                                 checkedMultiply(longer, MaskBytes + sizeof(float)));
  }

  /// The check for infinities, and then the norm, which is taken in f64.
  void inspect(int64_t elements) {
    if (isHalf(dtype)) {
      Tensor widened = cast(dtype, DType::F32, elements);
      flat(Role::Temporary, "overflow_masks", DType::U8, checkedMultiply(elements, MaskBytes));
    }
    cast(dtype, DType::F64, elements);
  }

  void addToBucket(WeightId id) {
    if (waitingElements + elementsOf(id) > bucketElements)
      reduceBucket();
    Tensor gradient = std::exchange(gradients[id], {});
    bool isCopied = isContiguous && elementsOf(id) <= bucketElements;
    waiting.push_back({id, isCopied ? Tensor() : gradient});
    waitingElements += elementsOf(id);
  }

  /// Pieces that are all-reduced together are first joined in a copy.
  void allReduce(int64_t elements, bool hasPieces) {
    Tensor joined = hasPieces ? flat(Role::Communication, "flatten", dtype, elements) : Tensor();
    cast(dtype, communicationDType, elements);
  }

  /// A weight larger than the bucket goes in runs of whole partitions that just pass that size.
  /// Those after the second are no larger than it.
  void allReduceInRuns(WeightId id) {
    int64_t begin = offsets[id];
    int64_t last = begin + elementsOf(id);
    for (int run = 0; run < 2 && begin < last; ++run) {
      int64_t end = std::min(last, (((begin + bucketElements) / partition) + 1) * partition);
      allReduce(end - begin, (end - 1) / partition > begin / partition);
      begin = end;
    }
  }

  void reduceBucket() {
    if (waiting.empty())
      return;
    unfreed.clear();
    int64_t first = firstPartitionOf(waiting.front().id);
    auto isElsewhere = [&](const Waiting &each) {
      return firstPartitionOf(each.id) != first || lastPartitionOf(each.id) != first;
    };
    if (!isContiguous)
      allReduce(waitingElements, waiting.size() > 1);
    else if (!zero.scatters)
      allReduce(waitingElements, false);
    else if (waitingElements > bucketElements)
      allReduceInRuns(waiting.front().id);
    else
      allReduce(waitingElements, llvm::any_of(waiting, isElsewhere));
    for (Waiting &each : waiting)
      keep(each.id, std::move(each.gradient));
    waiting.clear();
    waitingElements = 0;
  }

  void keep(WeightId id, Tensor gradient) {
    if (!isOwn(id) && zero.stage == 2) {
      if (zero.overlaps && !isContiguous)
        unfreed.push_back(gradient);
    } else if (!isOwn(id) || !isContiguous || (parallel.offloadsOptimizer && !isLastPass)) {
      reduced[id] = std::move(gradient);
    } else if (parallel.offloadsOptimizer) {
      cast(dtype, DType::F64, sliceOf(id));
      inspect(elementsOf(id));
    } else {
      if (!ownGradients)
        ownGradients = flat(Role::Gradient, "gradient_partition", dtype, ownElements);
      reduced[id] = ownGradients;
    }
  }

  /// For each element that is checked: three masks, and the last of them in f32.
  static constexpr int64_t MaskBytes = 7;

  bool isContiguous = zero.hasContiguousGradients || parallel.offloadsOptimizer;
  int64_t partition = 0;
  IdVector<WeightId, int64_t> offsets;
  /// The weights that reach into this GPU's partition.
  std::vector<WeightId> own;
  int64_t ownElements = 0;
  int64_t largestSlice = 0;

  SmallVector<Tensor, 2> buckets;
  std::vector<Waiting> waiting;
  int64_t waitingElements = 0;
  /// What another stream may still be reading.
  std::vector<Tensor> unfreed;
  /// This micro-batch's gradients, and the sums of all of them.
  Tensor ownGradients;
  autograd::Gradients reduced;
  std::vector<Tensor> summed;
  IdVector<WeightId, StorageId> arrived;
  Tensor staging;
};

} // namespace

std::unique_ptr<Replica> makeFlatPartitions(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings) {
  return std::make_unique<FlatPartitions>(builder, tape, settings);
}

} // namespace willfit
