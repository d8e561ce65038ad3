#include "Ops/Core/Derivative.h"

#include "Ops/Operators.h"

namespace willfit {

Kernel Backward::kernel() const {
  SmallVector<Tensor, 8> operands;
  for (ArrayRef<Tensor> group : {ArrayRef(grads), ArrayRef(savedInputs), ArrayRef(savedResults)})
    llvm::copy_if(group, std::back_inserter(operands), [](const Tensor &t) { return bool(t); });
  return {{builder.module.strings.save(operation.info.name + "_backward"), OpClass::Opaque, nullptr,
           trait::IsBackwardKernel},
          operands};
}

void Backward::setAllByKernel(MemoryFormat format) {
  SmallVector<TensorType, 3> types;
  for (size_t index = 0; index < needed.size(); ++index)
    if (needs(index))
      types.push_back(gradientType(index, index == 0 ? format : MemoryFormat::Contiguous));
  SmallVector<Tensor, 3> results = kernel().makeAll(types);
  for (size_t index = needed.size(); index-- > 0;)
    if (needs(index))
      set(index, results.pop_back_val());
}

void rules::identity(Backward &backward) {
  for (size_t index = 0; index < backward.needed.size(); ++index)
    if (backward.needs(index))
      backward.set(index, backward.grad());
}

void rules::zero(Backward &backward) {
  for (size_t index = 0; index < backward.needed.size(); ++index)
    if (backward.needs(index))
      backward.set(index, ops::zerosLike(backward.grad()));
}

void rules::elementwise(Backward &backward) {
  const TensorType &grad = backward.grad().type();
  const Tensor &saved = backward.input() ? backward.input() : backward.result();
  backward.set(0, backward.kernel().make(elementwiseType(grad.dtype, grad.shape,
                                                         {&grad, saved ? &saved.type() : &grad})));
}

void rules::contiguous(Backward &backward) { backward.setAllByKernel(); }

void rules::inInputFormat(Backward &backward) {
  backward.setAllByKernel(backward.inputType().suggestedFormat());
}

} // namespace willfit
