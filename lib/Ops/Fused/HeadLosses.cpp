// The losses that are Triton kernels: Liger's two, and cut cross-entropy.
#include "Ops/Fused/Fused.h"

namespace willfit::fused {

using namespace ops;

static TensorType scalarLoss() { return {DType::F32, {}}; }

/// The kernel writes the gradient over the logits.
Tensor ligerCrossEntropy(const Tensor &logits) {
  static constexpr Derivative InLogits{saves::input(0),
                                       [](Backward &b) { b.set(0, detach(b.input())); }};
  Tensor scores = contiguous(logits);
  Tensor losses = zeros(logits.builder(), scores.dtype(), scores.size(0));
  return Kernel({"liger_cross_entropy", OpClass::Reduction, &InLogits}, scores)
      .make({scores.dtype(), {}});
}

/// A chunk's logits take about as much as the whole input. The guards keep the power of two.
static Size ligerChunkRows(Size tokens, const Tensor &weight) {
  constexpr int64_t Largest = int64_t{1} << 62;
  Size least = ceilDiv(tokens, ceilDiv(weight.size(0), weight.size(1)));
  auto rows = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(least.value(), 1, Largest))));
  return least <= rows && least > rows / 2 ? rows : least;
}

/// Only an f32 gradient takes a product of halves without a copy of its own size.
static void addWeightGradient(const Tensor &gradient, const Tensor &logits, const Tensor &rows) {
  const Builder &builder = gradient.builder();
  const Target &target = builder.module.target;
  if (builder.kernels.isCuda() && target.torchMinor >= 8 && target.capability >= 80 &&
      gradient.dtype() == DType::F32 && isHalf(logits.dtype())) {
    Kernel({"addmm"}, {gradient, logits, to(rows, logits.dtype())}).overwrite();
    return;
  }
  Tensor change = mm(transpose(logits), rows);
  change = to(change, DType::F32);
  addInPlace(gradient, change);
}

/// It works out every gradient in the forward pass, a chunk of tokens at a time.
Tensor ligerLinearCrossEntropy(const Head &head) {
  static constexpr Derivative MadeAlready{saves::input(3) | saves::input(4) | saves::input(5),
                                          [](Backward &b) {
                                            for (int index : {0, 1, 2})
                                              if (b.needs(index))
                                                b.set(index, b.input(3 + index));
                                          }};
  Builder &builder = head.hidden.builder();
  Tensor input = reshape(head.hidden, {head.tokens(), head.hidden.size(-1)});
  bool isTracked = input.isTracked();
  Tensor inputGradient;
  Tensor weightGradient;
  Tensor biasGradient;
  {
    auto inside = withoutAutograd(builder);
    inputGradient = zerosLike(input);
    if (isTracked && head.weight.requiresGrad())
      weightGradient = zerosLike(head.weight);
    if (isTracked && head.bias)
      biasGradient = zerosLike(head.bias);
    Tensor losses = zeros(builder, DType::F32, head.tokens());
    Tensor isLabelled = fresh(builder, "ne", {DType::Bool, head.tokens()});
    Size chunk = ligerChunkRows(head.tokens(), head.weight);
    // The last chunk's logits are still bound while the next are made. No later one needs more.
    Tensor previous;
    for (Size count : {std::min(chunk, head.tokens()), std::min(chunk, head.tokens() - chunk)}) {
      if (count <= 0)
        break;
      Tensor rows = narrow(input, 0, count);
      Tensor logits = matmul(rows, transpose(head.weight));
      if (head.bias)
        logits = logits + head.bias;
      previous = logits;
      if (isTracked)
        matmul(logits, head.weight);
      if (weightGradient)
        addWeightGradient(weightGradient, logits, rows);
    }
  }
  return Kernel(
             {.name = "liger_linear_cross_entropy", .derivative = &MadeAlready, .cost = headCost},
             {input, head.weight, head.bias, inputGradient, weightGradient, biasGradient})
      .make(scalarLoss());
}

/// Its operands are the input, the weight and the bias, then their casts, then what it keeps for
/// each token and for each word.
static void cutGradients(Backward &b) {
  Size words = b.inputType(1).shape.front();
  fresh(b.builder, "argsort", {DType::I64, words});
  Tensor order = fresh(b.builder, "vocab_ordering", {DType::I32, words});
  SmallVector<Tensor, 3> gradients(3);
  for (int index : {0, 1, 2})
    if (b.needs(index))
      gradients[index] = b.kernel().make(b.input(3 + index).type().like());
  for (int index : {2, 1, 0})
    if (b.needs(index))
      b.set(index, to(std::exchange(gradients[index], {}), b.inputType(index).dtype));
}

/// No logits are ever in memory.
Tensor cutCrossEntropy(const Head &head) {
  static constexpr Derivative Recomputed{{.inputs = ~0b111U}, cutGradients};
  Builder &builder = head.hidden.builder();
  Tensor input = view(contiguous(head.hidden), {head.tokens(), head.hidden.size(-1)});
  SmallVector<Tensor, 9> operands{input, head.weight, head.bias};
  {
    auto inside = withoutAutograd(builder);
    for (const Tensor &each : {input, head.weight, head.bias})
      operands.push_back(each ? detach(to(each, builder.modes.autocast.value_or(each.dtype())))
                              : each);
  }
  operands.push_back(fresh(builder, "valids", {DType::I64, head.tokens()}));
  operands.push_back(fresh(builder, "lse", {DType::F32, head.tokens()}));
  operands.push_back(fresh(builder, "logit_avg", {DType::F32, head.weight.size(0)}));
  return Kernel({.name = "cut_cross_entropy", .derivative = &Recomputed, .cost = headCost},
                operands)
      .make(scalarLoss());
}

} // namespace willfit::fused
