// Liger's layers. Each answers in its input's dtype whatever autocast says, and most write their
// gradients over a tensor that is there already.
#include "Ops/Fused/Fused.h"

namespace willfit::fused {

using namespace ops;

static Size rowsOf(const Tensor &input) { return product(ArrayRef(input.shape()).drop_back()); }

/// Each multiprocessor adds up its rows in f32, even for a frozen weight. An H100 has this many.
static Tensor partialSums(const Backward &b) {
  constexpr int64_t Multiprocessors = 132;
  Size count = b.builder.kernels.isCuda() ? Multiprocessors : 1;
  return b.kernel().make({DType::F32, {count, b.inputType().shape.back()}});
}

template <bool ReusesGradient> static void rmsNormGradients(Backward &b) {
  Tensor grad = contiguous(b.grad());
  Tensor sums = partialSums(b);
  b.set(0, view(ReusesGradient ? grad : zerosLike(grad), grad.shape()));
  b.set(1, to(sum(sums, 0), b.inputType(1).dtype));
}

Tensor ligerRmsNorm(const Tensor &input, const Tensor &weight, bool reusesGradient) {
  static constexpr Saves Kept = saves::Inputs | saves::result(1);
  static constexpr Derivative InGradient{Kept, rmsNormGradients<true>};
  static constexpr Derivative Apart{Kept, rmsNormGradients<false>};
  return Kernel({"liger_rms_norm", OpClass::Normalization, reusesGradient ? &InGradient : &Apart},
                {contiguous(input), weight})
      .makeAll({{input.dtype(), input.shape()}, {DType::F32, rowsOf(input)}})
      .front();
}

static void layerNormGradients(Backward &b) {
  Tensor grad = contiguous(b.grad());
  std::array sums{partialSums(b), partialSums(b)};
  b.set(0, b.kernel().make(b.gradientType(0)));
  for (int index : {1, 2})
    b.set(index, to(sum(sums[index - 1], 0), b.inputType(index).dtype));
}

Tensor ligerLayerNorm(const Tensor &input, const Tensor &weight, const Tensor &bias) {
  static constexpr Derivative FromStatistics{saves::Inputs | saves::result(1) | saves::result(2),
                                             layerNormGradients};
  TensorType statistic(input.dtype(), rowsOf(input));
  return Kernel({"liger_layer_norm", OpClass::Normalization, &FromStatistics},
                {contiguous(input), weight, bias})
      .makeAll({{input.dtype(), input.shape()}, statistic, statistic})
      .front();
}

Tensor ligerGate(const Tensor &gate, const Tensor &up) {
  static constexpr Derivative InInputs{saves::Inputs, [](Backward &b) {
                                         Tensor grad = contiguous(b.grad());
                                         for (int index : {0, 1})
                                           b.set(index, view(b.input(index), grad.shape()));
                                       }};
  return Kernel({"liger_glu", OpClass::Pointwise, &InInputs}, {contiguous(gate), contiguous(up)})
      .make({gate.dtype(), gate.shape()});
}

/// It turns its input in place, once that has the heads of each token together. So does the
/// backward pass.
Tensor ligerRotate(const Tensor &input, const Tensor &cos, const Tensor &sin) {
  static constexpr auto ByToken = [](const Tensor &heads) {
    return transpose(contiguous(transpose(heads, 1, 2)), 1, 2);
  };
  static constexpr Derivative TurnedBack{saves::input(1) | saves::input(2),
                                         [](Backward &b) { b.set(0, ByToken(b.grad())); }};
  Tensor packed = ByToken(input);
  return Kernel({"liger_rope", OpClass::Pointwise, &TurnedBack},
                {packed, contiguous(cos), contiguous(sin)})
      .alias(packed.type());
}

/// It makes the gradients of both weights even if they are frozen.
static void expertGradients(Backward &b) {
  Tensor grad = contiguous(b.grad());
  const TensorType &activations = b.input(4).type();
  Size choices = activations.shape.front();
  const TensorType &down = b.inputType(2);
  Tensor ofActivations = b.kernel().make(activations);
  Tensor weighted = fresh(b.builder, "weighted", {grad.dtype(), {choices, down.shape[2]}});
  b.set(3, fresh(b.builder, "zeros", {grad.dtype(), b.inputType(3).shape}));
  b.set(2, fresh(b.builder, "zeros", b.gradientType(2)));
  Tensor ofChoices = fresh(b.builder, "expanded", {grad.dtype(), {choices, down.shape[1]}});
  for (int index : {0, 1})
    b.set(index, fresh(b.builder, "zeros", b.gradientType(index)));
}

static int64_t expertCost(const OperationTypes &types) {
  return saturatedProduct(types.operand(3), {3, types.operand(2)[1], types.operand(2)[2]});
}

Tensor ligerExperts(const Tensor &input, const Tensor &gateUp, const Tensor &down,
                    const Tensor &shares) {
  static constexpr Derivative FromActivations{saves::Inputs, expertGradients};
  Builder &builder = input.builder();
  Size choices = shares.numel();
  auto perChoice = [&](StringRef name, Size width) {
    return fresh(builder, name, {input.dtype(), {choices, width}});
  };
  Tensor tokens = contiguous(input);
  Tensor routes = fresh(builder, "routing", {DType::I32, {3, choices}});
  Tensor activations = perChoice("pre_act", gateUp.size(1));
  Tensor gated = perChoice("post_act", down.size(2));
  Tensor results = perChoice("expert_output", down.size(1));
  return Kernel({.name = "liger_experts", .derivative = &FromActivations, .cost = expertCost},
                {tokens, gateUp, down, contiguous(shares), activations, routes})
      .make({input.dtype(), input.shape()});
}

} // namespace willfit::fused
