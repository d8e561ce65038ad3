// Dense layers.
#include "Ops/Core/Instance.h"
#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

namespace {

constexpr Derivative Trilinear{saves::Inputs, rules::contiguous};
constexpr OpInfo TrilinearProduct{
    .name = "trilinear", .derivative = &Trilinear, .cost = [](const OperationTypes &types) {
      return saturatedProduct(types.operand(1), types.result().front());
    }};

Object bilinear(Arguments &a) {
  const Tensor &first = a.tensor("input1");
  const Tensor &second = a.tensor("input2");
  const Tensor &weight = a.tensor("weight");
  requireRank(weight, 3, 3, "the weight of `bilinear`");
  requireRank(first, 1, INT_MAX, "`bilinear`");
  requireRank(second, first.rank(), first.rank(), "the second input of `bilinear`");
  for (int axis = 0; axis + 1 < first.rank(); ++axis)
    requireSameSize(first, axis, second, axis, "bilinear");
  requireSameSize(first, -1, weight, 1, "bilinear");
  requireSameSize(second, -1, weight, 2, "bilinear");
  requireSameDType(first, weight, "bilinear");
  requireSameDType(second, weight, "bilinear");
  Shape shape(ArrayRef(first.shape()).drop_back());
  Size rows = product(shape);
  Tensor left = reshape(first, {rows, first.size(-1)});
  Tensor right = reshape(second, {rows, second.size(-1)});
  shape.push_back(weight.size(0));
  Tensor output = reshape(Kernel(TrilinearProduct, {left, weight, right})

                              .make({first.dtype(), {rows, weight.size(0)}}),
                          shape);
  return a.has("bias") ? output + a.tensor("bias") : output;
}

void declareDense(Instance &self) {
  const Arguments &own = self.hyperparameters;
  Shape shape{own.size("out_features")};
  for (const InputWidth &width : self.kind->widths)
    shape.push_back(own.size(width.parameter));
  self.parameter("weight", shape);
  if (own.flag("bias"))
    self.parameter("bias", shape.front());
}

} // namespace

Tensor ops::linear(Tensor input, Tensor weight, Tensor bias) {
  requireRank(input, 1, INT_MAX, "`linear`");
  requireRank(weight, 1, 2, "the weight of `linear`");
  requireSameSize(input, -1, weight, -1, "linear");

  AutocastScope cast(Cast::Lower, {&input, &weight, &bias});
  requireSameDType(input, weight, "linear");
  if (weight.rank() == 1)
    return bias ? addInPlace(matmul(input, weight), bias) : matmul(input, weight);
  if (bias && input.rank() == 2)
    return addProduct(bias, input, transpose(weight));
  if (bias && bias.rank() == 1 && input.type().isContiguous()) {
    Shape shape(ArrayRef(input.shape()).drop_back());
    Tensor rows = reshape(input, {product(shape), input.size(-1)});
    shape.push_back(weight.size(0));
    return view(addProduct(bias, rows, transpose(weight)), shape);
  }
  Tensor output = matmul(input, transpose(weight));
  return bias ? addInPlace(output, bias) : output;
}

void registerLinear(Registry &registry) {
  registry.describe("Linear layers and embeddings",
                    "An affine map of the last axis. An input whose leading axes cannot be viewed "
                    "as one is copied first. The backward pass keeps the input.");
  registry.layer("Linear(in_features=_, out_features, bias=True, device=None, dtype=None)",
                 {.declare = declareDense,
                  .function = "linear",
                  .widths = {{"in_features"}},
                  .outputWidth = "out_features",
                  .ranks = {1, INT_MAX}});
  registry.layer(
      "Bilinear(in1_features=_, in2_features=_, out_features, bias=True, device=None, dtype=None)",
      {.declare = declareDense,
       .function = "bilinear",
       .inputs = "(input1, input2)",
       .widths = {{"in1_features"}, {"in2_features", 1}},
       .outputWidth = "out_features",
       .ranks = {1, INT_MAX}});
  registry.function(Functional, "linear(input, weight, bias=None)", [](Arguments &a) -> Object {
    return linear(a.input(), a.tensor("weight"), a.optionalTensor("bias"));
  });
  registry.function(Functional | Torch, "bilinear(input1, input2, weight, bias=None)", bilinear)
      .cast = Cast::WidestOnCuda;
}

} // namespace willfit
