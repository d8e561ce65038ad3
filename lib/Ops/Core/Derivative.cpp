#include "Ops/Core/Derivative.h"

#include "Ops/Core/Layouts.h"
#include "Ops/Operators.h"

#include <bit>

namespace willfit {

Kernel Backward::kernel() const {
  const Derivative *second = isRecorded() ? operation.info.derivative->second : nullptr;
  bool keepsPlaces = second && grad();
  SmallVector<Tensor, 8> operands;
  auto add = [&](const Tensor &operand) {
    if (operand || keepsPlaces)
      operands.push_back(operand);
  };
  llvm::for_each(ArrayRef(grads).take_front(keepsPlaces ? 1 : grads.size()), add);
  llvm::for_each(savedInputs, add);
  // What a kernel saves beside its first result is no function of its inputs, to autograd.
  for (auto [index, result] : llvm::enumerate(savedResults))
    add(index > 0 && result.isTracked() ? ops::detach(result) : result);
  Kernel kernel({builder.module.strings.save(name() + "_backward"), OpClass::Opaque, second,
                 trait::IsBackwardKernel},
                operands);
  if (!second)
    return kernel;
  int64_t given = 0;
  for (size_t index = 0; index < std::min<size_t>(needed.size(), 32); ++index)
    given |= int64_t{needed[index]} << index;
  Shape values(attributes());
  values.emplace_back(given);
  return kernel.attributes(values);
}

Kernel Backward::again(const Tensor &grad) const {
  SmallVector<Tensor, 8> operands(savedInputs.begin(), savedInputs.end());
  operands.front() = grad;
  return Kernel(operation.info, operands).attributes(attributes());
}

Tensor Backward::gradOfGradient(size_t index) const {
  auto given = static_cast<uint32_t>(attributes().back().value());
  return (given >> index & 1) != 0 ? grads[std::popcount(given & ((1U << index) - 1))] : Tensor();
}

void Backward::setAllByKernel(MemoryFormat format) {
  SmallVector<TensorType, 3> types;
  for (size_t index = 0; index < needed.size(); ++index)
    if (needs(index))
      types.push_back(gradientType(index, index == 0 ? format : MemoryFormat::Contiguous));
  // A kernel for images reads its gradient and its input in the format that it writes.
  Size copies = 0;
  for (const Tensor &image : {grad(), savedInputs.empty() ? Tensor() : input()})
    if (image && image.rank() >= 4)
      copies += ops::repackedBytes(builder.kernels, image.type(), format);
  SmallVector<Tensor, 3> results = kernel().scratch(copies).makeAll(types);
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
