// Second derivatives of the norms. They take some ten temporaries of the input's size, and work out
// every gradient, needed or not.
#include "Ops/Second/Second.h"

#include <llvm/ADT/Sequence.h>

namespace willfit::second {

using namespace ops;

namespace {

/// What batch and layer norm share. `total` sums over the axes that a statistic covers.
struct Normalized {
  using Total = Tensor (*)(const Tensor &);

  Normalized(const Tensor &input, const Tensor &mean, const Tensor &inverseDeviation, Total total)
      : total(total), centred(input - mean), inverse(inverseDeviation),
        inverseSquare(pow(inverse, C)), inverseCube(pow(inverse, C)),
        scaled(centred * inverseCube) {}

  struct Moments {
    Tensor plain;
    Tensor centred;
  };
  Moments momentsOf(const Tensor &grad) const {
    Tensor weighted = total(grad * centred);
    return {total(grad), weighted};
  }

  /// The three terms of the input's gradient, with their sum in the first.
  std::array<Tensor, 3> curvature(const Tensor &inner, const Moments &ofInner,
                                  const Tensor &outer) const {
    Moments ofOuter{total(outer), {}};
    ofOuter.centred = total(outer * centred);
    Tensor common = mulInPlace(ofOuter.plain * ofInner.plain, C);
    addInPlace(common, total(inner * outer));
    addInPlace(common, mulInPlace(inverseSquare * ofInner.centred * ofOuter.centred, C));
    auto crossed = [&](const Moments &one, const Moments &other, const Tensor &grad) {
      Tensor deviation = other.plain * C - grad;
      return mulInPlace(one.centred * inverseCube, C) * deviation;
    };
    std::array<Tensor, 3> terms{mulInPlace(scaled * common, C), crossed(ofOuter, ofInner, inner),
                                crossed(ofInner, ofOuter, outer)};
    addInPlace(addInPlace(terms[0], terms[1]), terms[2]);
    return terms;
  }

  /// The input's first derivative.
  Tensor slope(const Tensor &grad, const Tensor &weight) const {
    Tensor scale = mulInPlace(weight * inverse, C);
    Tensor deviation = grad * C;
    {
      addInPlace(deviation, total(grad));
      Tensor weighted = grad * centred;
      Tensor moment = total(weighted);
      subtractInPlace(deviation, centred * inverseSquare * moment);
    }
    return scale * deviation;
  }

  /// Adds what the gradients of the weight and the bias give the kernel's own gradient.
  void addAffineTerms(Tensor &sum, const Tensor &ofWeight, const Tensor &ofBias) const {
    if (ofWeight) {
      Tensor term = ofWeight * centred * inverse;
      addTerm(sum, term);
    }
    if (ofBias)
      addTerm(sum, ofBias);
  }

  static void addTerm(Tensor &sum, const Tensor &term) { sum = sum ? addInPlace(sum, term) : term; }

  Total total;
  Tensor centred;
  Tensor inverse;
  Tensor inverseSquare;
  Tensor inverseCube;
  Tensor scaled;
};

Tensor scalarOne(const Tensor &like) { return fresh(like.builder(), "ones", {like.dtype(), {}}); }

/// It sums one axis at a time.
Tensor channelTotal(const Tensor &input) {
  Tensor total = sum(input, 0, true);
  for (int axis = input.rank() - 1; axis > 1; --axis)
    total = sum(total, axis, true);
  return total;
}

Tensor rowTotal(const Tensor &input) { return sum(input, 1, true); }

void ofBatchNorm(Backward &b) {
  enum Operand : uint8_t { Inner, Input, Weight, Mean = 4, Variance, OwnMean = 7, OwnInverse };
  const Tensor &inner = b.input(Inner);
  const Tensor &input = b.input(Input);
  Shape perChannel(input.rank(), 1);
  perChannel[1] = input.size(1);
  auto spread = [&](const Tensor &each) {
    return each ? expand(reshape(each, perChannel), input.shape()) : Tensor();
  };
  bool isTraining = !b.input(OwnMean).numel().identical(0);
  Tensor outer = b.gradOfGradient(0);
  Tensor ofWeight = spread(b.gradOfGradient(1));
  Tensor weight = b.hasInput(Weight) ? spread(b.input(Weight)) : scalarOne(input);
  Tensor mean = isTraining ? to(b.input(OwnMean), input.dtype()) : b.input(Mean);
  Tensor inverse =
      isTraining ? to(b.input(OwnInverse), input.dtype()) : pow(b.input(Variance) + C, C);
  const Normalized norm(input, view(mean, perChannel), view(inverse, perChannel), channelTotal);
  Normalized::Moments ofInner = norm.momentsOf(inner);

  Tensor forInput;
  if (outer && isTraining)
    forInput = weight * norm.curvature(inner, ofInner, outer)[0];
  Tensor throughWeight;
  if (ofWeight && isTraining) {
    Tensor direct = inner * norm.inverse;
    Tensor shift = mulInPlace(norm.inverse * ofInner.plain, C);
    Tensor stretch = mulInPlace(norm.scaled * channelTotal(inner * norm.centred), C);
    throughWeight = ofWeight * addInPlace(addInPlace(direct, shift), stretch);
  } else if (ofWeight) {
    throughWeight = ofWeight * norm.inverse * inner;
  }
  if (throughWeight)
    Normalized::addTerm(forInput, throughWeight);
  b.set(Input, forInput);

  if (outer && b.hasInput(Weight)) {
    Tensor factor = isTraining ? norm.slope(inner, scalarOne(norm.inverse)) : outer * inner;
    Tensor terms = isTraining ? outer * std::exchange(factor, {}) : factor * norm.inverse;
    b.set(Weight, view(channelTotal(terms), input.size(1)));
  }

  Tensor forInner;
  if (outer)
    forInner = isTraining ? norm.slope(outer, weight) : outer * norm.inverse * weight;
  norm.addAffineTerms(forInner, ofWeight, spread(b.gradOfGradient(2)));
  b.set(Inner, forInner);
}

void ofLayerNorm(Backward &b) {
  enum Operand : uint8_t { Inner, Input, Weight, Mean = 5, Inverse };
  const Shape &shape = b.inputType(Input).shape;
  Size rows = b.input(Mean).numel();
  Size columns = product(ArrayRef(shape).drop_front(b.input(Mean).rank()));
  auto matrix = [](const Tensor &each, Size height, Size width) {
    return each ? reshape(each, {height, width}) : Tensor();
  };
  Tensor input = matrix(b.input(Input), rows, columns);
  Tensor inner = matrix(b.input(Inner), rows, columns);
  Tensor weight = b.hasInput(Weight) ? matrix(b.input(Weight), 1, columns) : scalarOne(input);
  Tensor ofWeight = matrix(b.gradOfGradient(1), 1, columns);
  Tensor outer = matrix(b.gradOfGradient(0), rows, columns);
  Tensor mean = to(matrix(b.input(Mean), rows, 1), input.dtype());
  const Normalized norm(input, mean, to(matrix(b.input(Inverse), rows, 1), input.dtype()),
                        rowTotal);

  Tensor forInput;
  if (outer) {
    Tensor weighted = inner * weight;
    forInput = norm.curvature(weighted, norm.momentsOf(weighted), outer)[0];
  }
  if (ofWeight) {
    Tensor direct = inner * ofWeight * norm.inverse;
    Tensor shift = mulInPlace(norm.inverse * rowTotal(inner * ofWeight), C);
    Tensor stretch = mulInPlace(norm.scaled * rowTotal(inner * ofWeight * norm.centred), C);
    Normalized::addTerm(forInput, addInPlace(addInPlace(direct, shift), stretch));
  }
  if (forInput)
    b.set(Input, reshape(forInput, shape));

  if (outer && b.hasInput(Weight)) {
    Tensor terms = norm.slope(outer, scalarOne(input));
    b.set(Weight, reshape(sum(inner * terms, 0), b.inputType(Weight).shape));
  }

  Tensor forInner = outer ? norm.slope(outer, weight) : Tensor();
  norm.addAffineTerms(forInner, ofWeight, matrix(b.gradOfGradient(2), 1, columns));
  b.set(Inner, reshape(expand(forInner, {rows, columns}), shape));
}

/// What the gradients of a mean and a variance give their input.
Tensor throughStatistics(const Tensor &input, const Tensor &ofMean, const Tensor &ofVariance) {
  Tensor gradient;
  {
    Tensor centre = mean(input, {2, 3}, true);
    Tensor centred = input - centre;
    gradient = ofVariance * C * centred;
  }
  Tensor share = expand(ofMean, input.shape()) * C;
  return gradient + share;
}

} // namespace

const Derivative BatchNorm{saves::Inputs, ofBatchNorm};
const Derivative LayerNorm{saves::Inputs, ofLayerNorm};

bool isWrittenOut(const Backward &b) {
  return b.isRecorded() ||
         llvm::any_of(llvm::drop_begin(b.grads), [](const Tensor &grad) { return bool(grad); });
}

void groupNormGradient(Backward &b) {
  const Shape &shape = b.inputType().shape;
  Size groups = b.result(1).size(1);
  Shape grouped{shape[0], groups, floorDiv(shape[1], groups),
                product(ArrayRef(shape).drop_front(2))};
  auto perGroup = [&](const Tensor &each) { return reshape(each, {shape[0], groups, 1, 1}); };
  Tensor input = reshape(b.input(), grouped);
  Tensor mean = perGroup(b.result(1));
  Tensor inverse = perGroup(b.result(2));
  Tensor grad = b.grad() ? reshape(b.grad(), grouped) : Tensor();
  Tensor moment = grad ? sum(grad * input, 3, true) : Tensor();
  Tensor total = grad ? sum(grad, 3, true) : Tensor();
  if (b.needs(0)) {
    Tensor weight = b.hasInput(1) ? reshape(b.input(1), {1, groups, grouped[2], 1}) : Tensor();
    auto weighted = [&](const Tensor &each) { return weight ? each * weight : each; };
    Tensor variance = clampMin(unary("reciprocal", inverse * inverse, true) + C);
    Tensor cube = inverse * inverse * inverse;
    Tensor ofVariance;
    if (b.grads[2]) {
      Tensor ofInverse = perGroup(b.grads[2]);
      ofVariance = cube * C * ofInverse;
    }
    Tensor gradient;
    if (grad) {
      Tensor scale = weighted(inverse);
      Tensor stretch = sum(weighted(moment), 2, true);
      Tensor shift = sum(weighted(total), 2, true);
      stretch = (shift * mean - stretch) * cube * C;
      shift = shift * inverse * C;
      shift = -stretch * mean - shift;
      Tensor stretched = stretch * input;
      gradient = scale * grad + stretched + shift;
    }
    if (b.grads[1] && ofVariance)
      Normalized::addTerm(gradient, throughStatistics(input, perGroup(b.grads[1]), ofVariance));
    if (gradient)
      b.set(0, reshape(gradient, shape));
  }
  if (b.needs(1) && grad)
    b.set(1, reshape(sum((moment - total * mean) * inverse, 0), b.inputType(1).shape));
  if (b.needs(2) && grad)
    b.set(2, reshape(sum(total, 0), b.inputType(2).shape));
}

void rmsNormGradient(Backward &b) {
  const Tensor &input = b.input();
  auto axes = llvm::to_vector(llvm::seq(b.result(1).rank(), input.rank()));
  Shape perRow = b.result(1).shape();
  perRow.resize(input.rank(), 1);
  Tensor inverse = view(b.result(1), perRow);
  Tensor cube = pow(inverse, C);
  Tensor weighted = b.grad() && b.hasInput(1) ? b.grad() * b.input(1) : b.grad();
  if (b.needs(0)) {
    Tensor direct;
    if (weighted) {
      Tensor moment = sum(input * weighted, axes, true);
      Tensor cubed = input * cube;
      Tensor averaged = cubed * C;
      Tensor stretch = averaged * moment;
      direct = inverse * weighted - stretch;
    }
    Tensor ofInverse = b.grads[1] ? reshape(b.grads[1], perRow) : Tensor();
    Tensor indirect = ofInverse ? -(input * cube * C) * ofInverse : Tensor();
    b.set(0, direct && indirect ? direct + indirect : direct ? direct : indirect);
  }
  if (b.needs(1) && b.grad()) {
    Tensor normalized = input * inverse;
    b.set(1, sumTo(b.grad() * normalized, b.inputType(1).shape));
  }
}

} // namespace willfit::second
