// PyTorch's kernels for the CPU, with oneDNN.
#pragma once

#include "Ops/Core/Kernels.h"

namespace willfit {

class CpuKernels : public Kernels {
public:
  Cast resolve(Cast cast, const Target &target) const override;
  DType autocastDType() const override { return DType::BF16; }
  FusedAttention chooseAttention(ArrayRef<Tensor> inputs, const Tensor &mask,
                                 const AttentionOptions &options) const override;
  bool joinsBiasGradient(DType dtype) const override { return dtype != DType::F64; }
  bool poolsWithoutIndices() const override { return true; }
};

} // namespace willfit
