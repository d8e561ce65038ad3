// The distance between each pair of rows.
#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

namespace {

/// Beyond this many rows, PyTorch finds Euclidean distances by a matrix product.
constexpr int64_t MostRowsCompared = 25;

int64_t distancesCost(const OperationTypes &types) {
  return saturatedProduct(types.result(), types.operand(0).back());
}

/// Both gradients are made, in one expression whose temporaries last to its end.
void euclideanBackward(Backward &b) {
  Tensor ratio = b.grad() / b.result();
  maskedFill(ratio, compare("eq", b.result()), true);
  SmallVector<Tensor> temporaries;
  for (int index : {0, 1}) {
    Tensor weights = index == 0 ? ratio : transpose(ratio);
    Tensor pulled = matmul(weights, b.input(1 - index));
    Tensor totals = sum(weights, weights.rank() - 1, true);
    Tensor scaled = b.input(index) * totals;
    b.set(index, scaled - pulled);
    temporaries.append({pulled, totals, scaled});
  }
}

/// CUDA's kernel writes a term for each pair and feature, and then sums them.
Size pairTermBytes(const Backward &b) {
  return b.builder.kernels.isCuda() ? b.resultType().bytes() * b.inputType().shape.back() : 0;
}

void rowDistancesBackward(Backward &b) {
  for (int index : {0, 1}) {
    if (!b.needs(index))
      continue;
    Tensor distances = index == 0 ? b.result() : contiguous(transpose(b.result()));
    Tensor grad = contiguous(index == 0 ? b.grad() : transpose(b.grad()));
    Shape shape = grad.shape();
    shape.back() = b.input().size(-1);
    b.set(index, Kernel({"cdist_backward"}, {grad, b.input(0), b.input(1), distances})
                     .scratch(pairTermBytes(b))
                     .make({grad.dtype(), shape}));
  }
}

constexpr Derivative Euclidean{saves::Inputs | saves::result(0), euclideanBackward};
constexpr Derivative RowDistances{saves::Inputs | saves::result(0), rowDistancesBackward};
constexpr Derivative DistancesWithin{
    saves::Inputs | saves::result(0), [](Backward &b) {
      b.set(0, b.kernel().scratch(2 * pairTermBytes(b)).make(b.gradientType(0)));
    }};

void requireNormOrder(const Arguments &a) {
  if (a.real("p") < 0)
    a.reject("p", "`p` cannot be negative");
}

/// Each side is joined to its squared lengths and to ones, so that one product gives the squares.
Tensor euclideanDistances(const Tensor &a, const Tensor &b, const TensorType &type) {
  Size joined = a.size(0) * (a.size(1) + b.size(1)) * (a.size(2) + 4) + a.numel();
  return Kernel({.name = "cdist", .derivative = &Euclidean, .cost = distancesCost}, {a, b})
      .calls(a.kernels().productLibrary(false))
      .scratch(TensorType(a.dtype(), joined).bytes())
      .make(type);
}

Object distancesBetween(Arguments &a) {
  const Tensor &first = a.tensor("x1");
  const Tensor &second = a.tensor("x2");
  for (const Tensor &side : {first, second}) {
    requireRank(side, 2, INT_MAX, "`cdist`");
    requireDType(side, {DType::F32, DType::F64}, "an operand of `cdist`");
  }
  requireSameDType(first, second, "cdist");
  requireSameSize(first, -1, second, -1, "cdist");
  requireNormOrder(a);
  Shape batch = broadcastShapes(*a.builder, ArrayRef(first.shape()).drop_back(2),
                                ArrayRef(second.shape()).drop_back(2));
  auto inBatch = [&](Size rows, Size columns) {
    Shape shape = batch;
    shape.append({rows, columns});
    return shape;
  };
  Shape shape = inBatch(first.size(-2), second.size(-2));
  StringRef mode = a.string("compute_mode");
  if (a.real("p") != 2 || mode.starts_with("donot") ||
      (mode.ends_with("necessary") && first.size(-2) <= MostRowsCompared &&
       second.size(-2) <= MostRowsCompared))
    return Kernel({.name = "cdist", .derivative = &RowDistances, .cost = distancesCost},
                  {first, second})
        .make({first.dtype(), shape});
  auto stacked = [&](const Tensor &side) {
    return view(contiguous(expand(side, inBatch(side.size(-2), side.size(-1)))),
                {product(batch), side.size(-2), side.size(-1)});
  };
  Tensor left = stacked(first);
  Tensor right = stacked(second);
  return view(
      euclideanDistances(left, right, {left.dtype(), {left.size(0), left.size(1), right.size(1)}}),
      shape);
}

Object distancesWithin(Arguments &a) {
  requireRank(a.input(), 2, 2, "`pdist`");
  requireDType(a.input(), {DType::F32, DType::F64}, "the input of `pdist`");
  requireNormOrder(a);
  Size rows = a.input().size(0);
  return Kernel({.name = "pdist", .derivative = &DistancesWithin, .cost = distancesCost},
                contiguous(a.input()))
      .make({a.input().dtype(), floorDiv(rows * (rows - 1), 2)});
}

} // namespace

void registerDistances(Registry &registry) {
  registry.describe("Reductions",
                    "Distances between rows. With `p=2` and more than 25 rows, `cdist` is a matrix "
                    "product. Otherwise CUDA's backward kernel has scratch for each pair and "
                    "feature.");
  registry
      .function(Torch,
                "cdist(x1, x2, p=2.0, compute_mode='use_mm_for_euclid_dist_if_necessary'|"
                "'use_mm_for_euclid_dist'|'donot_use_mm_for_euclid_dist')",
                distancesBetween)
      .cast = Cast::Float;
  registry.function(Torch | Functional, "pdist(input, p=2.0)", distancesWithin).cast =
      Cast::FloatOnCuda;
}

} // namespace willfit
