// What DeepSpeed's optimizers have in common. ZeRO (Rajbhandari et al., 2019) divides the f32
// master weights and the optimizer's state at stage 1, the gradients too at stage 2, and the
// weights themselves at stage 3. What is followed here is DeepSpeed 0.19.
#pragma once

#include "Parallel/Replica.h"

namespace willfit {

class DeepSpeed : public Replica {
public:
  DeepSpeed(Builder &builder, const autograd::Tape &tape, const Settings &settings);

protected:
  int64_t elementsOf(WeightId id) const { return localType(id).numel().pin(); }
  Tensor flat(Role role, StringRef name, DType type, int64_t elements) {
    return buffer(role, name, {type, Size(elements)});
  }
  /// `tensor.to(to)`, which is undefined if it makes no copy.
  Tensor cast(DType from, DType to, int64_t elements) {
    return from == to ? Tensor() : flat(Role::Temporary, "to", to, elements);
  }
  /// f32 master weights of these sizes, which are what the optimizer updates.
  std::vector<Optimizer::Parameter> makeMasters(ArrayRef<int64_t> sizes);
  /// Updates the masters that have a gradient, and drops those. DeepSpeed clips in place.
  void updateMasters(effect::OptimizerStep update);

  const ZeroSettings &zero = parallel.zero;
  std::vector<WeightId> trainable;
  int64_t trainableElements = 0;
  int64_t largestElements = 0;
  /// Of the weights, of the gradients as they are summed, and of those as they are sent.
  DType dtype = DType::F32;
  DType accumulationDType;
  DType communicationDType;
  /// What transformers takes the "auto" sizes from.
  int64_t hiddenSize;
  int64_t bucketElements;
  std::vector<Tensor> masterGradients;
};

// ZeroWholeGradients.cpp, ZeroPartitions.cpp, ZeroWeights.cpp
std::unique_ptr<Replica> makeWholeGradients(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings);
std::unique_ptr<Replica> makeFlatPartitions(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings);
std::unique_ptr<Replica> makeShardedWeights(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings);

} // namespace willfit
