// Operators that reduce, scan or sort along axes.
#include "Ops/Second/Second.h"

#include <cmath>
#include <numeric>

namespace willfit {

using namespace ops;
using namespace saves;

namespace {

SmallVector<int> allAxes(const Tensor &input) {
  SmallVector<int> axes(input.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape reducedShape(ArrayRef<Size> input, ArrayRef<int> axes, bool keepdim) {
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(input)) {
    if (!llvm::is_contained(axes, static_cast<int>(axis)))
      shape.push_back(size);
    else if (keepdim)
      shape.emplace_back(1);
  }
  return shape;
}

/// The attributes of a reduction are its axes.
Tensor reduce(StringRef name, const Tensor &input, ArrayRef<int> axes, bool keepdim, DType dtype,
              const Derivative *derivative, uint16_t traits = 0) {
  // CUDA's kernels for sums and products read the result's dtype, or half precision for f32.
  bool isCast = input.kernels().isCuda() && derivative && name != "norm" &&
                dtype != input.dtype() && (!isHalf(input.dtype()) || dtype != DType::F32);
  return Kernel({name, OpClass::Reduction, derivative, traits}, input)
      .attributes(Shape(axes.begin(), axes.end()))
      .scratch(isCast ? TensorType(dtype, input.shape()).bytes() : 0)
      .make({dtype, reducedShape(input.shape(), axes, keepdim)});
}

SmallVector<int> axesOf(const Backward &b) {
  SmallVector<int> axes;
  for (size_t index = 0; index < b.attributes().size(); ++index)
    axes.push_back(b.attribute(index));
  return axes;
}

/// Gives a reduced tensor its reduced axes back, with size 1.
Tensor restored(const Backward &b, const Tensor &reduced) {
  return reduced.rank() == b.inputType().rank()
             ? reduced
             : view(reduced, reducedShape(b.inputType().shape, axesOf(b), true));
}

Tensor spread(const Backward &b) { return expand(restored(b, b.grad()), b.inputType().shape); }

Tensor varianceGradient(const Backward &b, const Tensor &grad) {
  Tensor centre = mean(b.input(), axesOf(b), true);
  Tensor centred = b.input() - centre;
  return restored(b, grad) * C * centred;
}

Tensor reversedCumulativeSum(const Backward &b, const Tensor &input);

constexpr Derivative Summation{Nothing, [](Backward &b) { b.set(0, spread(b)); }};
constexpr Derivative Averaging{Nothing, [](Backward &b) { b.set(0, spread(b) * C); }};
constexpr Derivative Variance{input(0),
                              [](Backward &b) { b.set(0, varianceGradient(b, b.grad())); }};

constexpr Derivative Deviation{input(0) | result(0), [](Backward &b) {
                                 Tensor grad = b.grad() / (b.result() * C);
                                 maskedFill(grad, compare("eq", b.result()), true);
                                 b.set(0, varianceGradient(b, grad));
                               }};

constexpr Derivative LogSumExp{input(0) | result(0), [](Backward &b) {
                                 Tensor grad = restored(b, b.grad());
                                 b.set(0, grad * unary("exp", b.input() - restored(b, b.result())));
                               }};

/// Assumes that no factor is zero; PyTorch then takes a costlier route.
constexpr Derivative Product{input(0) | result(0), [](Backward &b) {
                               Tensor isZero = compare("eq", b.input());
                               Tensor zeroCount = sum(isZero, axesOf(b), true);
                               Tensor grad = restored(b, b.grad());
                               b.set(0, grad * (restored(b, b.result()) / b.input()));
                             }};

constexpr Derivative SharedExtremum{input(0) | result(0), [](Backward &b) {
                                      Tensor isExtreme =
                                          compare("eq", {restored(b, b.result()), b.input()});
                                      Tensor count = sum(isExtreme, axesOf(b), true);
                                      b.set(0, restored(b, b.grad()) / count * isExtreme);
                                    }};

constexpr Derivative GlobalExtremum{
    input(0) | result(0), [](Backward &b) {
      Tensor isExtreme = compare("eq", {b.input(), b.result()});
      Tensor share = b.grad() / sum(isExtreme);
      b.set(
          0,
          Kernel({"masked_fill", OpClass::Pointwise}, {isExtreme, share}).make(b.gradientType(0)));
    }};

constexpr Derivative SelectedValues{result(1), rules::contiguous, &second::SavingAdjoint};

constexpr Derivative ManhattanNorm{input(0) | result(0), [](Backward &b) {
                                     Tensor grad = restored(b, b.grad());
                                     b.set(0, unary("sign", b.input()) * grad);
                                   }};

constexpr Derivative EuclideanNorm{input(0) | result(0), [](Backward &b) {
                                     Tensor length = restored(b, b.result());
                                     Tensor isZero = compare("eq", length);
                                     Tensor direction =
                                         maskedFill(b.input() / length, isZero, true);
                                     b.set(0, restored(b, b.grad()) * direction);
                                   }};

constexpr Derivative MaximumNorm{
    input(0) | result(0), [](Backward &b) {
      Tensor magnitude = unary("abs", b.input());
      Tensor isLargest =
          compare("logical_or", {compare("isnan", magnitude), compare("eq", magnitude)});
      Tensor count = sum(isLargest, axesOf(b), true);
      Tensor share = restored(b, b.grad()) / count;
      Tensor weighted = share * isLargest;
      b.set(0, unary("sign", b.input()) * weighted);
    }};

constexpr Derivative GeneralNorm{input(0) | result(0), [](Backward &b) {
                                   Tensor scaled =
                                       b.input() * untracked("pow", unary("abs", b.input()), true);
                                   Tensor length = restored(b, b.result());
                                   Tensor grad = restored(b, b.grad());
                                   Tensor scale = grad / pow(length, C);
                                   b.set(0, scaled * scale);
                                 }};

constexpr Derivative CumulativeSum{
    Nothing, [](Backward &b) {
      bool isTrivial = b.grad().rank() == 0 || b.grad().size(b.attribute(0)) == 1;
      b.set(0, isTrivial ? b.grad() : reversedCumulativeSum(b, b.grad()));
    }};

Tensor reversedCumulativeSum(const Backward &b, const Tensor &input) {
  return flip(Kernel({"cumsum", OpClass::Opaque, &CumulativeSum}, flip(input))
                  .attributes(b.attributes())
                  .make({input.dtype(), input.shape()}));
}

constexpr Derivative CumulativeProduct{input(0) | result(0), [](Backward &b) {
                                         Tensor weighted = b.result() * b.grad();
                                         Tensor isZero = compare("eq", b.input());
                                         b.set(0, reversedCumulativeSum(b, weighted) / b.input());
                                       }};

DType accumulatedType(const Tensor &input) {
  return isInexact(input.dtype()) ? input.dtype() : DType::I64;
}

enum class Reduced : uint8_t { Accumulated, Floating, Same, Index, Bool };

struct Reduction {
  StringRef signature;
  Reduced yields;
  const Derivative *derivative;
  /// Autocast's class for the call, and for the kernel inside it.
  Cast callCast = Cast::None;
  Cast cast = Cast::None;
  uint16_t traits = 0;
};

constexpr auto Reductions = std::to_array<Reduction>({
    {"sum(input, dim=None, keepdim=False, *, dtype=None)", Reduced::Accumulated, &Summation,
     Cast::FloatResultOnCuda},
    {"mean(input, dim=None, keepdim=False, *, dtype=None)", Reduced::Floating, &Averaging},
    {"prod(input, dim=None, keepdim=False, *, dtype=None)", Reduced::Accumulated, &Product,
     Cast::FloatResultOnCuda, Cast::FloatOnCpu},
    {"var(input, dim=None, unbiased=None, keepdim=False, *, correction=None)", Reduced::Floating,
     &Variance},
    {"std(input, dim=None, unbiased=None, keepdim=False, *, correction=None)", Reduced::Floating,
     &Deviation},
    {"logsumexp(input, dim, keepdim=False)", Reduced::Floating, &LogSumExp, Cast::FloatOnCuda},
    {"amax(input, dim=None, keepdim=False)", Reduced::Same, &SharedExtremum},
    {"amin(input, dim=None, keepdim=False)", Reduced::Same, &SharedExtremum},
    {"argmax(input, dim=None, keepdim=False)", Reduced::Index, nullptr, Cast::None, Cast::None,
     trait::Ranks},
    {"argmin(input, dim=None, keepdim=False)", Reduced::Index, nullptr, Cast::None, Cast::None,
     trait::Ranks},
    {"any(input, dim=None, keepdim=False)", Reduced::Bool, nullptr},
    {"all(input, dim=None, keepdim=False)", Reduced::Bool, nullptr},
});

Object callReduction(Arguments &a) {
  const Reduction &reduction = Reductions[a.variant];
  Tensor input = a.input();
  AutocastScope cast(reduction.cast, &input, AutocastScope::OfKernel);
  if (reduction.yields == Reduced::Floating && !a.has("dtype"))
    requireFloating(input, a.signature->name);
  DType dtype = reduction.yields == Reduced::Accumulated ? accumulatedType(input)
                : reduction.yields == Reduced::Index     ? DType::I64
                : reduction.yields == Reduced::Bool      ? DType::Bool
                                                         : input.dtype();
  // The first positional argument of `var` and `std` may be `unbiased`.
  SmallVector<int> axes = a["dim"].is<bool>() ? allAxes(input) : a.axes("dim", input);
  return reduce(a.signature->name, input, axes, a.flag("keepdim"), a.dtype().value_or(dtype),
                reduction.derivative, reduction.traits);
}

/// CUDA sorts up to 4,096 elements in place, and more by radix, which has a second buffer for each
/// of its arrays. A length that can vary is taken to be long.
Size sortScratch(const Kernels &kernels, const TensorType &keys, int axis) {
  constexpr int64_t LongestInPlace = 4096;
  constexpr int64_t FewRows = 128;
  if (!kernels.isCuda() || keys.rank() == 0 ||
      (keys.shape[axis].isConstant() && keys.shape[axis] <= LongestInPlace))
    return 0;
  Size positions = TensorType(DType::I64, keys.shape).bytes();
  Size bytes = keys.bytes() + 2 * positions;
  // A few rows are sorted as one, and then again by their numbers.
  Shape others = keys.shape;
  others[axis] = 1;
  if (Size rows = product(others); !rows.identical(1) && (!rows.isConstant() || rows < FewRows))
    bytes += keys.bytes() + positions;
  // The sorted axis is made the innermost, in the input and in both results.
  return keys.strides[axis].identical(1) ? bytes : bytes + 2 * keys.bytes() + positions;
}

Object valuesAndIndices(StringRef name, const Tensor &input, const TensorType &type,
                        Size scratch = 0) {
  TensorType indices = type;
  indices.dtype = DType::I64;
  Object pair =
      Object::tupleOf(Kernel({name, OpClass::Reduction, &SelectedValues, trait::Ranks}, input)
                          .scratch(scratch)
                          .makeAll({type, indices}));
  pair.shared<Sequence>()->isSelection = true;
  return pair;
}

Object extremum(Arguments &a) {
  const Tensor &input = a.input();
  StringRef name = a.signature->name;
  if (a.has("other") || a["dim"].is<Tensor>())
    return (name == "max" ? maximum : minimum)(input, a.tensor(a.has("other") ? "other" : "dim"));
  if (!a.has("dim"))
    return reduce(name, input, allAxes(input), false, input.dtype(), &GlobalExtremum);
  return valuesAndIndices(
      name, input,
      {input.dtype(), reducedShape(input.shape(), a.axis("dim", input), a.flag("keepdim"))});
}

Object topK(Arguments &a) {
  const Tensor &input = a.input();
  int axis = a.axis("dim", input);
  if (a.size("k") < 0 || a.size("k") > input.size(axis))
    a.reject("k",
             fmt::format("`k` is {}, but {} has {} on axis {}", a.size("k"), input.str(),
                         input.size(axis), axis),
             Diag::ShapeMismatch);
  Shape shape = input.shape();
  shape[axis] = a.size("k");
  TensorType type(input.dtype(), shape);
  Size sorting = a.flag("sorted") ? sortScratch(input.kernels(), type, axis) : 0;
  // What was chosen is then sorted into new tensors.
  Size copies = sorting.identical(0) ? 0 : type.bytes() + TensorType(DType::I64, shape).bytes();
  return valuesAndIndices("topk", input, type, sorting + copies);
}

Object sort(Arguments &a) {
  Size scratch = sortScratch(a.builder->kernels, a.input().type(), a.axis("dim", a.input()));
  Object pair = valuesAndIndices("sort", a.input(), a.input().type().like(), scratch);
  return a.variant ? pair.shared<Sequence>()->items[1] : pair;
}

Object scan(Arguments &a) {
  const Tensor &input = a.input();
  return Kernel(
             {a.signature->name, OpClass::Opaque, a.variant ? &CumulativeProduct : &CumulativeSum},
             input)
      .attributes({a.axis("dim", input)})
      .make({a.dtype().value_or(accumulatedType(input)), input.shape()});
}

Object cosineSimilarity(Arguments &a) {
  std::array<Tensor, 2> sides{a.tensor("x1"), a.tensor("x2")};
  DType dtype = resultType(sides);
  Shape shape = broadcastShapes(*a.builder, sides[0].shape(), sides[1].shape());
  std::array<Tensor, 2> lengths;
  for (Tensor &side : sides)
    side = identical(side.shape(), shape) ? to(side, dtype) : expand(to(side, dtype), shape);
  int axis = a.axis("dim", sides[0]);
  for (auto [length, side] : llvm::zip(lengths, sides))
    length = clone(norm(side, 2, axis, true));
  Tensor second = sides[1] / lengths[1];
  return sum(sides[0] / lengths[0] * second, axis);
}

} // namespace

namespace ops {

Tensor sum(const Tensor &input, ArrayRef<int> axes, bool keepdim) {
  return reduce("sum", input, axes, keepdim, accumulatedType(input), &Summation);
}

Tensor sum(const Tensor &input) { return sum(input, allAxes(input)); }

Tensor mean(const Tensor &input, ArrayRef<int> axes, bool keepdim) {
  requireFloating(input, "mean");
  return reduce("mean", input, axes, keepdim, input.dtype(), &Averaging);
}

Tensor mean(const Tensor &input) { return mean(input, allAxes(input)); }

Tensor norm(const Tensor &input, double order, ArrayRef<int> axes, bool keepdim) {
  requireFloating(input, "norm");
  const Derivative &derivative = order == 2          ? EuclideanNorm
                                 : order == 1        ? ManhattanNorm
                                 : std::isinf(order) ? MaximumNorm
                                                     : GeneralNorm;
  return reduce("norm", input, axes, keepdim, realType(input.dtype()), &derivative);
}

Tensor norm(const Tensor &input) { return norm(input, 2, allAxes(input)); }

Tensor sumTo(const Tensor &input, ArrayRef<Size> shape) {
  if (shape.empty())
    return sum(input);
  int leading = input.rank() - static_cast<int>(shape.size());
  SmallVector<int> axes;
  for (int axis = 0; axis < input.rank(); ++axis)
    if (axis < leading || input.shape()[axis] != shape[axis - leading])
      axes.push_back(axis);
  Tensor summed = axes.empty() ? input : sum(input, axes, true);
  return leading > 0 ? view(summed, shape) : summed;
}

Tensor pairwiseDistance(const Tensor &a, const Tensor &b, double order, bool keepdim) {
  Tensor difference = a - b;
  return norm(difference + C, order, difference.axis(-1), keepdim);
}

} // namespace ops

void registerReductions(Registry &registry) {
  registry.describe("Reductions", "With `dim=None` they reduce every axis. `max`, `min`, `topk` "
                                  "and `sort` along an axis also allocate `i64` indices.");
  for (auto [index, reduction] : llvm::enumerate(Reductions))
    registry.function(TensorOp, reduction.signature, callReduction, static_cast<int>(index)).cast =
        reduction.callCast;
  for (StringRef name : {"max", "min"})
    registry.function(TensorOp, name.str() + "(input, dim=None, keepdim=False, *, other=None)",
                      extremum);
  registry
      .function(TensorOp, "norm(input, p='fro', dim=None, keepdim=False)",
                [](Arguments &a) -> Object {
                  if (a["p"].is<StringRef>() && a.string("p") != "fro")
                    a.reject("p", "only vector norms and the Frobenius norm are supported",
                             Diag::Unsupported);
                  return norm(a.input(), a.has("p") && !a["p"].is<StringRef>() ? a.real("p") : 2,
                              a.axes("dim", a.input()), a.flag("keepdim"));
                })
      .cast = Cast::FloatOnCuda;
  registry.function(TensorOp, "topk(input, k, dim=-1, largest=True, sorted=True)", topK);
  registry.function(TensorOp, "sort(input, dim=-1, descending=False, *, stable=False)", sort);
  registry.function(TensorOp, "argsort(input, dim=-1, descending=False, *, stable=False)", sort, 1);
  registry.function(TensorOp, "cumsum(input, dim, *, dtype=None)", scan).cast =
      Cast::FloatResultOnCuda;
  registry.function(TensorOp, "cumprod(input, dim, *, dtype=None)", scan, 1).cast =
      Cast::FloatResultOnCuda;
  registry.function(TensorOp, "histc(input, bins=100, min=0, max=0)", [](Arguments &a) -> Object {
    return Kernel({"histc", OpClass::Reduction}, a.input())
        .make({a.input().dtype(), {a.positive("bins")}});
  });

  registry.describe("Reductions", "Lengths and distances, composed of the operators above.");
  registry.function(
      Functional, "normalize(input, p=2.0, dim=1, eps=1e-12)", [](Arguments &a) -> Object {
        const Tensor &input = a.input();
        Tensor length = clampMin(norm(input, a.real("p"), a.axes("dim", input), true));
        return input / expand(length, input.shape());
      });
  registry
      .function(Functional | Torch, "cosine_similarity(x1, x2, dim=1, eps=1e-08)", cosineSimilarity)
      .cast = Cast::FloatOnCuda;
  registry.function(
      Functional | Torch, "pairwise_distance(x1, x2, p=2.0, eps=1e-06, keepdim=False)",
      [](Arguments &a) -> Object {
        return pairwiseDistance(a.tensor("x1"), a.tensor("x2"), a.real("p"), a.flag("keepdim"));
      });
  registry.layer("CosineSimilarity(dim=1, eps=1e-08)",
                 {.function = "cosine_similarity", .inputs = "(x1, x2)"});
  registry.layer("PairwiseDistance(p=2.0, eps=1e-06, keepdim=False)",
                 {.function = "pairwise_distance", .inputs = "(x1, x2)"});
}

} // namespace willfit
