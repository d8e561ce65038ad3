#include "Ops/Networks/Window.h"

#include "Ops/Operators.h"

namespace willfit {

Window::Window(const Tensor &input, ArrayRef<Size> kernel)
    : kernel(kernel), stride(kernel.size(), 1), dilation(stride), padding(kernel.size(), 0),
      extra(padding) {
  slide(input, false);
}

Window::Window(const Arguments &arguments, const Tensor &input, ArrayRef<Size> kernel)
    : kernel(kernel), padding(kernel.size(), 0), extra(padding) {
  size_t count = kernel.size();
  stride = arguments.has("stride") ? arguments.sizes("stride", count, 1) : Shape(kernel);
  dilation = arguments.has("dilation") ? arguments.sizes("dilation", count, 1) : Shape(count, 1);
  const StringRef *word =
      arguments.has("padding") ? arguments["padding"].get<StringRef>() : nullptr;
  if (!word && arguments.has("padding"))
    padding = arguments.sizes("padding", count, 0);
  if (!word || *word != "same") {
    slide(input, arguments.flag("ceil_mode"));
    return;
  }
  for (auto [axis, size] : llvm::enumerate(ArrayRef(input.shape()).take_back(count))) {
    output.push_back(ceilDiv(size, stride[axis]));
    Size reach = (output[axis] - 1) * stride[axis] + dilation[axis] * (kernel[axis] - 1) + 1;
    Size total = std::max<Size>(reach - size, 0);
    padding[axis] = floorDiv(total, 2);
    extra[axis] = total % 2 == 0 ? 0 : 1;
  }
}

void Window::slide(const Tensor &input, bool roundsUp) {
  size_t first = input.shape().size() - kernel.size();
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    Size size = input.shape()[first + axis];
    Size span = dilation[axis] * (kernel[axis] - 1) + 1;
    Size room = size + 2 * padding[axis] - span;
    Size count = (roundsUp ? ceilDiv(room, stride[axis]) : floorDiv(room, stride[axis])) + 1;
    // The last window must start inside the input or its leading padding.
    if (roundsUp && (count - 1) * stride[axis] >= size + padding[axis])
      count = count - 1;
    if (count < 1)
      fail(Diag::KernelTooLarge, "the kernel `{}` spans {} on axis {}, but {} has only {} there{}",
           formatShape(kernel), span, first + axis, input.str(), size + 2 * padding[axis],
           padding[axis] == 0 ? "" : ", padding included");
    output.push_back(count);
  }
}

bool Window::isUneven() const {
  return llvm::any_of(extra, [](Size size) { return size != 0; });
}

Shape Window::padAmounts(bool includePadding) const {
  Shape amounts;
  for (size_t axis = kernel.size(); axis-- > 0;) {
    Size both = includePadding ? padding[axis] : 0;
    amounts.append({both, both + extra[axis]});
  }
  return amounts;
}

Tensor Window::padUnevenly(const Tensor &input) const {
  bool needsCopy = isUneven() && !input.kernels().padsInKernel();
  return needsCopy ? ops::pad(input, padAmounts(false)) : input;
}

} // namespace willfit
