// Operators that share their input's storage, and `reshape`, which copies only when it must.
#include "Ops/Core/Instance.h"
#include "Ops/Core/Kernels.h"
#include "Ops/Second/Second.h"
#include "Support/Text.h"

#include <numeric>

namespace willfit {

using namespace ops;

namespace {

constexpr Derivative Reshaping{
    saves::Nothing, [](Backward &b) { b.set(0, reshape(b.grad(), b.inputType().shape)); }};

constexpr Derivative Permutation{saves::Nothing, [](Backward &b) {
                                   SmallVector<int> inverse(b.attributes().size());
                                   for (size_t axis = 0; axis < inverse.size(); ++axis)
                                     inverse[b.attribute(axis)] = static_cast<int>(axis);
                                   b.set(0, permute(b.grad(), inverse));
                                 }};

constexpr Derivative Sliced{saves::Nothing, rules::contiguous, &second::Slicing};
constexpr Derivative Picked{saves::Nothing, rules::contiguous, &second::Selecting};
constexpr Derivative Strided{saves::Nothing, rules::contiguous, &second::Adjoint};

/// Resolves a -1, and checks that no element is gained or lost.
Shape resolveShape(const Tensor &input, ArrayRef<Size> requested, Size elements) {
  Shape shape(requested);
  Size known = 1;
  Size *free = nullptr;
  auto refuse = [&](StringRef reason) {
    auto describe = [](Size size) { return size.str(); };
    fail(Diag::InvalidReshape, "{} cannot take the shape ({}): {}", input.str(),
         joinMapped(requested, describe), reason);
  };
  for (Size &size : shape) {
    if (size >= 0)
      known *= size;
    else if (size != -1)
      refuse(fmt::format("{} is negative", size));
    else if (std::exchange(free, &size))
      refuse("only one size may be -1");
  }
  if (free && (known == 0 || elements % known != 0))
    refuse(fmt::format("its {} elements do not divide by {}", elements, known));
  if (free)
    *free = floorDiv(elements, known);
  if (!input.builder().agree(product(shape), elements))
    refuse(fmt::format("it has {} elements, not {}", elements, known));
  return shape;
}

Tensor removeAxes(const Tensor &input, ArrayRef<int> axes, StringRef name,
                  const Derivative &derivative) {
  TensorType type(input.dtype(), {});
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (llvm::is_contained(axes, axis))
      continue;
    type.shape.push_back(input.shape()[axis]);
    type.strides.push_back(input.type().strides[axis]);
  }
  return Kernel({name, OpClass::View, &derivative}, input)
      .attributes(Shape(axes.begin(), axes.end()))
      .view(type);
}

Object squeezeAxes(Arguments &a) {
  const Tensor &input = a.input();
  SmallVector<int> axes = a.axes("dim", input);
  // `squeeze()` of a batch of one drops the batch axis, which is rarely meant.
  llvm::erase_if(axes, [&](int axis) { return !a.builder->agree(input.shape()[axis], 1); });
  return removeAxes(input, axes, "squeeze", Reshaping);
}

Object expandTo(Arguments &a) {
  const Tensor &input = a.input();
  Shape shape = a.takes("other") ? a.tensor("other").shape() : a.sizes("size");
  int added = static_cast<int>(shape.size()) - input.rank();
  for (int axis = std::max(added, 0); added >= 0 && axis < static_cast<int>(shape.size()); ++axis)
    if (shape[axis] == -1)
      shape[axis] = input.shape()[axis - added];
  return expand(input, shape);
}

Object unflatten(Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 1, INT_MAX, "`unflatten`");
  int axis = a.axis("dim", input);
  Shape shape = input.shape();
  Shape parts = resolveShape(input, a.sizes("sizes"), shape[axis]);
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return view(input, shape);
}

Object permuteAxes(Arguments &a) {
  const Tensor &input = a.input();
  size_t count = a.sizes("dims").size();
  if (count != input.shape().size())
    a.reject("dims",
             fmt::format("`permute` names {}, but {} has {}",
                         counted(static_cast<int64_t>(count), "axis", "axes"), input.str(),
                         input.rank()),
             Diag::RankMismatch);
  return permute(input, a.axes("dims", input));
}

Object moveAxes(Arguments &a) {
  const Tensor &input = a.input();
  SmallVector<int> from = a.axes("source", input);
  SmallVector<int> to = a.axes("destination", input);
  if (from.size() != to.size())
    a.reject("destination", "`source` and `destination` must name as many axes");
  SmallVector<int> order(input.rank(), -1);
  for (auto [source, destination] : llvm::zip(from, to))
    order[destination] = source;
  for (int axis = 0; axis < input.rank(); ++axis)
    if (!llvm::is_contained(from, axis))
      *llvm::find(order, -1) = axis;
  return permute(input, order);
}

Object windows(Arguments &a) {
  const Tensor &input = a.input();
  requireRank(input, 1, INT_MAX, "`unfold`");
  int axis = a.axis("dimension", input);
  Size size = a.positive("size");
  if (size > input.shape()[axis])
    fail(Diag::KernelTooLarge, "a window of {} does not fit in axis {} of {}", size, axis,
         input.str());
  TensorType type = input.type();
  type.shape.push_back(size);
  type.strides.push_back(input.type().strides[axis]);
  type.shape[axis] = floorDiv(type.shape[axis] - size, a.positive("step")) + 1;
  type.strides[axis] *= a.size("step");
  return Kernel({"unfold", OpClass::View, &Strided}, input).view(type);
}

Object narrowAxis(Arguments &a) {
  const Tensor &input = a.input();
  Size size = input.size(a.axis("dim", input));
  Size start = a.size("start") < 0 ? a.size("start") + size : a.size("start");
  if (start < 0 || a.size("length") < 0 || start + a.size("length") > size)
    fail(Diag::IndexOutOfRange, "{} elements from {} do not fit in axis {} of {}", a.size("length"),
         a.size("start"), a.axis("dim", input), input.str());
  return narrow(input, a.axis("dim", input), a.size("length"));
}

Object reverseAxes(Arguments &a) {
  if (a.signature->name == "t")
    requireRank(a.input(), 0, 2, "`t`");
  SmallVector<int> order(a.input().rank());
  std::iota(order.rbegin(), order.rend(), 0);
  return permute(a.input(), order);
}

Object requestedShape(Arguments &a) {
  Shape shape = a.takes("other") ? a.tensor("other").shape() : a.sizes("shape");
  return a.variant ? view(a.input(), shape) : reshape(a.input(), shape);
}

} // namespace

namespace ops {

Tensor view(const Tensor &input, ArrayRef<Size> requested) {
  Shape shape = resolveShape(input, requested, input.numel());
  std::optional<Shape> strides = input.type().viewStrides(shape);
  if (!strides)
    throw Failure{Diag::NonContiguousView,
                  fmt::format("{} is not contiguous, so `view` cannot give it the shape `{}`",
                              input.str(), formatShape(shape)),
                  Failure::Callee, "reshape"};
  return Kernel({"view", OpClass::View, &Reshaping, trait::Reshapes}, input)
      .view({input.dtype(), shape, *strides});
}

Tensor unsafeView(const Tensor &input, ArrayRef<Size> shape) {
  TensorType type(input.dtype(), shape);
  type.strides = input.type().viewStrides(shape).value_or(type.strides);
  return Kernel({"view", OpClass::View, &Reshaping, trait::Reshapes}, input).alias(type);
}

Tensor reshape(const Tensor &input, ArrayRef<Size> requested) {
  Shape shape = resolveShape(input, requested, input.numel());
  if (std::optional<Shape> strides = input.type().viewStrides(shape))
    return Kernel({"view", OpClass::View, &Reshaping, trait::Reshapes}, input)
        .view({input.dtype(), shape, *strides});
  return unsafeView(clone(input, MemoryFormat::Contiguous), shape);
}

Tensor flatten(const Tensor &input, int first, int last) {
  if (input.rank() == 0)
    return reshape(input, {Size(1)});
  if (first > last)
    fail(Diag::InvalidArgument, "`flatten` starts at axis {} of {}, after its end at {}", first,
         input.str(), last);
  if (first == last)
    return input;
  Shape shape = input.shape();
  shape[first] = product(ArrayRef(shape).slice(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshape(input, shape);
}

Tensor permute(const Tensor &input, ArrayRef<int> order) {
  TensorType type = input.type();
  for (auto [axis, source] : llvm::enumerate(order)) {
    type.shape[axis] = input.shape()[source];
    type.strides[axis] = input.type().strides[source];
  }
  return Kernel({"permute", OpClass::View, &Permutation, trait::Permutes}, input)
      .attributes(Shape(order.begin(), order.end()))
      .view(type);
}

Tensor transpose(const Tensor &input, int a, int b) {
  SmallVector<int> order(std::max(input.rank(), 1));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[input.axis(a)], order[input.axis(b)]);
  return permute(input, ArrayRef(order).take_front(input.rank()));
}

Tensor moveAxis(const Tensor &input, int from, int to) {
  requireRank(input, 1, INT_MAX, "moving an axis");
  SmallVector<int> order(input.rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + input.axis(from));
  order.insert(order.begin() + input.axis(to), input.axis(from));
  return permute(input, order);
}

Tensor squeeze(const Tensor &input, int axis) {
  return removeAxes(input, input.axis(axis), "squeeze", Reshaping);
}

Tensor unsqueeze(const Tensor &input, int axis) {
  int rank = input.rank();
  if (axis < -rank - 1 || axis > rank)
    fail(Diag::IndexOutOfRange, "a new axis cannot go at {} in {}", axis, input.str());
  axis += axis < 0 ? rank + 1 : 0;
  TensorType type = input.type();
  type.strides.insert(type.strides.begin() + axis,
                      axis == rank ? 1 : type.shape[axis] * type.strides[axis]);
  type.shape.insert(type.shape.begin() + axis, 1);
  return Kernel({"unsqueeze", OpClass::View, &Reshaping}, input).view(type);
}

Tensor expand(const Tensor &input, ArrayRef<Size> shape) {
  requireBroadcastsTo(input, shape, "the tensor to expand");
  TensorType type(input.dtype(), shape, Shape(shape.size(), 0));
  size_t added = shape.size() - input.shape().size();
  for (auto [axis, size] : llvm::enumerate(input.shape()))
    if (size == shape[added + axis])
      type.strides[added + axis] = input.type().strides[axis];
  for (size_t axis = added; axis-- > 0;)
    if (shape[axis] == 1 && axis + 1 < shape.size())
      type.strides[axis] = shape[axis + 1] * type.strides[axis + 1];
  return Kernel({"expand", OpClass::View, &PassesThrough}, input).view(type);
}

Tensor narrow(const Tensor &input, int axis, Size length, Size step) {
  TensorType type = input.type();
  type.shape[input.axis(axis)] = length;
  type.strides[input.axis(axis)] *= step;
  return Kernel({"slice", OpClass::View, &Sliced}, input)
      .attributes({input.axis(axis), step})
      .view(type);
}

Tensor select(const Tensor &input, int axis) {
  return removeAxes(input, input.axis(axis), "select", Picked);
}

Tensor diagonal(const Tensor &input, int64_t offset, int a, int b) {
  requireRank(input, 2, INT_MAX, "`diagonal`");
  if (a == b)
    fail(Diag::InvalidArgument, "`diagonal` needs two different axes");
  TensorType type = input.type();
  Size rows = type.shape[a] + std::min<int64_t>(offset, 0);
  Size columns = type.shape[b] - std::max<int64_t>(offset, 0);
  type.shape.push_back(std::max<Size>(std::min(rows, columns), 0));
  type.strides.push_back(type.strides[a] + type.strides[b]);
  for (int axis : {std::max(a, b), std::min(a, b)}) {
    type.shape.erase(type.shape.begin() + axis);
    type.strides.erase(type.strides.begin() + axis);
  }
  return Kernel({"diagonal", OpClass::View, &Strided}, input).view(type);
}

Tensor detach(const Tensor &input) {
  return Kernel({"detach", OpClass::View, nullptr, trait::SharesVersion}, input)
      .alias(input.type());
}

} // namespace ops

void registerViews(Registry &registry) {
  registry.describe("Shapes and views",
                    "These allocate nothing, and keep their input's storage alive. `reshape` and "
                    "`flatten` copy when the strides allow no view.");
  registry.function(Method, "view(input, *shape)", requestedShape, 1);
  registry.function(Method, "view_as(input, other)", requestedShape, 1);
  registry.function(TensorOp, "reshape(input, *shape)", requestedShape);
  registry.function(Method, "reshape_as(input, other)", requestedShape);
  registry.function(
      TensorOp, "flatten(input, start_dim=0, end_dim=-1)", [](Arguments &a) -> Object {
        return flatten(a.input(), a.axis("start_dim", a.input()), a.axis("end_dim", a.input()));
      });
  registry.function(TensorOp, "unflatten(input, dim, sizes)", unflatten);
  registry.function(TensorOp, "squeeze(input, dim=None)", squeezeAxes);
  registry.function(TensorOp, "unsqueeze(input, dim)", [](Arguments &a) -> Object {
    return unsqueeze(a.input(),
                     static_cast<int>(std::clamp<int64_t>(a.integer("dim"), INT_MIN, INT_MAX)));
  });
  registry.function(TensorOp, "permute(input, *dims)", permuteAxes);
  for (StringRef name : {"transpose", "swapaxes"})
    registry.function(TensorOp, name.str() + "(input, dim0, dim1)", [](Arguments &a) -> Object {
      return transpose(a.input(), a.axis("dim0", a.input()), a.axis("dim1", a.input()));
    });
  for (StringRef name : {"movedim", "moveaxis"})
    registry.function(TensorOp, name.str() + "(input, source, destination)", moveAxes);
  registry.function(TensorOp, "t(input)", reverseAxes);
  registry.function(Property, "T(input)", reverseAxes);
  registry.function(Property, "mT(input)",
                    [](Arguments &a) -> Object { return transpose(a.input()); });
  registry.function(Method, "expand(input, *size)", expandTo);
  registry.function(Method, "expand_as(input, other)", expandTo);
  registry.function(TensorOp, "broadcast_to(input, size)", expandTo);
  registry.function(TensorOp, "narrow(input, dim, start, length)", narrowAxis);
  registry.function(TensorOp, "select(input, dim, index)", [](Arguments &a) -> Object {
    int axis = a.axis("dim", a.input());
    requireIndex(a.input(), axis, a.size("index"));
    return select(a.input(), axis);
  });
  registry.function(TensorOp, "diagonal(input, offset=0, dim1=0, dim2=1)",
                    [](Arguments &a) -> Object {
                      return diagonal(a.input(), a.integer("offset"), a.axis("dim1", a.input()),
                                      a.axis("dim2", a.input()));
                    });
  registry.function(Method, "unfold(input, dimension, size, step)", windows);
  auto detached = [](Arguments &a) -> Object { return detach(a.input()); };
  registry.function(TensorOp, "detach(input)", detached);
  registry.function(Property, "data(input)", detached);
  registry.layer("Flatten(start_dim=1, end_dim=-1)", {.function = "flatten"});
  registry.layer("Unflatten(dim, unflattened_size)", {.forward = [](Instance &self, Arguments &a) {
                   const Arguments &own = self.hyperparameters;
                   return call("unflatten", *a.builder,
                               {{a["input"]}, {own["dim"]}, {own["unflattened_size"]}});
                 }});

  registry.describe("Shapes and views",
                    "In a model, freezes one weight. Only a `step` can give a tensor a gradient.");
  registry.function(Method, "requires_grad_(input, requires_grad=True)",
                    [](Arguments &a) -> Object {
                      const Tensor &weight = a.input();
                      if (a.flag("requires_grad") || !weight->isLeaf) {
                        if (a.flag("requires_grad") != weight.requiresGrad() && !a.builder->isMuted)
                          fail(Diag::Unsupported,
                               "`requires_grad_` can only freeze a weight; use `param` for a "
                               "tensor that needs a gradient, and `detach` for one that does not");
                        return weight;
                      }
                      weight->requiresGrad = false;
                      return weight;
                    });

  registry.describe("Shapes and views", "What is known of a tensor without running anything.");
  registry.function(Property, "shape(input)",
                    [](Arguments &a) { return Object::tupleOf(a.input().shape()); });
  registry.function(Method, "size(input, dim=None)", [](Arguments &a) -> Object {
    return a.has("dim") ? a.input().size(a.axis("dim", a.input()))
                        : Object::tupleOf(a.input().shape());
  });
  auto rank = [](Arguments &a) -> Object { return a.input().rank(); };
  registry.function(Property, "ndim(input)", rank);
  registry.function(Method, "dim(input)", rank);
  registry.function(TensorOp, "numel(input)",
                    [](Arguments &a) -> Object { return a.input().numel(); });
  registry.function(Property, "dtype(input)",
                    [](Arguments &a) -> Object { return a.input().dtype(); });
  registry.function(Property, "device(input)", [](Arguments &) -> Object { return "device"; });
  registry.function(Property, "is_cuda(input)",
                    [](Arguments &a) -> Object { return a.input().kernels().isCuda(); });
  registry.function(Property, "requires_grad(input)",
                    [](Arguments &a) -> Object { return a.input().requiresGrad(); });
  registry.function(Method, "is_contiguous(input)",
                    [](Arguments &a) -> Object { return a.input().type().isContiguous(); });
  registry.function(TensorOp, "is_floating_point(input)",
                    [](Arguments &a) -> Object { return isFloating(a.input().dtype()); });
}

} // namespace willfit
