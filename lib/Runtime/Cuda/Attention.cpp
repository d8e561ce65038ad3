// The conditions are those of sdp_utils.cpp; the temporaries, of flash_api.cpp and
// attention_backward.cu.
#include "Ops/Networks/Attention.h"
#include "Runtime/Cuda/CudaKernels.h"
#include "Runtime/Cuda/Versions.h"

namespace willfit {

using namespace ops;

namespace {

enum class AttentionBackend : uint8_t { Flash, Efficient, Cudnn, Math };

AttentionBackend chooseCudaBackend(ArrayRef<Tensor> inputs, const Tensor &mask,
                                   const AttentionOptions &options) {
  const Tensor &query = inputs[0];
  CudaVersion version(query.builder().module.target);
  int capability = version.capability;
  Size width = query.size(3);
  Size valueWidth = inputs[2].size(3);
  bool isHalfOnAmpere = isHalf(query.dtype()) && capability >= 80;
  auto isAligned = [&](int64_t unit) { return width % unit == 0 && valueWidth % unit == 0; };
  if (mask && mask.rank() > 0 && mask.type().strides.back() != 1)
    return AttentionBackend::Math;

  bool prefersCudnn = version.prefersCudnnAttention();
  bool allowsCudnn = isHalfOnAmpere && isAligned(8) &&
                     std::max(width, valueWidth) <= (prefersCudnn ? 256 : 128) &&
                     inputs[1].size(2) > 1 && !mask.requiresGrad() &&
                     options.dropout * 16 == static_cast<int>(options.dropout * 16);
  if (prefersCudnn && allowsCudnn)
    return AttentionBackend::Cudnn;

  bool isConsumer = (capability > 80 && capability < 90) || capability >= 120;
  bool lacksBackward = isConsumer && llvm::any_of(inputs, std::mem_fn(&Tensor::isTracked)) &&
                       width > 192 && (width <= 224 || options.dropout > 0);
  if (isHalfOnAmpere && !mask && width == valueWidth && width <= 256 && !lacksBackward &&
      (!options.isCausal || query.size(2) == inputs[1].size(2)))
    return AttentionBackend::Flash;

  bool takesDType = query.dtype() == DType::F16 || query.dtype() == DType::F32 || isHalfOnAmpere;
  int64_t alignment =
      isHalf(query.dtype()) ? (capability >= 70 ? 8 : 1) : (capability >= 80 ? 4 : 1);
  bool sharesHeads = inputs[1].size(1) != query.size(1);
  return takesDType && isAligned(alignment) &&
                 (!sharesHeads || version.sharesHeadsInEfficientAttention())
             ? AttentionBackend::Efficient
             : AttentionBackend::Math;
}

Tensor fusedCudaAttention(AttentionBackend backend, ArrayRef<Tensor> inputs, Tensor mask) {
  SmallVector<Tensor, 4> operands(inputs);
  Size width = inputs[0].size(3);
  bool isPadded = backend == AttentionBackend::Flash && width % 8 != 0;
  for (Tensor &each : operands)
    each = isPadded ? pad(each, {0, roundUp(width, 8) - width}) : each;
  const Tensor &query = operands[0];
  Size rows = query.size(0) * query.size(1);
  Size length = query.size(2);
  Size keys = operands[1].size(2);
  Size statistics = length;
  Size backwardScratch = 4 * rows * roundUp(length, 128) * (roundUp(width, 32) + 1);
  if (backend == AttentionBackend::Efficient) {
    auto isMisaligned = [](Size stride) { return stride % 8 != 0; };
    if (mask && mask.rank() > 0 &&
        llvm::any_of(ArrayRef(mask.type().strides).drop_back(), isMisaligned))
      mask = narrow(pad(mask, {0, 8 - mask.size(-1) % 8}), -1, mask.size(-1));
    if (mask)
      mask = expand(mask, {query.size(0), query.size(1), length, keys});
    statistics = llvm::any_of(inputs, std::mem_fn(&Tensor::isTracked)) ? roundUp(length, 32) : 0;
    // The query's gradient is summed in f32, in whole tiles.
    constexpr int64_t Tile = 64;
    backwardScratch = 4 * rows * (length + roundUp(length, Tile) * roundUp(width, Tile));
  } else if (operands[1].size(1) != query.size(1)) {
    backwardScratch += 2 * TensorType(query.dtype(), {rows, keys, query.size(3)}).bytes();
  }
  static constexpr std::array<StringRef, 3> Names{"flash_attention", "efficient_attention",
                                                  "cudnn_attention"};
  Tensor output = Kernel(fusedAttentionInfo(Names[static_cast<size_t>(backend)], FusedBackward),
                         {query, operands[1], operands[2], mask})
                      .attributes(backwardScratch)

                      .makeAll({headsInside(query.dtype(), {query.size(0), query.size(1), length,
                                                            operands[2].size(3)}),
                                {DType::F32, {query.size(0), query.size(1), statistics}}})
                      .front();
  return isPadded ? narrow(output, -1, width) : output;
}

template <AttentionBackend Backend> Tensor attendWith(ArrayRef<Tensor> inputs, Tensor mask) {
  return fusedCudaAttention(Backend, inputs, std::move(mask));
}

} // namespace

Kernels::FusedAttention CudaKernels::chooseAttention(ArrayRef<Tensor> inputs, const Tensor &mask,
                                                     const AttentionOptions &options) const {
  using enum AttentionBackend;
  constexpr std::array<FusedAttention, 4> ByBackend{attendWith<Flash>, attendWith<Efficient>,
                                                    attendWith<Cudnn>, nullptr};
  return ByBackend[static_cast<size_t>(chooseCudaBackend(inputs, mask, options))];
}

} // namespace willfit
