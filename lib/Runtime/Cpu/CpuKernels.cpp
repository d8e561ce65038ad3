#include "Runtime/Cpu/CpuKernels.h"

#include "Ops/Networks/Attention.h"

namespace willfit {

Cast CpuKernels::resolve(Cast cast, const Target & /*target*/) const {
  if (cast == Cast::FloatOnCpu || cast == Cast::WidestOnCpu)
    return cast == Cast::FloatOnCpu ? Cast::Float : Cast::Widest;
  return cast <= Cast::FloatResult ? cast : Cast::None;
}

static Tensor cpuFlashAttention(ArrayRef<Tensor> inputs, Tensor mask) {
  static constexpr Derivative Fused{
      AttentionSaves, [](Backward &b) { setAttentionGradients(b, 0); }, &second::Missing};
  const Tensor &query = inputs.front();
  return Kernel(fusedAttentionInfo("flash_attention", Fused),
                {query, inputs[1], inputs[2], std::move(mask)})
      .makeAll({query.type().like(),
                headsInside(mathType(query.dtype()), ArrayRef(query.shape()).drop_back())})
      .front();
}

Kernels::FusedAttention CpuKernels::chooseAttention(ArrayRef<Tensor> inputs, const Tensor &mask,
                                                    const AttentionOptions &options) const {
  bool isFused = options.dropout == 0 && inputs[2].size(3) == inputs[0].size(3) &&
                 (!mask || (!mask.requiresGrad() && (mask.rank() == 2 || mask.rank() == 4)));
  return isFused ? cpuFlashAttention : nullptr;
}

} // namespace willfit
