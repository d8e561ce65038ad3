#include "Ops/Second/Second.h"
#include "Runtime/Compile/Aot/Decompositions.h"

namespace willfit::aot {
namespace activations {

static Term expOf(Term x) { return pointwise("exp", x); }
static Term clamped(Term x, double low, double high) {
  return pointwise("clamp_max", pointwise("clamp_min", x, low), high);
}
static Term softplusOf(Term x) {
  Term smooth = pointwise("log1p", expOf(x));
  return choose(comparison("gt", x, 20), x, smooth);
}

/// Both functions compute in f32 for halves, and read the input.
template <Term (*Forward)(Term x), Term (*Backward)(Term grad, Term x)>
static void inFloat(Site &s) {
  Term x = s[0];
  s.give(Forward(widened(x)));
  s.gradient = [=](Term grad) {
    Term wide = widened(grad);
    return Terms{Backward(wide, widened(x))};
  };
}

static Term erfCurve(Term x) { return pointwise("erf", x * M_SQRT1_2) + 1; }
static Term gelu(Term x) {
  Term half = x * 0.5;
  return half * erfCurve(x);
}
static Term geluGradient(Term grad, Term x) {
  Term cumulative = erfCurve(x) * 0.5;
  return grad * (cumulative + x * (expOf(x * x * -0.5) * 0.399));
}

static Term tanhCurve(Term x) { return pointwise("tanh", (x + x * x * x * 0.0447) * 0.798); }
static Term tanhGelu(Term x) {
  Term curve = tanhCurve(x);
  return x * 0.5 * (curve + 1);
}
static Term tanhGeluGradient(Term grad, Term x) {
  Term curve = tanhCurve(x);
  Term left = (curve + 1) * 0.5;
  Term outer = 1 - curve * curve;
  Term inner = (x * x * 0.134 + 1) * 0.798;
  return grad * (left + x * 0.5 * outer * inner);
}

static Term silu(Term x) { return x * pointwise("sigmoid", x); }
static Term siluGradient(Term grad, Term x) {
  Term sigmoid = pointwise("reciprocal", expOf(-x) + 1) * 1;
  Term scaled = grad * sigmoid;
  return scaled * (x * (1 - sigmoid) + 1);
}

static Term mish(Term x) { return x * pointwise("tanh", softplusOf(x)); }
static Term mishGradient(Term grad, Term x) {
  Term curve = pointwise("tanh", softplusOf(x));
  Term gated = silu(x);
  return grad * (curve + gated * (1 - curve * curve));
}

static Term leaky(Term x) {
  Term isPositive = comparison("gt", x);
  return choose(isPositive, x, x * 0.01);
}
static Term leakyGradient(Term grad, Term x) {
  Term isPositive = comparison("gt", x);
  return choose(isPositive, grad, grad * 0.01);
}

static Term elu(Term x) {
  Term isPositive = comparison("gt", x);
  Term scaled = x * 1;
  return choose(isPositive, scaled, pointwise("expm1", scaled) * 1);
}
static Term eluGradient(Term grad, Term x) {
  Term isNegative = comparison("le", x);
  Term scaled = grad * 1;
  Term factor = scaled * 1;
  // The integer 1, which is not merged with the forward pass's 1.0.
  return choose(isNegative, factor * expOf(x * -1), scaled);
}

static Term hardswish(Term x) { return x * clamped(x + 3, 0, 6) / 6; }
static Term hardswishGradient(Term grad, Term x) {
  Term isBelow = comparison("le", x, -3);
  Term isInside = comparison("lt", x, 3);
  return zeroWhere(isBelow, choose(isInside, grad * (x / 3 + 0.5), grad));
}

static Term hardsigmoid(Term x) { return clamped(x + 3, 0, 6) / 6; }
static Term hardsigmoidGradient(Term grad, Term x) {
  Term isInside = pointwise("bitwise_and", {comparison("gt", x, -3), comparison("lt", x, 3)});
  return keepWhere(isInside, grad * (1.0 / 6));
}

static Term softplusGradient(Term grad, Term x) {
  Term scaled = x * 1;
  Term power = expOf(scaled);
  Term isLinear = comparison("gt", scaled, 20);
  Term top = grad * power;
  return choose(isLinear, grad, top / (power + 1));
}

static Term logSigmoid(Term x) {
  Term least = pointwise("minimum", {x.joint->full(x.dtype()), x});
  return least - pointwise("log1p", expOf(-pointwise("abs", x)));
}
static Term logSigmoidGradient(Term grad, Term x) {
  Term isNegative = comparison("lt", x);
  Term step = keepWhere(isNegative, x.joint->full(DType::I64, {}, 1));
  Term sign =
      choose(isNegative, x.joint->full(DType::I64, {}, 1), x.joint->full(DType::I64, {}, -1));
  Term power = expOf(-pointwise("abs", x));
  return grad * (step - sign * (power / (power + 1)));
}

static void rectify(Site &s) {
  Term result = s.give(pointwise("relu", s[0]));
  s.gradient = [=](Term grad) { return Terms{zeroWhere(comparison("le", result), grad)}; };
}

static void hardtanh(Site &s) {
  Term x = s[0];
  s.give(clamped(widened(x), 0, 6));
  s.gradient = [=](Term grad) {
    return Terms{
        zeroWhere(pointwise("bitwise_or", {comparison("le", x), comparison("ge", x, 6)}), grad)};
  };
}

/// `threshold` and the shrinks.
static void cutOut(Site &s) {
  Term isCut = comparison("le", s.name() == "threshold" ? s[0] : pointwise("abs", s[0]), 0.5);
  s.give(zeroWhere(isCut, s[0]));
  s.gradient = [=](Term grad) { return Terms{zeroWhere(isCut, grad)}; };
}

static void squash(Site &s) {
  Term result = s.give(pointwise(s.name(), s[0], 0, s.type().dtype));
  s.gradient = [=, isTanh = s.name() == "tanh"](Term grad) {
    Term wide = widened(grad);
    Term y = widened(result);
    return Terms{wide * (isTanh ? 1 - y * y : y * (1 - y))};
  };
}

static void learnedSlope(Site &s) {
  Term x = s[0];
  Term slope = s[1];
  Term isPositive = comparison("gt", x);
  s.give(choose(isPositive, x, slope * x));
  s.gradient = [=](Term grad) {
    return Terms{choose(isPositive, grad, slope * grad), zeroWhere(isPositive, x * grad)};
  };
}

static void gate(Site &s) {
  Term x = s[0];
  const Shape &shape = s.type().shape;
  auto axis = static_cast<int>(llvm::mismatch(shape, x.shape()).first - shape.begin());
  if (axis == x.rank())
    return;
  Size half = shape[axis];
  s.give(Kind::Gather, "glu", x);
  s.gradient = [=](Term grad) {
    Term value = sliced(x, axis, half);
    Term opening = pointwise("sigmoid", sliced(x, axis, half));
    Term second = (1 - opening) * opening * value * grad;
    Joint &joint = *x.joint;
    return Terms{joint.add(Kind::Concat, "cat", joint.keep({grad.dtype(), x.shape()}),
                           {opening * grad, second}, {axis})};
  };
}

static void softmax(Site &s) {
  Shape axis = s[0].rank() > 0 ? Shape{s.attribute(1)} : Shape();
  Term x = widened(packed(s[0]));
  Term shifted = x - reduced("amax", x, axis, true);
  Term powers = expOf(shifted);
  Term total = summed(powers, axis, true);
  bool isLog = s.attribute(0) == 0;
  Term result = isLog ? shifted - pointwise("log", total) : powers / total;
  // Only attention's `_safe_softmax` has a byte of scratch for each score: it clears the rows that
  // are wholly masked.
  if (s.operation.scratch.identical(product(s[0].shape()))) {
    Term isOpen = pointwise("logical_not", comparison("eq", x, -HUGE_VAL));
    Term isClosed = pointwise("logical_not", reduced("any", isOpen, axis, true));
    result = choose(isClosed, s.joint.full(result.dtype(), result.shape()), result);
  }
  result = s.give(result);
  s.gradient = [=](Term grad) {
    grad = widened(grad);
    Term y = widened(result);
    if (isLog) {
      Term probabilities = expOf(y);
      return Terms{grad - probabilities * summed(grad, axis, true)};
    }
    Term weighted = grad * y;
    Term inner = summed(weighted, axis, true);
    return Terms{packed(pointwise("fma", {-y, inner, weighted}))};
  };
}

/// What is left of these is dropout in place, or of whole channels.
static void noise(Site &s) {
  Term drawn = s.joint.add(Kind::Extern, "bernoulli", &s.type(), {}, {}, s.joint.unique());
  s.give(drawn / 0.5);
}

} // namespace activations

void dropOut(Site &site) {
  Term isKept = comparison("gt", site.joint.random({DType::F32, site[0].shape()}), 0.5);
  site.give(isKept * site[0] * 2);
  site.results.resize(site.types.size(), isKept);
  site.gradient = [=](Term grad) { return Terms{grad * (converted(isKept, grad.dtype()) * 2)}; };
}

void addActivations(Decompositions &table) {
  namespace a = activations;
  table["gelu"] = [](Site &s) {
    const Derivative *derivative = s.operation.info.derivative;
    if (derivative && derivative->second == &second::TanhGelu)
      a::inFloat<a::tanhGelu, a::tanhGeluGradient>(s);
    else
      a::inFloat<a::gelu, a::geluGradient>(s);
  };
  table["bloom_gelu"] = a::inFloat<a::tanhGelu, a::tanhGeluGradient>;
  table["silu"] = a::inFloat<a::silu, a::siluGradient>;
  table["mish"] = a::inFloat<a::mish, a::mishGradient>;
  table["leaky_relu"] = a::inFloat<a::leaky, a::leakyGradient>;
  table["elu"] = table["selu"] = table["celu"] = a::inFloat<a::elu, a::eluGradient>;
  table["hardswish"] = a::inFloat<a::hardswish, a::hardswishGradient>;
  table["hardsigmoid"] = a::inFloat<a::hardsigmoid, a::hardsigmoidGradient>;
  table["softplus"] = a::inFloat<a::softplusOf, a::softplusGradient>;
  table["logsigmoid"] = a::inFloat<a::logSigmoid, a::logSigmoidGradient>;
  table["relu"] = a::rectify;
  table["relu6"] = table["hardtanh"] = a::hardtanh;
  table["threshold"] = table["hardshrink"] = table["softshrink"] = a::cutOut;
  table["sigmoid"] = table["tanh"] = a::squash;
  table["prelu"] = a::learnedSlope;
  table["glu"] = a::gate;
  table["softmax"] = table["log_softmax"] = a::softmax;
  table["dropout"] = dropOut;
  table["dropout_noise"] = a::noise;
}

} // namespace willfit::aot
