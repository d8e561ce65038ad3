#include "Runtime/Cuda/CudaKernels.h"

#include "Ops/Second/Second.h"
#include "Runtime/Cuda/Versions.h"

namespace willfit {

Cast CudaKernels::resolve(Cast cast, const Target &target) const {
  switch (cast) {
  case Cast::FloatOnCpu:
  case Cast::WidestOnCpu:
    return Cast::None;
  case Cast::LowerOnCuda:
    return Cast::Lower;
  case Cast::FloatOnCuda:
    return Cast::Float;
  case Cast::WidestOnCuda:
    return Cast::Widest;
  case Cast::FloatResultOnCuda:
    return Cast::FloatResult;
  case Cast::FloatOnRecentCuda:
    return CudaVersion(target).autocastsRmsNorm() ? Cast::Float : Cast::None;
  default:
    return cast;
  }
}

/// Past 3,072 indices, the kernel sorts them and adds up partial rows in f32.
Size CudaKernels::embeddingBackwardScratch(Size indices, const Shape &table) const {
  return indices > 3072
             ? 4 * (floorDiv(indices, 10) + std::min(indices, table[0])) * table[1] + 16 * indices
             : 0;
}

/// It keeps a mask of one byte for each element.
Tensor CudaKernels::fusedDropout(const Tensor &input) const {
  static constexpr Derivative Masking{
      saves::result(1), [](Backward &b) {
        b.set(0, b.isRecorded() ? b.grad() * (ops::to(b.result(1), b.grad().dtype()) * C)
                                : b.kernel().make(b.grad().type().like()));
      }};
  return Kernel({"dropout", OpClass::Pointwise, &Masking}, input)
      .makeAll({input.type().like(), input.type().like(DType::Bool)})
      .front();
}

Tensor CudaKernels::fusedRmsNorm(const Tensor &input, const Tensor &weight, size_t axes) const {
  if (!CudaVersion(input.builder().module.target).fusesRmsNorm() ||
      (weight && weight.dtype() != input.dtype()))
    return {};
  static constexpr Derivative Fused{saves::Inputs | saves::result(1), [](Backward &b) {
                                      second::isWrittenOut(b) ? second::rmsNormGradient(b)
                                                              : rules::contiguous(b);
                                    }};
  return Kernel({"rms_norm", OpClass::Normalization, &Fused}, {input, weight})
      .makeAll({{input.dtype(), input.shape()},
                {mathType(input.dtype()), ArrayRef(input.shape()).drop_back(axes)}})
      .front();
}

} // namespace willfit
