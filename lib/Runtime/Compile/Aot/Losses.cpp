#include "Runtime/Compile/Aot/Decompositions.h"

namespace willfit::aot {
namespace losses {

constexpr double Ignored = -100;

static void giveMean(Site &s, Term each) {
  s.give(s.type().rank() == 0 && each.rank() > 0 ? reduced("mean", each, axisRange(0, each.rank()))
                                                 : each);
}

static void likelihood(Site &s) {
  Term scores = s[0];
  Term target = s[1];
  Term weight = s[2];
  int classAxis = scores.rank() > 1;
  Shape classes(scores.rank(), 1);
  classes[classAxis] = scores.shape()[classAxis];
  Joint &joint = s.joint;
  Term isCounted = comparison("ne", target, Ignored);
  Term index = unsqueezed(keepWhere(isCounted, target), classAxis);
  auto pick = [&](Term from) {
    Term picked =
        joint.add(Kind::Gather, "gather", joint.keep({from.dtype(), index.shape()}), {from, index});
    return reshaped(picked, target.shape());
  };
  Term each = keepWhere(isCounted, -pick(weight ? scores * reshaped(weight, classes) : scores));
  Shape all = axisRange(0, target.rank());
  Term count;
  if (s.type().rank() == 0 && target.rank() > 0) {
    count = weight ? keepWhere(isCounted, pick(expanded(reshaped(weight, classes), scores.shape())))
                   : isCounted;
    count = converted(summed(count, all), scores.dtype());
    each = summed(each, all) / count;
  }
  s.give(each);
  // A joint pass turns the scatter into zeros into a comparison with a range.
  s.gradient = [=, &joint](Term grad) {
    grad = count ? grad / count : grad.rank() > 0 ? unsqueezed(grad, classAxis) : grad;
    Term column = unsqueezed(target, classAxis);
    Term isKept = comparison("ne", column, Ignored);
    Term wanted = expanded(keepWhere(isKept, column), scores.shape());
    Term isTarget = comparison("eq", {wanted, reshaped(joint.iota(classes[classAxis]), classes)});
    Term signs = keepWhere(isTarget, joint.full(scores.dtype(), {}, -1));
    signs.node().type = joint.keep({scores.dtype(), scores.shape()});
    return Terms{signs * keepWhere(isKept, weight ? grad * reshaped(weight, classes) : grad)};
  };
}

static void squaredError(Site &s) {
  Term error = widened(s[0]) - widened(s[1]);
  giveMean(s, pointwise("pow", error, 2));
  s.gradient = [=](Term grad) {
    Term input = error * 0.01 * widened(grad);
    return Terms{input, -input};
  };
}

static void smoothError(Site &s) {
  Term error = widened(s[0]) - widened(s[1]);
  Term size = pointwise("abs", error);
  Term isSmall = comparison("lt", size, 1);
  Term near = pointwise("pow", size, 2) * 0.5;
  giveMean(s, choose(isSmall, near, size + -0.5));
  s.gradient = [=](Term grad) {
    Term scaled = widened(grad) * 0.01;
    Term inside = scaled * error / 1;
    Term input = choose(isSmall, inside, scaled * pointwise("sign", error));
    return Terms{input, -input};
  };
}

static void softMargin(Site &s) {
  Term x = widened(s[0]);
  Term target = widened(s[1]);
  giveMean(s, pointwise("log1p", pointwise("exp", -x * target)));
  s.gradient = [=](Term grad) {
    Term scaled = target * widened(grad);
    return Terms{scaled * (pointwise("sigmoid", target * x) + -1) / 8};
  };
}

static void binaryEntropy(Site &s) {
  Term x = widened(s[0]);
  Term target = widened(s[1]);
  Term weight = s[2];
  auto bounded = [](Term logarithm) { return pointwise("maximum", logarithm, -100); };
  Term absent = target + -1;
  absent = absent * bounded(pointwise("log1p", -x));
  Term each = absent - target * bounded(pointwise("log", x));
  giveMean(s, weight ? each * weight : each);
  s.gradient = [=](Term grad) {
    Term top = widened(grad) * (x - target);
    Term input = top / pointwise("clamp_min", x * (1 - x), 1e-12);
    return Terms{(weight ? input * weight : input) / 8, -pointwise("logit", x) * grad};
  };
}

static void entropyOfLogits(Site &s) {
  Term x = s[0];
  Term target = s[1];
  Term weight = s[2];
  Term positive = s[3];
  Term linear = (1 - target) * x;
  Term least = pointwise("minimum", {s.joint.full(x.dtype()), x});
  Term curved = least - pointwise("log1p", pointwise("exp", -pointwise("abs", x)));
  Term each = linear - (positive ? ((positive + -1) * target + 1) * curved : curved);
  giveMean(s, weight ? each * weight : each);
  s.gradient = [=](Term grad) {
    Term wanted = positive ? positive * target : target;
    Term given = pointwise("sigmoid", x);
    Term input = ((positive ? (wanted + 1 - target) * given : given) - wanted) * grad;
    return Terms{(weight ? input * weight : input) / 8, -x * grad};
  };
}

} // namespace losses

void addLosses(Decompositions &table) {
  table["nll_loss"] = losses::likelihood;
  table["mse_loss"] = losses::squaredError;
  table["smooth_l1_loss"] = table["huber_loss"] = losses::smoothError;
  table["soft_margin_loss"] = losses::softMargin;
  table["binary_cross_entropy"] = losses::binaryEntropy;
  table["binary_cross_entropy_with_logits"] = losses::entropyOfLogits;
}

} // namespace willfit::aot
