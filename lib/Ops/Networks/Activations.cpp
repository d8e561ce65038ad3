// Activation functions and their layers.
#include "Ops/Core/Instance.h"
#include "Ops/Core/Layouts.h"
#include "Ops/Second/Second.h"

namespace willfit {

using namespace ops;

namespace {

template <const Derivative &Second>
constexpr Derivative ByInput{saves::input(0), rules::elementwise, &Second};
template <const Derivative &Second>
constexpr Derivative ByResult{saves::result(0), rules::elementwise, &Second};
constexpr const Derivative *Kinked = &ByInput<second::Piecewise>;

/// These kernels take the saved tensor as their first operand, so it decides the layout.
void laidOutAsSaved(Backward &b) {
  const TensorType &grad = b.grad().type();
  const Tensor &saved = b.input() ? b.input() : b.result();
  b.set(0, b.kernel().make(elementwiseType(grad.dtype, grad.shape, {&saved.type(), &grad})));
}
constexpr Derivative Gated{saves::input(0), laidOutAsSaved, &second::Piecewise};
constexpr Derivative GatedByResult{saves::result(0), laidOutAsSaved, &second::Piecewise};
constexpr const Derivative *Rectified = &GatedByResult;
constexpr Derivative Swish{saves::input(0), second::siluGradient};
constexpr Derivative Mish{saves::input(0), second::mishGradient};

struct Activation {
  StringRef layer;
  StringRef function;
  StringRef parameters;
  const Derivative *derivative;
  /// Some can work from their result when it has overwritten the input. The rest save a copy.
  const Derivative *inPlaceDerivative = derivative;
  bool takesIntegers = false;
  Cast cast = Cast::None;
};

constexpr auto Activations = std::to_array<Activation>({
    {"ReLU", "relu", "inplace=False", Rectified, Rectified, true},
    {"ReLU6", "relu6", "inplace=False", Kinked, Kinked, true},
    {"LeakyReLU", "leaky_relu", "negative_slope=0.01, inplace=False", &Gated, Rectified},
    {"ELU", "elu", "alpha=1.0, inplace=False", &ByInput<second::Elu>, &ByResult<second::Elu>},
    {"SELU", "selu", "inplace=False", &ByInput<second::Elu>, &ByResult<second::Elu>},
    {"CELU", "celu", "alpha=1.0, inplace=False", &ByInput<second::Elu>, &ByResult<second::Elu>},
    {"GELU", "gelu", "approximate='none'|'tanh'", &ByInput<second::Gelu>},
    {"SiLU", "silu", "inplace=False", &Swish},
    {"Mish", "mish", "inplace=False", &Mish},
    {"Hardswish", "hardswish", "inplace=False", &ByInput<second::Hardswish>},
    {"Hardsigmoid", "hardsigmoid", "inplace=False", &ByInput<second::Missing>},
    {"Hardtanh", "hardtanh", "min_val=-1.0, max_val=1.0, inplace=False", Kinked, Kinked, true},
    {"Hardshrink", "hardshrink", "lambd=0.5", Kinked},
    {"Softshrink", "softshrink", "lambd=0.5", Kinked},
    {"Softplus", "softplus", "beta=1.0, threshold=20.0", &ByInput<second::Softplus>,
     &ByInput<second::Softplus>, false, Cast::FloatOnCuda},
    {"Threshold", "threshold", "threshold, value, inplace=False", &Gated, &Gated, true},
});

Object activate(Arguments &a) {
  const Activation &activation = Activations[a.variant];
  if (!activation.takesIntegers)
    requireFloating(a.input(), activation.function);
  const Derivative *derivative = a.isInPlace ? activation.inPlaceDerivative : activation.derivative;
  if (a.takes("approximate") && a.string("approximate") == "tanh")
    derivative = &ByInput<second::TanhGelu>;
  return elementwise(activation.function, a.input(), a.input().dtype(), derivative, a.isInPlace);
}

/// The `tanh` in the approximation of GELU, an operator at a time.
Tensor geluCurve(const Tensor &x) {
  Tensor linear = x * C;
  Tensor cubic = x * C;
  cubic = cubic * x;
  cubic = cubic + C;
  linear = linear * cubic;
  cubic = {};
  return unary("tanh", linear);
}

constexpr Derivative WrittenOut{saves::input(0), [](Backward &b) {
                                  Tensor curve = geluCurve(b.input());
                                  Tensor slope = b.input() * C;
                                  Tensor outer = curve * curve;
                                  outer = C - outer;
                                  Tensor inner = b.input() * C;
                                  inner = inner * b.input();
                                  inner = inner + C;
                                  outer = outer * inner;
                                  inner = {};
                                  slope = slope * outer;
                                  outer = {};
                                  outer = curve + C;
                                  outer = outer * C;
                                  slope = slope + outer;
                                  outer = {};
                                  b.set(0, slope * b.grad());
                                }};

Object bloomGelu(Arguments &a) {
  requireFloating(a.input(), "bloom_gelu");
  Tensor x = detach(a.input());
  Tensor half = x * C;
  Tensor factor = geluCurve(x);
  factor = factor + C;
  return elementwise("bloom_gelu", {a.input(), half, factor}, x.dtype(), &WrittenOut);
}

/// The first attribute tells softmax from its logarithm.
constexpr Derivative Normalizing{
    saves::result(0),
    [](Backward &b) {
      Size scratch =
          b.attribute(0) != 0 ? b.builder.kernels.softmaxBackwardScratch(b.resultType()) : 0;
      scratch += repackedBytes(b.builder.kernels, b.grad().type());
      b.set(0, b.kernel().scratch(scratch).make(b.gradientType(0)));
    },
    &second::Softmax};
constexpr Derivative Gating{saves::input(0), rules::contiguous};
constexpr Derivative WithBuffer{saves::input(0) | saves::result(1), rules::elementwise,
                                &second::LogSigmoid};
constexpr Derivative WithNoise{saves::Inputs, [](Backward &b) { b.set(0, b.grad() * C); }};

/// The slope's gradient is computed for every element, and summed afterwards.
constexpr Derivative LearnedSlope{saves::Inputs,
                                  [](Backward &b) {
                                    TensorType type =
                                        elementwiseType(b.grad().dtype(), b.grad().shape(),
                                                        {&b.input().type(), &b.grad().type()});
                                    SmallVector<Tensor, 3> gradients =
                                        b.kernel().makeAll({type, type});
                                    b.set(0, gradients[0]);
                                    b.set(1, gradients[1]);
                                  },
                                  &second::Prelu};

Object normalize(Arguments &a) {
  const Tensor &input = a.input();
  int implicitAxis = input.rank() == 2 || input.rank() > 3 ? 1 : 0;
  int axis = a.has("dim") ? a.axis("dim", input) : implicitAxis;
  bool isNegated = a.signature->name == "softmin";
  Tensor scores = isNegated ? -input : input;
  bool isWidened = a.dtype() == DType::F32 && isHalf(input.dtype());
  return softmax(isWidened ? scores : to(scores, a.dtype().value_or(input.dtype())), axis,
                 isNegated ? "softmax" : a.signature->name, isWidened);
}

Object gate(Arguments &a) {
  const Tensor &input = a.input();
  requireFloating(input, "glu");
  int axis = a.axis("dim", input);
  if (input.size(axis) % 2 != 0)
    fail(Diag::NotDivisible, "`glu` halves axis {} of {}, whose size {} is odd", axis, input.str(),
         input.size(axis));
  TensorType half = input.type();
  half.shape[axis] = floorDiv(half.shape[axis], 2);
  return Kernel({"glu", OpClass::Pointwise, &Gating, trait::WorksOnParts}, input)
      .make(elementwiseType(half.dtype, half.shape, &half));
}

Object prelu(Arguments &a) {
  Tensor input = a.input();
  Tensor weight = a.tensor("weight");
  AutocastScope cast(Cast::Lower, {&input, &weight});
  requireSameDType(input, weight, "prelu");
  Shape shape(input.rank(), 1);
  if (weight.numel() != 1) {
    if (input.rank() < 2 || !a.builder->agree(weight.numel(), input.size(1)))
      fail(Diag::ChannelMismatch, "`prelu` has the slopes {}, which do not match axis 1 of {}",
           weight.str(), input.str());
    shape[1] = weight.numel();
  }
  return elementwise("prelu", {input, reshape(weight, shape)}, input.dtype(), &LearnedSlope);
}

Object randomizedRelu(Arguments &a) {
  const Tensor &input = a.input();
  requireFloating(input, "rrelu");
  Tensor noise = fresh(*a.builder, "noise", {input.dtype(), input.shape()});
  return elementwise("rrelu", {input, noise}, input.dtype(), &WithNoise, a.isInPlace);
}

Object logSigmoid(Arguments &a) {
  requireFloating(a.input(), "logsigmoid");
  TensorType type(a.input().dtype(), a.input().shape());
  return Kernel({"logsigmoid", OpClass::Pointwise, &WithBuffer}, a.input())
      .makeAll({type, type})
      .front();
}

} // namespace

Tensor ops::relu(const Tensor &input, bool isInPlace) {
  return elementwise("relu", input, input.dtype(), Rectified, isInPlace);
}

Tensor ops::softmax(const Tensor &input, int axis, StringRef name, bool isWidened) {
  requireFloating(input, name);
  DType dtype = isWidened ? DType::F32 : input.dtype();

  Tensor scores = input.kernels().widensInSoftmax(input.dtype()) ? input : to(input, dtype);
  return Kernel({name, OpClass::Normalization, &Normalizing}, scores)
      .attributes({name == "softmax", input.axis(axis)})
      .scratch(repackedBytes(input.kernels(), scores.type()))
      .make({dtype, input.shape()});
}

void registerActivations(Registry &registry) {
  auto layer = [&](StringRef name, StringRef function, StringRef parameters = "") {
    registry.layer(fmt::format("{}({})", name, parameters),
                   {.function = function, .keepsShape = true});
  };
  registry.describe("Activations",
                    "`ReLU`, `Sigmoid` and `Tanh` keep their result for the backward pass; the "
                    "others keep their input. In place, `LeakyReLU` and the ELUs work from the "
                    "result, and the rest save a copy of the input.");
  for (auto [index, activation] : llvm::enumerate(Activations)) {
    layer(activation.layer, activation.function, activation.parameters);
    unsigned scopes = Functional | (activation.function == "relu" ? TensorOp | InPlace : 0);
    registry
        .function(scopes, fmt::format("{}(input, {})", activation.function, activation.parameters),
                  activate, static_cast<int>(index))
        .cast = activation.cast;
  }
  layer("Sigmoid", "sigmoid");
  layer("Tanh", "tanh");
  layer("LogSigmoid", "logsigmoid");
  registry.function(Functional, "logsigmoid(input)", logSigmoid);
  layer("Softsign", "softsign");
  registry.function(Functional, "softsign(input)", [](Arguments &a) -> Object {
    Tensor divisor = unary("abs", a.input()) + operand(*a.builder, 1);
    return a.input() / divisor;
  });
  layer("Tanhshrink", "tanhshrink");
  registry.function(Functional, "tanhshrink(input)",
                    [](Arguments &a) -> Object { return a.input() - unary("tanh", a.input()); });
  layer("RReLU", "rrelu", "lower=0.125, upper=0.3333333333333333, inplace=False");
  registry.function(
      Functional,
      "rrelu(input, lower=0.125, upper=0.3333333333333333, training=False, inplace=False)",
      randomizedRelu);
  registry.layer("PReLU(num_parameters=1, init=0.25, device=None, dtype=None)",
                 {.declare =
                      [](Instance &self) {
                        self.parameter("weight", self.hyperparameters.positive("num_parameters"));
                      },
                  .function = "prelu",
                  .keepsShape = true});
  registry.function(Functional | Torch, "prelu(input, weight)", prelu);
  registry.layer("GLU(dim=-1)", {.function = "glu"});
  registry.function(Functional, "glu(input, dim=-1)", gate);

  registry.describe("Activations", "BLOOM's GELU. It keeps only its input, and both passes are "
                                   "chains of elementwise operators, each with its own result.");
  registry.function(Functional, "bloom_gelu(input)", bloomGelu);

  registry.describe(
      "Activations",
      "These keep their result for the backward pass. With `dtype`, the input is cast first.");
  for (auto [name, function] : {std::pair<StringRef, StringRef>{"Softmax", "softmax"},
                                {"LogSoftmax", "log_softmax"},
                                {"Softmin", "softmin"}}) {
    layer(name, function, "dim=None");
    registry
        .function(Functional | (function == "softmin" ? 0 : TensorOp),
                  function.str() + "(input, dim=None, dtype=None)", normalize)
        .cast = Cast::FloatResultOnCuda;
  }
  registry.layer("Softmax2d()", {.forward = [](Instance &, Arguments &a) -> Object {
                                   return softmax(a.input(), -3);
                                 },
                                 .ranks = {3, 4},
                                 .keepsShape = true});
}

} // namespace willfit
