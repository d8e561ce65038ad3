#include "Ops/Core/Autocast.h"

#include "Ops/Operators.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

static bool isEligible(const Tensor &tensor) {
  return tensor && isFloating(tensor.dtype()) && tensor.dtype() != DType::F64;
}

static Tensor cachedCast(const Tensor &tensor, DType dtype) {
  Builder &builder = tensor.builder();
  if (!tensor->isLeaf || !tensor->requiresGrad || tensor.dtype() != DType::F32 ||
      !builder.modes.cachesCasts || builder.isMuted)
    return ops::to(tensor, dtype);
  Tensor &cached = builder.castCache[tensor->value.index];
  if (!cached) {
    llvm::SaveAndRestore role(builder.at.role, Role::WeightCast);
    cached = Kernel({"cached_cast", OpClass::Pointwise, &PassesThrough, trait::StaysCached}, tensor)
                 .make(tensor.type().like(dtype));
  }
  return cached;
}

AutocastScope::AutocastScope(Cast cast, ArrayRef<Tensor *> operands, Extent extent)
    : builder(operands.front()->builder()), outer(builder.modes.autocast),
      outerKernel(builder.at.kernel) {
  cast = outer ? builder.kernels.resolve(cast, builder.module.target) : Cast::None;
  if (!outer || cast == Cast::None || cast == Cast::FloatResult)
    return;
  if (extent == OfKernel && outerKernel == 0)
    builder.at.kernel = builder.newKernel();
  bool hasFloat = llvm::any_of(
      operands, [](const Tensor *each) { return *each && each->dtype() == DType::F32; });
  DType dtype = cast == Cast::Lower || (cast == Cast::Widest && !hasFloat) ? *outer : DType::F32;
  // PyTorch casts in its arguments' order of evaluation, which is last to first.
  for (Tensor *operand : llvm::reverse(operands)) {
    if (!isEligible(*operand) || operand->dtype() == dtype)
      continue;
    originals.emplace_back(operand, *operand);
    *operand = cachedCast(*operand, dtype);
  }
  builder.modes.autocast.reset();
}

AutocastScope::~AutocastScope() {
  builder.modes.autocast = outer;
  for (auto &[operand, original] : llvm::reverse(originals))
    *operand = std::move(original);
  builder.at.kernel = outerKernel;
}

} // namespace willfit
