// PyTorch's kernels for CUDA, with cuBLAS and cuDNN.
#pragma once

#include "Ops/Core/Kernels.h"

namespace willfit {

class CudaKernels : public Kernels {
public:
  bool isCuda() const override { return true; }
  Cast resolve(Cast cast, const Target &target) const override;
  bool hasStrictAutocast() const override { return true; }
  Library productLibrary(bool addsBias) const override {
    return addsBias ? Library::BlasWithEpilogue : Library::Blas;
  }
  Size embeddingBackwardScratch(Size indices, const Shape &table) const override;
  bool widensInSoftmax(DType input) const override { return input == DType::F16; }
  /// The kernel first forms the product of the gradient and the result.
  Size softmaxBackwardScratch(const TensorType &result) const override { return result.bytes(); }
  DType statisticsType(DType input) const override { return mathType(input); }
  MemoryFormat groupNormFormat(const TensorType & /*input*/) const override {
    return MemoryFormat::Contiguous;
  }
  Tensor fusedDropout(const Tensor &input) const override;
  Tensor fusedRmsNorm(const Tensor &input, const Tensor &weight, size_t axes) const override;
  Update optimizerUpdate() const override { return Update::Foreach; }

  // Attention.cpp
  FusedAttention chooseAttention(ArrayRef<Tensor> inputs, const Tensor &mask,
                                 const AttentionOptions &options) const override;
  // Workspaces.cpp
  LibraryWorkspace convolutionWorkspace(const ConvolutionCall &call) const override;
  // Recurrent.cpp
  RecurrentState fusedCell(Instance &layer, const Tensor &given,
                           const RecurrentState &previous) const override;
  RecurrentPass fusedStack(Instance &layer, const Tensor &given,
                           const RecurrentState &initial) const override;
};

} // namespace willfit
