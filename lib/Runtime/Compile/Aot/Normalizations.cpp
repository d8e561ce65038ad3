#include "Runtime/Compile/Aot/Decompositions.h"

namespace willfit::aot {
namespace norms {

struct Moments {
  Term variance;
  Term mean;
  Term inverseDeviation;
};

static Moments momentsOf(Term x, ArrayRef<Size> axes) {
  const TensorType *type = x.joint->keep({x.dtype(), shapeWithout(x.shape(), axes, true)});
  Terms both = x.joint->addAll(Kind::Reduction, "var_mean", {type, type}, x, axes);
  return {both[0], both[1], pointwise("rsqrt", both[0] + 1e-5)};
}

/// A vector, so that it broadcasts over axis 1 of a tensor of that rank.
static Term perChannel(Term vector, int rank, bool hasBatchAxis = false) {
  Shape shape(rank - !hasBatchAxis, 1);
  shape[hasBatchAxis] = vector.type().numel();
  return reshaped(vector, shape);
}

/// As `to(dtype, memory_format=contiguous_format)`, which copies only if it has to change
/// something.
static Term widenedAndPacked(Term x) {
  return isHalf(x.dtype()) || x.type().suggestedFormat() != MemoryFormat::Contiguous
             ? packed(widened(x))
             : x;
}

static void updateRunning(Term running, Term fresh) {
  if (!running)
    return;
  Term weighted = fresh * 0.1;
  Term updated = converted(weighted + running * 0.9, running.dtype());
  // Instance norm's are temporaries, which its own operations copy back.
  if (running.node().kind == Kind::Input)
    running.joint->add(Kind::Write, "copy_", &running.type(), {running, updated});
}

static void batchNorm(Site &s) {
  Term x = s[0];
  Term weight = s[1];
  int rank = x.rank();
  Shape axes = axisRange(1, rank);
  axes.front() = 0;
  bool isTraining = !s.types[1]->shape.front().identical(0);
  Term mean = widened(s[3]);
  Term variance = widened(s[4]);
  Term scale;
  Term result;
  if (isTraining) {
    Moments moments = momentsOf(widened(x), axes);
    result = (x - moments.mean) * moments.inverseDeviation;
    mean = reshaped(moments.mean, x.shape()[1]);
    scale = reshaped(moments.inverseDeviation, x.shape()[1]);
    updateRunning(s[3], mean);
    updateRunning(s[4], reshaped(moments.variance, x.shape()[1]) * 1.01);
  } else {
    Term inverse = pointwise("reciprocal", pointwise("sqrt", variance + 1e-5)) * 1;
    result = (x - perChannel(mean, rank)) * perChannel(inverse, rank);
  }
  if (weight)
    result = result * perChannel(weight, rank);
  s.give(s[2] ? result + perChannel(s[2], rank) : result);
  s.gradient = [=](Term grad) {
    auto spread = [&](Term vector) { return perChannel(vector, rank, true); };
    grad = widened(grad);
    Term inverse = isTraining ? scale : pointwise("rsqrt", variance + 1e-5);
    Term centre = spread(mean);
    Term total = summed(grad, axes);
    Term centred = widened(x) - centre;
    Term inner = summed(grad * centred, axes);
    Term average = spread(total * 0.01);
    Term share = inner * 0.01;
    Term projection = spread(share * (inverse * inverse));
    Term factor = spread(weight ? inverse * widened(weight) : inverse * 1);
    Term input = (isTraining ? grad - centred * projection - average : grad) * factor;
    return Terms{input, inner * inverse, total};
  };
}

static void layerNorm(Site &s) {
  Term x = s[0];
  Term weight = s[1];
  Shape outer = axisRange(0, s.types[1]->rank());
  Shape inner = axisRange(s.types[1]->rank(), x.rank());
  Term wide = widened(packed(x));
  Moments moments = momentsOf(wide, inner);
  Term result = (wide - moments.mean) * moments.inverseDeviation;
  if (weight)
    result = result * weight;
  s.give(s[2] ? result + s[2] : result);
  // The CPU's kernel rounds them to the input's type.
  DType kept = isHalf(s.types[1]->dtype) ? s.types[1]->dtype : wide.dtype();
  Term mean = converted(moments.mean, kept);
  Term scale = converted(moments.inverseDeviation, kept);
  s.gradient = [=](Term grad) {
    grad = widenedAndPacked(grad);
    Term normal = (widenedAndPacked(x) - mean) * scale;
    Term scaled = weight ? grad * widened(weight) : grad;
    Term many = scaled * 8;
    Term total = summed(scaled, inner, true);
    Term along = normal * summed(scaled * normal, inner, true);
    Term rest = many - total - along;
    Term input = scale / 8 * rest;
    auto overRows = [&](Term each) { return outer.empty() ? each : summed(each, outer); };
    return Terms{input, overRows(grad * normal), overRows(grad)};
  };
}

static Terms groupNormGradients(Term grad, Term x, Term weight, Term mean, Term scale) {
  Size batch = x.shape()[0];
  Size channels = x.shape()[1];
  Size groups = mean.shape()[1];
  Size positions = product(ArrayRef(x.shape()).drop_front(2));
  Shape grouped{batch, groups, floorDiv(channels, groups)};
  Shape whole{batch, groups, grouped[2], positions};
  Term products = summed(reshaped(grad * x, {batch, channels, positions}), {2});
  Term totals = summed(reshaped(grad, {batch, channels, positions}), {2});
  auto byGroup = [&](Term each) {
    return summed(reshaped(weight ? each * unsqueezed(weight, 0) : each, grouped), {2});
  };
  Term groupProducts = byGroup(products);
  Term groupTotals = byGroup(totals);
  Term first = unsqueezed(scale, 2);
  if (weight)
    first = first * reshaped(weight, {1, groups, grouped[2]});
  Term second = (groupTotals * mean - groupProducts) * scale * scale * scale * 0.01;
  Term shift = -second * mean;
  Term third = shift - groupTotals * scale * 0.01;
  Term direct = reshaped(grad, whole) * unsqueezed(first, 3);
  Term input = direct + reshaped(x, whole) * reshaped(second, {batch, groups, 1, 1}) +
               reshaped(third, {batch, groups, 1, 1});
  Term centred = reshaped(products, grouped) - reshaped(totals, grouped) * unsqueezed(mean, 2);
  return {reshaped(input, x.shape()),
          reshaped(summed(centred * unsqueezed(scale, 2), {Size(0)}), channels),
          summed(totals, {Size(0)})};
}

static void groupNorm(Site &s) {
  Term x = s[0];
  Term weight = s[1];
  const Shape &groups = s.types[1]->shape;
  Size members = floorDiv(x.shape()[1], groups[1]);
  Term wide = widened(x);
  Term grouped =
      reshaped(wide, {groups[0], groups[1], members, product(ArrayRef(x.shape()).drop_front(2))});
  Moments moments = momentsOf(grouped, {2, 3});
  if (weight && s[2] && x.type().isContiguous()) {
    Shape perMember{1, groups[1], members, 1};
    Term factor = moments.inverseDeviation * reshaped(weight, perMember);
    Term shift = -moments.mean * factor + reshaped(s[2], perMember);
    Shape perChannel = shapeWithout(x.shape(), axisRange(2, x.rank()), true);
    s.give(wide * reshaped(factor, perChannel) + reshaped(shift, perChannel));
  } else {
    Term result = reshaped((grouped - moments.mean) * moments.inverseDeviation, x.shape());
    if (weight)
      result = result * perChannel(weight, x.rank(), true);
    s.give(s[2] ? result + perChannel(s[2], x.rank(), true) : result);
  }
  Term mean = reshaped(converted(moments.mean, x.dtype()), groups);
  Term scale = reshaped(converted(moments.inverseDeviation, x.dtype()), groups);
  s.gradient = [=](Term grad) {
    Term wideGrad = widened(grad);
    return groupNormGradients(wideGrad, widened(x), widened(weight), widened(mean), widened(scale));
  };
}

/// CUDA's fused kernel.
static void rmsNorm(Site &s) {
  Term x = s[0];
  Term weight = s[1];
  Shape outer = axisRange(0, s.types[1]->rank());
  Shape inner = axisRange(s.types[1]->rank(), x.rank());
  Term wide = widened(x);
  Term scale = pointwise("rsqrt", reduced("mean", pointwise("pow", wide, 2), inner, true) + 1e-6);
  s.give(weight ? wide * scale * weight : wide * scale);
  s.gradient = [=](Term grad) {
    grad = widenedAndPacked(grad);
    Term scaled = weight ? grad * widened(weight) : grad;
    Term normal = widenedAndPacked(x) * scale;
    Term along = summed(normal * scaled, inner, true);
    Term input = (scaled - normal / 8 * along) * scale;
    return Terms{input, outer.empty() ? grad * normal : summed(grad * normal, outer)};
  };
}

} // namespace norms

void addNormalizations(Decompositions &table) {
  table["batch_norm"] = norms::batchNorm;
  table["layer_norm"] = norms::layerNorm;
  table["group_norm"] = norms::groupNorm;
  table["rms_norm"] = norms::rmsNorm;
}

} // namespace willfit::aot
