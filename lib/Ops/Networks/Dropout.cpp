// Dropout multiplies by a tensor of noise, which the backward pass keeps. A runtime may have a
// fused kernel for the plain form.
#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

namespace {

struct DropoutKind {
  StringRef layer;
  StringRef function;
  /// Whole channels are dropped, so the noise has one element for each.
  bool isPerChannel;
  /// The mean is restored by adding a second tensor.
  bool isAlpha;
  /// The rank of an input with a batch axis, where one without is allowed too.
  int batchedRank;
};

constexpr auto Kinds = std::to_array<DropoutKind>({
    {"Dropout", "dropout", false, false, 0},
    {"Dropout1d", "dropout1d", true, false, 3},
    {"Dropout2d", "dropout2d", true, false, 0},
    {"Dropout3d", "dropout3d", true, false, 5},
    {"AlphaDropout", "alpha_dropout", false, true, 0},
    {"FeatureAlphaDropout", "feature_alpha_dropout", true, true, 0},
});

Tensor drop(const DropoutKind &kind, const Tensor &input, double probability, bool isInPlace) {
  requireFloating(input, kind.function);
  if (!isInPlace && !kind.isPerChannel && !kind.isAlpha && probability < 1)
    if (Tensor fused = input.kernels().fusedDropout(input))
      return fused;
  TensorType type = probability == 1 ? TensorType(input.dtype(), {}) : input.type().like();
  if (kind.isPerChannel && probability != 1) {
    requireRank(input, 2, INT_MAX, fmt::format("`{}`", kind.function));
    bool isBatched = kind.batchedRank == 0 || input.rank() == kind.batchedRank;
    Shape shape(input.rank(), 1);
    std::copy_n(input.shape().begin(), isBatched ? 2 : 1, shape.begin());
    type = {input.dtype(), shape};
  }
  Tensor noise = Kernel("dropout_noise", input.builder(), trait::MakesNoise).make(type);
  Tensor offset = kind.isAlpha ? noise + C : Tensor();
  Tensor result = isInPlace ? mulInPlace(input, noise) : input * noise;
  return offset ? addInPlace(result, offset) : result;
}

Object callDropout(Arguments &a) {
  double probability = a.probability("p");
  if (!a.flag("training") || probability == 0)
    return a.input();
  return drop(Kinds[a.variant], a.input(), probability, a.isInPlace);
}

} // namespace

Tensor ops::dropout(const Tensor &input, double probability, bool isTraining) {
  return isTraining && probability > 0 ? drop(Kinds.front(), input, probability, false) : input;
}

void registerDropout(Registry &registry) {
  registry.describe("Dropout",
                    "Outside training a dropout layer returns its input. As in PyTorch, the "
                    "function `dropout` is active unless it is passed `training=training`.");
  for (auto [index, kind] : llvm::enumerate(Kinds)) {
    registry.layer(kind.layer.str() + "(p=0.5, inplace=False)",
                   {.function = kind.function, .keepsShape = true});
    registry.function(Functional,
                      fmt::format("{}(input, p=0.5, training={}, inplace=False)", kind.function,
                                  kind.isAlpha ? "False" : "True"),
                      callDropout, static_cast<int>(index));
  }
}

} // namespace willfit
