// The DeepSpeed optimizers that keep every gradient on every GPU, and all-reduce flat copies of
// them after the last micro-batch: those of stage 0, and `BF16_Optimizer`, which stands in for
// stage 1 when bf16 gradients are summed in f32.
#include "Parallel/DeepSpeed.h"

namespace willfit {
namespace {

class WholeGradients : public DeepSpeed {
public:
  WholeGradients(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : DeepSpeed(builder, tape, settings) {
    if (zero.stage == 1)
      sums = flat(Role::Gradient, "f32_gradients", DType::F32, trainableElements);
    // DeepSpeed's own fused Adam flattens the f32 gradients, which PyTorch's does not.
    else if (isHalf(dtype) && settings.optimizer.has("fused"))
      leeway.extraBytes = TensorType(DType::F32, Size(trainableElements)).bytes().value();
  }

  void backwardEnds() override {
    DeepSpeed::backwardEnds();
    if (sums)
      cast(dtype, DType::F32, largestElements);
    if (!isLastPass)
      return;
    if (sums)
      return allReduce(trainableElements, 1);
    // The engine's own limit, which `reduce_bucket_size` does not change.
    constexpr int64_t MostInBucket = 500'000'000;
    int64_t elements = 0;
    int64_t count = 0;
    for (WeightId id : trainable) {
      elements += elementsOf(id);
      ++count;
      if (elements > MostInBucket || id == trainable.back())
        allReduce(std::exchange(elements, 0), std::exchange(count, 0));
    }
  }

  void step(const effect::OptimizerStep &update) override {
    if (!isHalf(dtype))
      return Replica::step(update);
    for (auto [gradient, id] : llvm::zip(masterGradients, trainable))
      gradient = sums ? Kernel({"partition", OpClass::View}, sums)
                            .alias({DType::F32, Size(partitionElements())})
                      : flat(Role::Temporary, "master_gradient", DType::F32, elementsOf(id));
    updateMasters(update);
  }

  std::vector<StorageId> gradientStorages() const override {
    std::vector<StorageId> all = Replica::gradientStorages();
    llvm::append_range(all, storagesOf(sums));
    return all;
  }

private:
  int64_t partitionElements() const { return llvm::divideCeilSigned(trainableElements, gpus); }

  std::vector<Optimizer::Parameter> optimized() override {
    if (!isHalf(dtype))
      return Replica::optimized();
    if (sums)
      return makeMasters(partitionElements());
    return makeMasters(
        llvm::to_vector(llvm::map_range(trainable, [&](WeightId id) { return elementsOf(id); })));
  }

  void allReduce(int64_t elements, int64_t count) {
    DType summed = sums ? DType::F32 : dtype;
    Tensor joined = count > 1 ? flat(Role::Communication, "flatten", summed, elements) : Tensor();
    cast(summed, communicationDType, elements);
  }

  Tensor sums;
};

} // namespace

std::unique_ptr<Replica> makeWholeGradients(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings) {
  return std::make_unique<WholeGradients>(builder, tape, settings);
}

} // namespace willfit
