// The operators that others are composed of. Each is defined, with its shape rule, `OpInfo` and
// signature, in the file named above it.
#pragma once

#include "Ops/Core/Autocast.h"
#include "Ops/Core/Derivative.h"
#include "Ops/Core/Kernels.h"
#include "Ops/Core/Registry.h"

namespace willfit {

/// A C++ scalar operand. Its value has no bearing on memory, so formulas write `C` for any.
struct Constant {};
inline constexpr Constant C;

Tensor operator+(const Tensor &a, const Tensor &b);
Tensor operator-(const Tensor &a, const Tensor &b);
Tensor operator*(const Tensor &a, const Tensor &b);
Tensor operator/(const Tensor &a, const Tensor &b);
Tensor operator-(const Tensor &a);
/// Also stands for subtracting a scalar.
Tensor operator+(const Tensor &a, Constant);
/// Also stands for dividing by a scalar.
Tensor operator*(const Tensor &a, Constant);
Tensor operator-(Constant, const Tensor &a);

struct AttentionOptions {
  double dropout = 0;
  bool isCausal = false;
  bool isGrouped = false;
};

namespace ops {

// Core/Checks.cpp
void requireRank(const Tensor &tensor, int least, int most, StringRef what);
void requireFloating(const Tensor &tensor, StringRef what);
void requireSameDType(const Tensor &a, const Tensor &b, StringRef what);
void requireDType(const Tensor &tensor, ArrayRef<DType> allowed, StringRef what);
/// Fails unless the two axes have one size. Returns the more symbolic of the two.
Size requireSameSize(const Tensor &a, int axisA, const Tensor &b, int axisB, StringRef what,
                     Diag id = Diag::ShapeMismatch);
void requireShape(const Tensor &tensor, ArrayRef<Size> shape, StringRef what);
void requireIndex(const Tensor &tensor, int axis, Size index);
void requireDivisible(Size size, StringRef sizeName, Size divisor, StringRef divisorName);
Shape broadcastShapes(Builder &builder, ArrayRef<Size> a, ArrayRef<Size> b);
/// Fails unless `tensor` broadcasts to exactly `shape`.
void requireBroadcastsTo(const Tensor &tensor, ArrayRef<Size> shape, StringRef what);
/// `floor(size * factor)`, kept symbolic if the factor is a simple fraction.
Size scaleSize(Size size, double factor);
/// The factor as a fraction with a small denominator, if it is one.
std::optional<std::pair<int64_t, int64_t>> asFraction(double factor);

// Tensors/Arithmetic.cpp
DType resultType(ArrayRef<Tensor> operands);
Tensor elementwise(StringRef name, ArrayRef<Tensor> operands, DType dtype,
                   const Derivative *derivative = nullptr, bool isInPlace = false);
/// An elementwise operator that keeps its operands' dtype and that autograd does not see.
Tensor untracked(StringRef name, ArrayRef<Tensor> operands, bool isInPlace = false);
/// A tensor as it is, or a Python number wrapped in one.
Tensor operand(Builder &builder, const Object &value, StringRef what = "an operand");
/// Has a `bool` result. With one operand, it is a comparison with a scalar.
Tensor compare(StringRef name, ArrayRef<Tensor> operands);
Tensor addInPlace(const Tensor &a, const Tensor &b);
Tensor addInPlace(const Tensor &a, Constant);
Tensor subtractInPlace(const Tensor &a, const Tensor &b);
Tensor mulInPlace(const Tensor &a, const Tensor &b);
Tensor mulInPlace(const Tensor &a, Constant);
Tensor pow(const Tensor &base, Constant);
Tensor minimum(const Tensor &a, const Tensor &b);
Tensor maximum(const Tensor &a, const Tensor &b);
Tensor clampMin(const Tensor &input, bool isInPlace = false);
Tensor where(const Tensor &condition, const Tensor &a, const Tensor &b);
/// `where` with a constant on one side.
Tensor whereElseConstant(const Tensor &condition, const Tensor &value);
Tensor maskedFill(const Tensor &input, const Tensor &mask, bool isInPlace = false);

// Tensors/Unary.cpp
Tensor unary(StringRef name, const Tensor &input, bool isInPlace = false);

// Tensors/Constructors.cpp
Tensor fresh(Builder &builder, StringRef name, const TensorType &type);
Tensor zeros(Builder &builder, DType dtype, ArrayRef<Size> shape);
Tensor zerosLike(const Tensor &input);
Tensor to(const Tensor &input, DType dtype);
Tensor clone(const Tensor &input, std::optional<MemoryFormat> format = std::nullopt);
Tensor contiguous(const Tensor &input, MemoryFormat format = MemoryFormat::Contiguous);
Tensor copyInto(const Tensor &target, const Tensor &source);
Tensor fill(const Tensor &target, StringRef name = "fill");
/// The nested lists of `data` as a new tensor.
Tensor tensorFromData(Builder &builder, const Object &data, std::optional<DType> dtype);

// Tensors/Views.cpp
Tensor view(const Tensor &input, ArrayRef<Size> shape);
/// A view that autograd takes for a new tensor.
Tensor unsafeView(const Tensor &input, ArrayRef<Size> shape);
Tensor reshape(const Tensor &input, ArrayRef<Size> shape);
Tensor flatten(const Tensor &input, int first, int last);
Tensor permute(const Tensor &input, ArrayRef<int> order);
Tensor transpose(const Tensor &input, int a = -2, int b = -1);
Tensor moveAxis(const Tensor &input, int from, int to);
Tensor squeeze(const Tensor &input, int axis);
Tensor unsqueeze(const Tensor &input, int axis);
Tensor expand(const Tensor &input, ArrayRef<Size> shape);
Tensor narrow(const Tensor &input, int axis, Size length, Size step = 1);
Tensor select(const Tensor &input, int axis);
Tensor diagonal(const Tensor &input, int64_t offset, int a, int b);
Tensor detach(const Tensor &input);

// Tensors/Joining.cpp
Tensor cat(ArrayRef<Tensor> inputs, int axis);
/// `length` is the number of inputs, if that is to stay symbolic.
Tensor stack(ArrayRef<Tensor> inputs, int axis, std::optional<Size> length = std::nullopt);
SmallVector<Tensor, 3> split(const Tensor &input, ArrayRef<Size> lengths, int axis);
SmallVector<Tensor, 3> chunk(const Tensor &input, int64_t count, int axis);
/// Equal pieces that may be overwritten, as the recurrent cells use.
SmallVector<Tensor, 3> unsafeChunk(const Tensor &input, int64_t count, int axis);
SmallVector<Tensor, 3> unbind(const Tensor &input, int axis);
Tensor repeat(const Tensor &input, ArrayRef<Size> repeats);
Tensor repeatInterleave(const Tensor &input, Size repeats, int axis);
Tensor flip(const Tensor &input);
Tensor triangle(StringRef name, const Tensor &input);

// Tensors/Indexing.cpp
Tensor getItem(const Tensor &input, const Object &index);
void setItem(const Tensor &target, const Object &index, const Object &value);
/// Python's slice of a sequence of `length` items.
struct SliceBounds {
  Size start;
  Size count;
  Size step;
};
SliceBounds resolveSlice(const Slice &slice, Size length);

// Tensors/Reductions.cpp
Tensor sum(const Tensor &input, ArrayRef<int> axes, bool keepdim = false);
Tensor sum(const Tensor &input);
Tensor mean(const Tensor &input, ArrayRef<int> axes, bool keepdim = false);
Tensor mean(const Tensor &input);
Tensor norm(const Tensor &input, double order, ArrayRef<int> axes, bool keepdim = false);
Tensor norm(const Tensor &input);
/// Sums a gradient over the axes that were broadcast.
Tensor sumTo(const Tensor &input, ArrayRef<Size> shape);

// Tensors/Products.cpp
Tensor mm(Tensor a, Tensor b);
Tensor bmm(Tensor a, Tensor b);
Tensor dot(const Tensor &a, const Tensor &b);
/// `addmm` or `baddbmm`, by the rank of `a`.
Tensor addProduct(Tensor bias, Tensor a, Tensor b);
Tensor matmul(Tensor a, Tensor b);

// Networks
Tensor linear(Tensor input, Tensor weight, Tensor bias);
const Derivative &convolutionDerivative();
Tensor relu(const Tensor &input, bool isInPlace = false);
/// With `isWidened`, the result of a half-precision input is f32.
Tensor softmax(const Tensor &input, int axis, StringRef name = "softmax", bool isWidened = false);
Tensor dropout(const Tensor &input, double probability, bool isTraining);
/// `amounts` are as `F.pad` takes them: before and after, from the last axis back.
Tensor pad(const Tensor &input, ArrayRef<Size> amounts, StringRef mode = "constant");
Tensor adaptiveAveragePool(Tensor input, ArrayRef<Size> size);
Tensor averagePool(const Tensor &input, ArrayRef<Size> kernel);
Tensor pairwiseDistance(const Tensor &a, const Tensor &b, double order, bool keepdim = false);
Tensor scaledDotProductAttention(Tensor query, Tensor key, Tensor value, Tensor mask,
                                 AttentionOptions options);

/// Calls a built-in function by name.
Object call(StringRef name, Builder &builder, ArrayRef<Argument> arguments);

} // namespace ops
} // namespace willfit
