// Second derivatives of activations, softmax and elementwise losses.
#include "Ops/Second/Second.h"

namespace willfit::second {

using namespace ops;

namespace {

/// `outer` is the gradient that arrives now, `inner` the one that the kernel was given, and `x`
/// the input or result that it read.
using Curvature = Tensor (*)(const Backward &b, const Tensor &outer, const Tensor &inner,
                             const Tensor &x);

Tensor sameSlope(const Backward &b, const Tensor &grad, const Tensor &x) {
  return b.again(grad).make(elementwiseType(grad.dtype(), grad.shape(), {&grad.type(), &x.type()}));
}

template <Curvature Formula> void curved(Backward &b) {
  size_t point = b.hasInput(1) ? 1 : 2;
  if (b.needs(0))
    b.set(0, sameSlope(b, b.grad(), b.input(point)));
  if (b.needs(point))
    b.set(point, Formula(b, b.grad(), b.input(0), b.input(point)));
}

Tensor noCurvature(const Backward &, const Tensor &outer, const Tensor &, const Tensor &) {
  return zerosLike(outer);
}

Tensor tanhCurvature(const Backward &, const Tensor &outer, const Tensor &inner, const Tensor &y) {
  return outer * (y * C * inner);
}

Tensor sigmoidCurvature(const Backward &, const Tensor &outer, const Tensor &inner,
                        const Tensor &y) {
  Tensor doubled = y * C;
  Tensor slope = doubled + C;
  return outer * inner * slope;
}

Tensor logSigmoidCurvature(const Backward &, const Tensor &outer, const Tensor &inner,
                           const Tensor &x) {
  Tensor both = outer * inner;
  Tensor y = unary("sigmoid", x);
  return both * (y + C) * y;
}

Tensor eluCurvature(const Backward &b, const Tensor &outer, const Tensor &inner, const Tensor &x) {
  Tensor isNegative = compare("lt", x);
  Tensor mask = to(isNegative, outer.dtype());
  return b.hasInput(1) ? sameSlope(b, outer * inner * C, x) * mask : outer * inner * C * mask;
}

Tensor geluCurvature(const Backward &, const Tensor &outer, const Tensor &inner, const Tensor &x) {
  Tensor square = x * x;
  Tensor density = unary("exp", square * C) * C;
  Tensor curvature;
  {
    Tensor weighted = square * density;
    curvature = density * C - weighted;
  }
  return outer * inner * curvature;
}

/// The product rule for half of `x`, the slope of `tanh`, and the slope of the cubic inside that.
Tensor tanhGeluCurvature(const Backward &b, const Tensor &outer, const Tensor &inner,
                         const Tensor &x) {
  Tensor cubic = (x + pow(x, C) * C) * C;
  Tensor curve = unary("tanh", cubic);
  // It divides ones in place, which saves a copy of them.
  Tensor secant = unary("cosh", cubic);
  secant = b.isRecorded() ? zerosLike(secant) / secant : unary("reciprocal", secant);
  Tensor half = x * C;
  Tensor curveSlope = C - curve * curve;
  Tensor cubicSlope = (x * C * x + C) * C;
  Tensor first = curveSlope * C * cubicSlope;
  Tensor curveBend;
  {
    Tensor negated = -secant;
    Tensor product = negated * curve;
    curveBend = secant * C * product * cubicSlope;
  }
  Tensor middle = half * cubicSlope * curveBend;
  Tensor cubicBend = x * C * C;
  Tensor last = half * curveSlope * cubicBend;
  Tensor doubled = first * C;
  Tensor partial = doubled + middle;
  Tensor curvature = partial + last;
  return outer * inner * curvature;
}

Tensor softplusCurvature(const Backward &, const Tensor &outer, const Tensor &inner,
                         const Tensor &x) {
  Tensor both = outer * inner;
  Tensor scaled = x * C;
  Tensor isCurved = compare("lt", scaled);
  Tensor mask = to(isCurved, outer.dtype());
  return Kernel({"sigmoid_backward", OpClass::Pointwise, &Sigmoid},
                {both, Tensor(), unary("sigmoid", scaled)})
             .make(both.type()) *
         mask * C;
}

Tensor hardswishCurvature(const Backward &, const Tensor &outer, const Tensor &inner,
                          const Tensor &x) {
  Tensor both = outer * inner;
  Tensor scaled = both * C;
  return whereElseConstant(compare("logical_and", {compare("lt", x), compare("gt", x)}), scaled);
}

/// A loss's kernel reads its gradient, its input and its target.
Tensor sameLossSlope(const Backward &b) { return b.again(b.grad()).make(b.gradientType(1)); }

template <Tensor (*Formula)(const Backward &b), Tensor (*Slope)(const Backward &b) = sameLossSlope>
void ofLoss(Backward &b) {
  if (b.needs(0))
    b.set(0, Slope(b));
  if (b.needs(1))
    b.set(1, Formula(b));
  if (b.needs(2))
    b.set(2, -Formula(b));
}

Tensor squaredErrorCurvature(const Backward &b) { return b.grad() * b.input(0) * C; }

Tensor smoothErrorCurvature(const Backward &b) {
  Tensor both = b.grad() * b.input(0);
  Tensor distance = unary("abs", b.input(1) - b.input(2));
  return both * to(compare("lt", distance), both.dtype()) * C;
}

Tensor binaryEntropySlope(const Backward &b) {
  const Tensor &x = b.input(1);
  Tensor slope;
  {
    Tensor negated = C - x;
    Tensor complement = negated + C;
    Tensor shifted = x + C;
    Tensor divisor = shifted * complement;
    slope = (x - b.input(2)) / divisor;
  }
  return mulInPlace(slope, b.grad()) * C;
}

Tensor binaryEntropyCurvature(const Backward &b) {
  const Tensor &x = b.input(1);
  Tensor shifted = x + C;
  Tensor complement = C - x + C;
  Tensor curvature;
  {
    Tensor right = pow(complement, C);
    Tensor left = pow(shifted, C);
    Tensor divisor = left * right;
    Tensor doubled = x * C;
    Tensor cross = doubled * b.input(2);
    curvature = (x * x - cross + b.input(2)) / divisor;
  }
  mulInPlace(curvature, b.grad() * b.input(0));
  return curvature * C;
}

void ofSoftmax(Backward &b) {
  int axis = b.attribute(1);
  const Tensor &inner = b.input(0);
  const Tensor &y = b.input(2);
  Tensor outer = to(b.grad(), y.dtype());
  if (b.attribute(0) == 0) {
    if (b.needs(0))
      b.set(0, outer - sum(outer * unary("exp", y), axis, true));
    if (b.needs(2)) {
      Tensor probability = unary("exp", y);
      b.set(2, -sum(inner, axis, true) * probability * outer);
    }
    return;
  }
  if (b.needs(0))
    b.set(0, b.again(outer).make(b.gradientType(0)));
  if (!b.needs(2))
    return;
  Tensor weightedOuter = y * outer;
  Tensor outerTotal = sum(weightedOuter, axis, true);
  Tensor last = inner * outerTotal;
  Tensor weightedInner = y * inner;
  Tensor innerTotal = sum(weightedInner, axis, true);
  Tensor middle = innerTotal * outer;
  b.set(2, inner * outer - middle - last);
}

/// The kernel gives a gradient for the input, and one for each element's slope.
void ofPrelu(Backward &b) {
  const Tensor &ofInput = b.grads[0];
  const Tensor &ofSlope = b.grads[1];
  const Tensor &x = b.input(1);
  auto whereNegative = [&](const Tensor &a, const Tensor &other) {
    Tensor product = a * other;
    return whereElseConstant(compare("ge", x), product);
  };
  if (b.needs(0) && ofInput) {
    Tensor fromSlope = ofSlope ? ofSlope * x : Tensor();
    Tensor fromInput = ofInput * b.input(2);
    Tensor negative = ofSlope ? fromInput + fromSlope : fromInput;
    b.set(0, where(compare("ge", x), ofInput, negative));
  } else if (b.needs(0)) {
    b.set(0, whereNegative(ofSlope, x));
  }
  if (b.needs(1))
    b.set(1, ofSlope ? whereNegative(b.input(0), ofSlope) : zerosLike(x));
  if (b.needs(2))
    b.set(2, ofInput ? whereNegative(b.input(0), ofInput) : zerosLike(x));
}

} // namespace

const Derivative Piecewise{{~1U}, curved<noCurvature>};
const Derivative Tanh{saves::Inputs, curved<tanhCurvature>};
const Derivative Sigmoid{saves::Inputs, curved<sigmoidCurvature>};
const Derivative LogSigmoid{saves::Inputs, curved<logSigmoidCurvature>};
const Derivative Elu{saves::Inputs, curved<eluCurvature>};
const Derivative Gelu{saves::Inputs, curved<geluCurvature>};
const Derivative TanhGelu{saves::Inputs, curved<tanhGeluCurvature>};
const Derivative Softplus{saves::Inputs, curved<softplusCurvature>};
const Derivative Hardswish{saves::Inputs, curved<hardswishCurvature>};
const Derivative Prelu{saves::Inputs, ofPrelu};
const Derivative Softmax{saves::Inputs, ofSoftmax};
const Derivative SquaredError{saves::Inputs, ofLoss<squaredErrorCurvature>};
const Derivative SmoothError{saves::Inputs, ofLoss<smoothErrorCurvature>};
const Derivative BinaryEntropy{saves::Inputs, ofLoss<binaryEntropyCurvature, binaryEntropySlope>};

void siluGradient(Backward &b) {
  if (!b.isRecorded())
    return rules::elementwise(b);
  Tensor gate = unary("sigmoid", b.input());
  Tensor complement = C - gate;
  Tensor product = b.input() * complement;
  Tensor slope = product + C;
  b.set(0, b.grad() * gate * slope);
}

void mishGradient(Backward &b) {
  if (!b.isRecorded())
    return rules::elementwise(b);
  Tensor gate = unary("sigmoid", b.input());
  Tensor softplus = unary("log1p", unary("exp", b.input()));
  Tensor curve = unary("tanh", softplus);
  Tensor square = curve * curve;
  Tensor complement = C - square;
  b.set(0, b.grad() * (curve + b.input() * gate * complement));
}

} // namespace willfit::second
