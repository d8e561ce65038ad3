// Joining tensors, cutting them into pieces, and copies that repeat or reorder elements.
#include "Ops/Core/Layouts.h"
#include "Ops/Second/Second.h"
#include "Support/Limits.h"

namespace willfit {

using namespace ops;

namespace {

constexpr Derivative Concatenation{
    saves::Nothing, [](Backward &b) {
      int axis = b.attribute(0);
      for (size_t index = 0; index < b.needed.size(); ++index)
        if (b.needs(index) && b.inputType(index).rank() == b.grad().rank())
          b.set(index, narrow(b.grad(), axis, b.inputType(index).shape[axis]));
    }};

constexpr Derivative Stacking{saves::Nothing, [](Backward &b) {
                                for (size_t index = 0; index < b.needed.size(); ++index)
                                  if (b.needs(index))
                                    b.set(index, select(b.grad(), b.attribute(0)));
                              }};

constexpr Derivative Splitting{saves::Nothing, [](Backward &b) {
                                 SmallVector<Tensor> pieces(b.grads.begin(), b.grads.end());
                                 for (auto [index, piece] : llvm::enumerate(pieces))
                                   if (!piece)
                                     piece = zeros(b.builder, b.inputType().dtype,
                                                   b.resultType(index).shape);
                                 b.set(0, cat(pieces, b.attribute(0)));
                               }};

constexpr Derivative Unbinding{
    saves::Nothing, [](Backward &b) {
      SmallVector<Tensor> pieces(b.grads.begin(), b.grads.end());
      for (Tensor &piece : pieces)
        if (!piece)
          piece = expand(zeros(b.builder, b.inputType().dtype, {}), b.resultType().shape);
      b.set(0, stack(pieces, b.attribute(0), b.inputType().shape[b.attribute(0)]));
    }};

constexpr Derivative Repetition{
    saves::Nothing, [](Backward &b) {
      Tensor grad = b.grad();
      while (grad.rank() > b.inputType().rank())
        grad = sum(grad, 0);
      Shape shape;
      SmallVector<int> copies;
      for (auto [size, count] :
           llvm::zip(b.inputType().shape, b.attributes().take_back(grad.rank()))) {
        if (count != 1) {
          copies.push_back(static_cast<int>(shape.size()));
          shape.push_back(count);
        }
        shape.push_back(size);
      }
      if (!copies.empty()) {
        grad = reshape(grad, shape);
        grad = sum(grad, copies);
      }
      b.set(0, grad);
    }};

constexpr Derivative Halving{saves::Nothing, rules::contiguous, &second::Adjoint};
constexpr Derivative Reordering{saves::Nothing, [](Backward &b) { b.set(0, flip(b.grad())); }};

SmallVector<Tensor *> pointersTo(llvm::MutableArrayRef<Tensor> tensors) {
  return SmallVector<Tensor *>(llvm::make_pointer_range(tensors));
}

/// Channels-last only if every input is.
MemoryFormat commonFormat(ArrayRef<Tensor> inputs) {
  auto isChannelsLast = [](const Tensor &t) {
    return t.type().suggestedFormat() == MemoryFormat::ChannelsLast;
  };
  return llvm::all_of(inputs, isChannelsLast) ? MemoryFormat::ChannelsLast
                                              : MemoryFormat::Contiguous;
}

/// The shape that all inputs share, apart from the axis `except`.
Shape commonShape(ArrayRef<Tensor> inputs, int except, StringRef what) {
  const Tensor &first = inputs.front();
  Shape shape = first.shape();
  for (const Tensor &other : inputs.drop_front()) {
    if (other.rank() != first.rank())
      fail(Diag::RankMismatch, "`{}` needs tensors of one rank, but gets {} and {}", what,
           first.str(), other.str());
    for (int axis = 0; axis < first.rank(); ++axis)
      if (axis != except)
        if (Size size = requireSameSize(first, axis, other, axis, what); shape[axis].isConstant())
          shape[axis] = size;
  }
  return shape;
}

size_t pieceCount(Size count) {
  if (count > static_cast<int64_t>(limits::ListLength))
    fail(Diag::LimitExceeded, "this would give more than {} pieces", limits::ListLength);
  return count.pin();
}

SmallVector<TensorType> pieceTypes(const Tensor &input, ArrayRef<Size> lengths, int axis) {
  SmallVector<TensorType> types(lengths.size(), input.type());
  for (auto [type, length] : llvm::zip(types, lengths))
    type.shape[axis] = length;
  return types;
}

Shape equalLengths(Size total, Size each) {
  Shape lengths(pieceCount(std::max<Size>(ceilDiv(total, each), 1)), each);
  lengths.back() = total - each * static_cast<int64_t>(lengths.size() - 1);
  return lengths;
}

Object splitBySizes(Arguments &a) {
  const Tensor &input = a.input();
  int axis = a.axis("dim", input);
  StringRef name = a.signature->parameters[1].name;
  if (!a[name].shared<Sequence>())
    return Object::tupleOf(split(input, equalLengths(input.size(axis), a.positive(name)), axis));
  Shape lengths = a.sizes(name);
  Size total = 0;
  for (Size length : lengths)
    total += length;
  if (lengths.empty() || !a.builder->agree(total, input.size(axis)))
    a.reject(name,
             fmt::format("the pieces add up to {}, but {} has {} on axis {}", total, input.str(),
                         input.size(axis), axis),
             Diag::ShapeMismatch);
  return Object::tupleOf(split(input, lengths, axis));
}

/// A list made by a loop over a dim has that dim for its length.
Object stackList(Arguments &a) {
  SmallVector<Tensor> inputs = a.tensors("tensors");
  int64_t axis = a.integer("dim");
  int rank = inputs[0].rank() + 1;
  if (axis < -rank || axis >= rank)
    a.reject("dim", fmt::format("a new axis cannot go at {} in {}", axis, inputs[0].str()),
             Diag::IndexOutOfRange);
  Size length = a["tensors"].shared<Sequence>()->symbolicLength;
  bool isSymbolic = length.value() == static_cast<int64_t>(inputs.size());
  return stack(inputs, static_cast<int>(axis < 0 ? axis + rank : axis),
               isSymbolic ? std::optional(length) : std::nullopt);
}

Object repeatEach(Arguments &a) {
  if (a["repeats"].is<Tensor>())
    a.reject("repeats", "`repeat_interleave` by a tensor has a size that depends on its contents",
             Diag::DataDependent);
  if (a.has("dim"))
    return repeatInterleave(a.input(), a.size("repeats"), a.axis("dim", a.input()));
  return repeatInterleave(flatten(a.input(), 0, a.input().rank() - 1), a.size("repeats"), 0);
}

Object tile(Arguments &a) {
  Shape repeats = a.sizes("dims");
  while (repeats.size() < a.input().shape().size())
    repeats.insert(repeats.begin(), 1);
  return repeat(a.input(), repeats);
}

/// On the CPU each axis is rolled by joining two slices.
Tensor roll(const Tensor &input, bool isFlat);
constexpr Derivative Rolling{saves::Nothing,
                             [](Backward &b) { b.set(0, roll(b.grad(), b.attribute(0) != 0)); }};
Tensor roll(const Tensor &input, bool isFlat) {
  return Kernel({"roll", OpClass::Opaque, &Rolling}, input)
      .attributes({isFlat})
      .scratch(repackedBytes(input.kernels(), input.type()))
      .make({input.dtype(), input.shape(),
             isFlat ? MemoryFormat::Contiguous : formatKeptOnCpu(input.kernels(), input.type())});
}

Object meshgrid(Arguments &a) {
  SmallVector<Tensor> inputs = a.tensors("tensors");
  bool swaps = inputs.size() > 1 && a.string("indexing") == "xy";
  if (swaps)
    std::swap(inputs[0], inputs[1]);
  Shape shape;
  for (const Tensor &input : inputs) {
    requireRank(input, 0, 1, "`meshgrid`");
    shape.push_back(input.numel());
  }
  for (auto [axis, input] : llvm::enumerate(inputs)) {
    Shape line(shape.size(), 1);
    line[axis] = shape[axis];
    input = expand(view(input, line), shape);
  }
  if (swaps)
    std::swap(inputs[0], inputs[1]);
  return Object::tupleOf(inputs);
}

} // namespace

namespace ops {

Tensor cat(ArrayRef<Tensor> given, int axis) {
  SmallVector<Tensor> inputs(given);
  AutocastScope cast(Cast::WidestOnCpu, pointersTo(inputs), AutocastScope::OfKernel);
  // A tensor of shape [0] joins anything.
  SmallVector<Tensor> sized;
  llvm::copy_if(inputs, std::back_inserter(sized),
                [](const Tensor &t) { return t.rank() != 1 || !t.shape()[0].identical(0); });
  if (sized.empty())
    sized = inputs;
  requireRank(sized[0], 1, INT_MAX, "`cat`");
  axis = sized[0].axis(axis);
  Shape shape = commonShape(sized, axis, "cat");
  for (const Tensor &other : llvm::drop_begin(sized))
    shape[axis] += other.shape()[axis];
  return Kernel({"cat", OpClass::Concatenation, &Concatenation, trait::WorksOnParts}, inputs)
      .attributes({axis})
      .make({resultType(inputs), shape, commonFormat(inputs)});
}

Tensor stack(ArrayRef<Tensor> given, int axis, std::optional<Size> length) {
  SmallVector<Tensor> inputs(given);
  AutocastScope cast(Cast::WidestOnCpu, pointersTo(inputs), AutocastScope::OfKernel);
  Shape shape = commonShape(inputs, -1, "stack");
  DType dtype = inputs[0].dtype();
  for (const Tensor &input : inputs)
    dtype = promote(dtype, input.dtype());
  // Inside, it is `cat` along the same axis and then a view, so `cat`'s layout shows through.
  TensorType type(dtype, shape);
  shape.insert(shape.begin() + axis, length.value_or(static_cast<int64_t>(inputs.size())));
  if (axis < type.rank() && commonFormat(inputs) == MemoryFormat::ChannelsLast) {
    type.shape[axis] *= shape[axis];
    type = {dtype, shape,
            *TensorType(dtype, type.shape, MemoryFormat::ChannelsLast).viewStrides(shape)};
  } else {
    type = {dtype, shape};
  }
  return Kernel({"stack", OpClass::Opaque, &Stacking}, inputs).attributes({axis}).make(type);
}

SmallVector<Tensor, 3> split(const Tensor &input, ArrayRef<Size> lengths, int axis) {
  return Kernel({"split", OpClass::View, &Splitting}, input)
      .attributes({axis})
      .views(pieceTypes(input, lengths, axis));
}

SmallVector<Tensor, 3> chunk(const Tensor &input, int64_t count, int axis) {
  Size size = input.size(axis);
  if (size % count == 0)
    return split(input, Shape(pieceCount(count), floorDiv(size, count)), axis);
  return split(input, equalLengths(size, ceilDiv(size, count)), axis);
}

SmallVector<Tensor, 3> unsafeChunk(const Tensor &input, int64_t count, int axis) {
  return Kernel({"unsafe_split", OpClass::View, &Splitting}, input)
      .attributes({axis})
      .aliases(pieceTypes(input, Shape(count, floorDiv(input.size(axis), count)), axis));
}

SmallVector<Tensor, 3> unbind(const Tensor &input, int axis) {
  size_t count = pieceCount(input.size(axis));
  if (count == 0)
    return {};
  TensorType type = input.type();
  type.shape.erase(type.shape.begin() + axis);
  type.strides.erase(type.strides.begin() + axis);
  return Kernel({"unbind", OpClass::View, &Unbinding}, input)
      .attributes({axis})
      .views(SmallVector<TensorType>(count, type));
}

Tensor repeat(const Tensor &input, ArrayRef<Size> repeats) {
  if (repeats.size() < input.shape().size())
    fail(Diag::RankMismatch, "`repeat` needs a count for each axis of {}, but gets {}", input.str(),
         repeats.size());
  Shape shape(repeats);
  for (auto [size, original] : llvm::zip(llvm::reverse(shape), llvm::reverse(input.shape())))
    size *= original;
  return Kernel({"repeat", OpClass::Opaque, &Repetition}, input)
      .attributes(repeats)
      .make({input.dtype(), shape});
}

Tensor repeatInterleave(const Tensor &input, Size repeats, int axis) {
  requireRank(input, 1, INT_MAX, "`repeat_interleave`");
  axis = input.axis(axis);
  Shape shape = input.shape();
  shape.insert(shape.begin() + axis + 1, repeats);
  return flatten(clone(expand(unsqueeze(input, axis + 1), shape), MemoryFormat::Contiguous), axis,
                 axis + 1);
}

Tensor flip(const Tensor &input) {
  return Kernel({"flip", OpClass::Opaque, &Reordering}, input).make(input.type().like());
}

Tensor triangle(StringRef name, const Tensor &input) {
  requireRank(input, 2, INT_MAX, fmt::format("`{}`", name));
  return Kernel({name, OpClass::Opaque, &Halving}, input).make({input.dtype(), input.shape()});
}

} // namespace ops

void registerJoining(Registry &registry) {
  registry.describe(
      "Joining and splitting",
      "Joining copies. The pieces of a split are views, and any one keeps the whole input alive.");
  for (StringRef name : {"cat", "concat", "concatenate"})
    registry.function(Torch, name.str() + "(tensors, dim=0)", [](Arguments &a) -> Object {
      SmallVector<Tensor> inputs = a.tensors("tensors");
      auto byRank = [](const Tensor &x, const Tensor &y) { return x.rank() < y.rank(); };
      return cat(inputs, a.axis("dim", *llvm::max_element(inputs, byRank)));
    });
  registry.function(Torch, "stack(tensors, dim=0)", stackList);
  registry.function(Torch, "split(tensor, split_size_or_sections, dim=0)", splitBySizes);
  registry.function(Method, "split(input, split_size, dim=0)", splitBySizes);
  registry.function(TensorOp, "chunk(input, chunks, dim=0)", [](Arguments &a) {
    return Object::tupleOf(chunk(a.input(), a.positive("chunks").pin(), a.axis("dim", a.input())));
  });
  registry.function(TensorOp, "unbind(input, dim=0)", [](Arguments &a) {
    int axis = a.axis("dim", a.input());
    Object pieces = Object::tupleOf(unbind(a.input(), axis));
    pieces.shared<Sequence>()->symbolicLength = a.input().size(axis);
    return pieces;
  });
  registry.function(Torch, "meshgrid(*tensors, indexing='ij'|'xy')", meshgrid);

  registry.describe("Joining and splitting",
                    "Copies with their elements repeated, reordered or cleared.");
  registry.function(Method, "repeat(input, *repeats)",
                    [](Arguments &a) -> Object { return repeat(a.input(), a.sizes("repeats")); });
  registry.function(TensorOp, "tile(input, *dims)", tile);
  registry.function(TensorOp, "repeat_interleave(input, repeats, dim=None)", repeatEach);
  registry.function(TensorOp, "flip(input, *dims)", [](Arguments &a) -> Object {
    a.axes("dims", a.input());
    return flip(a.input());
  });
  registry.function(TensorOp, "roll(input, shifts, dims=None)", [](Arguments &a) -> Object {
    if (a.sizes("shifts").size() != (a.has("dims") ? a.axes("dims", a.input()).size() : 1))
      a.reject("shifts", "`roll` needs one shift for each axis");
    return roll(a.input(), !a.has("dims"));
  });
  for (StringRef name : {"tril", "triu"})
    registry.function(
        TensorOp | InPlace, name.str() + "(input, diagonal=0)", [](Arguments &a) -> Object {
          if (a.isInPlace)
            return Kernel({a.signature->name, OpClass::Opaque, &Halving}, a.input()).overwrite();
          return triangle(a.signature->name, a.input());
        });
}

} // namespace willfit
