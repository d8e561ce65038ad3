// Reductions into places that indices or lengths choose, as graph networks use.
//
// `scatter_reduce` has an index for each element and `index_reduce` one for each slice. Their
// derivatives are long formulas, alike but for that, whose temporaries are most of the cost.
#include "Ops/Operators.h"
#include "Ops/Tensors/Indexing.h"

namespace willfit {

using namespace ops;

namespace {

enum class Pooled : uint8_t { Sum, Mean, Product, Extreme };

/// The operands are the target, the source and the index.
struct PooledBackward {
  Backward &b;
  const Tensor &grad = b.grad();
  const Tensor &target = b.input(0);
  const Tensor &source = b.input(1);
  const Tensor &index = b.input(2);
  bool isBySlice = b.attribute(2) != 0;

  /// For each element of the source, the value at its place.
  Tensor atPlaces(const Tensor &values) const {
    return Kernel({"gather"}, {values, index})
        .make({values.dtype(), isBySlice ? source.shape() : index.shape()});
  }
  Tensor pooledInto(const Tensor &start, const Tensor &values) const {
    return Kernel({"scatter"}, {start, values, index}).make({start.dtype(), start.shape()});
  }
  Tensor matches(const Tensor &x, const Tensor &y) const {
    return to(compare("eq", {x, y}), x.dtype());
  }

  void ofSum() const {
    b.set(0, grad);
    b.set(1, atPlaces(grad));
  }
  void ofMean() const {
    Tensor counts = pooledInto(zerosLike(grad), zerosLike(source));
    maskedFill(counts, compare("eq", counts), true);
    b.set(0, grad / counts);
    Tensor divisors = atPlaces(counts);
    b.set(1, atPlaces(grad) / divisors);
  }
  /// Ties share the gradient.
  void ofExtreme() const {
    Tensor extremes = atPlaces(b.result());
    Tensor targetWins = matches(target, b.result());
    Tensor sourceWins = matches(source, extremes);
    Tensor ties = pooledInto(targetWins, sourceWins);
    Tensor shares = grad / ties;
    b.set(0, (isBySlice ? targetWins : compare("eq", {target, b.result()})) * shares);
    Tensor gathered = atPlaces(shares);
    b.set(1, (isBySlice ? sourceWins : compare("eq", {source, extremes})) * gathered);
  }
  /// A factor of zero cannot be divided out, so the product is made again without it.
  void ofProduct() const {
    Tensor nonzeroTarget = maskedFill(target, compare("eq", target));
    Tensor whole = pooledInto(nonzeroTarget, source);
    b.set(0, grad * whole / nonzeroTarget);
    Tensor isZero = compare("eq", source);
    Tensor zeroCounts = countAtPlaces(isZero);
    Tensor isOnlyZero = compare("bitwise_and", {isZero, compare("eq", zeroCounts)});
    Tensor nonzeroSource = maskedFill(source, isOnlyZero);
    Tensor others = pooledInto(target, nonzeroSource);
    Tensor divisors = maskedFill(source, isZero);
    Tensor scaled = grad * b.result();
    Tensor gathered = atPlaces(scaled);
    Tensor quotients = gathered / divisors;
    Tensor scaledOthers = grad * others;
    b.set(1, where(isOnlyZero, atPlaces(scaledOthers), quotients));
  }
  Tensor countAtPlaces(const Tensor &mask) const {
    Tensor start = zerosLike(target);
    Tensor ones = to(mask, target.dtype());
    return atPlaces(pooledInto(start, ones));
  }
};

/// Both gradients are made, whichever is needed.
void pooledBackward(Backward &b) {
  PooledBackward formula{b};
  switch (static_cast<Pooled>(b.attribute(0))) {
  case Pooled::Sum:
    formula.ofSum();
    break;
  case Pooled::Mean:
    formula.ofMean();
    break;
  case Pooled::Product:
    formula.ofProduct();
    break;
  case Pooled::Extreme:
    formula.ofExtreme();
    break;
  }
  if (bool includesTarget = b.attribute(1) != 0; !includesTarget)
    b.set(0, formula.pooledInto(b.gradients[0], {}));
}

constexpr Derivative PooledByIndex{saves::Inputs | saves::result(0), pooledBackward};
constexpr Derivative PooledBySegment{saves::Inputs | saves::result(0), rules::contiguous};

/// `scatter_reduce` or, as the variant, `index_reduce`.
Object reduceByIndex(Arguments &a) {
  StringRef name = a.signature->name;
  const Tensor &input = a.input();
  const Tensor &index = a.tensor("index");
  const Tensor &source = a.tensor(a.variant ? "source" : "src");
  if (a.variant) {
    requireShape(source, shapeAtIndices(a), "`source`");
  } else {
    requireIndexFits(input, a.axis("dim", input), index, name);
    requireIndexFits(source, -1, index, name);
  }
  requireSameDType(input, source, name);
  StringRef reduce = a.string("reduce");
  if (!llvm::is_contained({"sum", "prod", "mean", "amax", "amin"}, reduce) ||
      (a.variant && reduce == "sum"))
    a.reject("reduce", fmt::format(R"(`reduce` must be {}"prod", "mean", "amax" or "amin")",
                                   a.variant ? "" : "\"sum\", "));
  Pooled how = reduce == "sum"    ? Pooled::Sum
               : reduce == "mean" ? Pooled::Mean
               : reduce == "prod" ? Pooled::Product
                                  : Pooled::Extreme;
  Kernel kernel({name, OpClass::Opaque, &PooledByIndex}, {input, source, index});
  kernel.attributes({static_cast<int64_t>(how), a.flag("include_self"), a.variant});
  // A mean counts by adding up ones.
  if (how == Pooled::Mean)
    kernel.scratch(source.type().bytes() + input.type().bytes());
  return a.isInPlace ? kernel.overwrite() : kernel.make({input.dtype(), input.shape()});
}

Object reduceSegments(Arguments &a) {
  const Tensor &data = a.input();
  requireRank(data, 1, INT_MAX, "`segment_reduce`");
  requireFloating(data, "segment_reduce");
  if (!llvm::is_contained({"sum", "prod", "mean", "max", "min"}, a.string("reduce")))
    a.reject("reduce", R"(`reduce` must be "sum", "prod", "mean", "max" or "min")");
  if (!a.has("lengths") && !a.has("offsets"))
    fail(Diag::MissingArgument, "`segment_reduce` needs `lengths` or `offsets`");
  StringRef name = a.has("offsets") ? "offsets" : "lengths";
  const Tensor &bounds = a.tensor(name);
  int axis = a.axis("axis", data);
  requireDType(bounds, {DType::I64, DType::I32}, fmt::format("`{}`", name));
  requireRank(bounds, axis + 1, axis + 1, fmt::format("`{}`", name));
  for (int outer = 0; outer < axis; ++outer)
    requireSameSize(data, outer, bounds, outer, "segment_reduce");
  Shape shape = data.shape();
  shape[axis] = bounds.size(-1) - (a.has("offsets") ? 1 : 0);
  return Kernel({"segment_reduce", OpClass::Opaque, &PooledBySegment}, {data, bounds})
      .scratch(data.type().isContiguous() ? 0 : data.type().bytes())
      .make({data.dtype(), shape});
}

} // namespace

void registerSegments(Registry &registry) {
  registry.describe(
      "Indexing", "Reductions into chosen places. Unlike `scatter_add` and `index_add`, they keep "
                  "their operands and their result for the backward pass. `reduce` is a string.");
  registry.function(TensorOp | InPlace,
                    "scatter_reduce(input, dim, index, src, reduce, *, include_self=True)",
                    reduceByIndex);
  registry.function(TensorOp | InPlace,
                    "index_reduce(input, dim, index, source, reduce, *, include_self=True)",
                    reduceByIndex, 1);
  registry.function(Torch,
                    "segment_reduce(data, reduce, *, lengths=None, offsets=None, axis=0, "
                    "unsafe=False, initial=None)",
                    reduceSegments);
}

} // namespace willfit
