// Elementwise functions of one tensor, and the same functions of a number.
#include "Ops/Second/Second.h"

#include <cmath>

namespace willfit {

using namespace ops;

namespace {

enum class Gives : uint8_t { Same, Floating, Real, Integral, Bool };

struct UnaryOperator {
  StringRef name;
  Gives yields;
  Derivative derivative;
  /// The function of a number, if Python's `math` has it.
  double (*evaluate)(double) = nullptr;
  Cast cast = Cast::None;
};

/// A derivative of the form `grad * slope`, or its like, in terms of the input or the result.
template <Tensor (*Formula)(const Tensor &grad, const Tensor &x)>
constexpr Derivative OfInput{saves::input(0),
                             [](Backward &b) { b.set(0, Formula(b.grad(), b.input())); }};
template <Tensor (*Formula)(const Tensor &grad, const Tensor &y)>
constexpr Derivative OfResult{saves::result(0),
                              [](Backward &b) { b.set(0, Formula(b.grad(), b.result())); }};

/// The gradient of this sign is a zero that takes no memory.
constexpr Derivative Signum{
    saves::input(0) | saves::result(0), [](Backward &b) {
      b.set(0, expand(zeros(b.builder, b.grad().dtype(), {}), b.grad().shape()));
    }};

Tensor timesSign(const Tensor &g, const Tensor &x) {
  return g * elementwise("sign", x, x.dtype(), &Signum);
}
Tensor times(const Tensor &g, const Tensor &y) { return g * y; }
Tensor timesScaled(const Tensor &g, const Tensor &y) { return g * y * C; }
Tensor timesShifted(const Tensor &g, const Tensor &y) { return g * (y + C); }
Tensor over(const Tensor &g, const Tensor &x) { return g / x; }
Tensor overScaled(const Tensor &g, const Tensor &x) { return g / (x * C); }
Tensor overShifted(const Tensor &g, const Tensor &x) { return g / (x + C); }
Tensor timesCosine(const Tensor &g, const Tensor &x) { return g * unary("cos", x); }
Tensor timesNegatedSine(const Tensor &g, const Tensor &x) { return g * -unary("sin", x); }
Tensor tangentSlope(const Tensor &g, const Tensor &y) { return g * (pow(y, C) + C); }
Tensor arcSlope(const Tensor &g, const Tensor &x) { return g * unary("rsqrt", -x * x + C); }
Tensor negatedArcSlope(const Tensor &g, const Tensor &x) { return g * -unary("rsqrt", -x * x + C); }
Tensor arctangentSlope(const Tensor &g, const Tensor &x) { return g / (x * x + C); }
Tensor gaussian(const Tensor &g, const Tensor &x) { return unary("exp", -pow(x, C)) * C * g; }
Tensor timesFinite(const Tensor &g, const Tensor &x) { return g * unary("isfinite", x); }
Tensor inverseRootSlope(const Tensor &g, const Tensor &y) {
  Tensor cube = pow(y, C);
  return g * C * cube;
}
Tensor reciprocalSlope(const Tensor &g, const Tensor &y) {
  Tensor square = y * y;
  return -g * square;
}

constexpr Derivative NoDerivative{saves::Nothing, nullptr};

constexpr auto UnaryOperators = std::to_array<UnaryOperator>({
    {"neg", Gives::Same, {saves::Nothing, [](Backward &b) { b.set(0, -b.grad()); }}},
    {"abs", Gives::Real, OfInput<timesSign>},
    {"sign", Gives::Same, IsFlat},
    {"floor", Gives::Same, IsFlat},
    {"ceil", Gives::Same, IsFlat},
    {"round", Gives::Same, IsFlat},
    {"trunc", Gives::Same, IsFlat},
    {"frac", Gives::Same, PassesThrough},
    {"exp", Gives::Floating, OfResult<times>, std::exp, Cast::FloatOnCuda},
    {"exp2", Gives::Floating, OfResult<timesScaled>, std::exp2},
    {"expm1", Gives::Floating, OfResult<timesShifted>, std::expm1, Cast::FloatOnCuda},
    {"log", Gives::Floating, OfInput<over>, std::log, Cast::FloatOnCuda},
    {"log2", Gives::Floating, OfInput<overScaled>, std::log2, Cast::FloatOnCuda},
    {"log10", Gives::Floating, OfInput<overScaled>, std::log10, Cast::FloatOnCuda},
    {"log1p", Gives::Floating, OfInput<overShifted>, std::log1p, Cast::FloatOnCuda},
    {"sqrt", Gives::Floating, OfResult<overScaled>, std::sqrt},
    {"rsqrt", Gives::Floating, OfResult<inverseRootSlope>, nullptr, Cast::FloatOnCuda},
    {"reciprocal", Gives::Floating, OfResult<reciprocalSlope>, nullptr, Cast::FloatOnCuda},
    {"sin", Gives::Floating, OfInput<timesCosine>, std::sin},
    {"cos", Gives::Floating, OfInput<timesNegatedSine>, std::cos},
    {"tan", Gives::Floating, OfResult<tangentSlope>, std::tan, Cast::FloatOnCuda},
    {"asin", Gives::Floating, OfInput<arcSlope>, std::asin, Cast::FloatOnCuda},
    {"acos", Gives::Floating, OfInput<negatedArcSlope>, std::acos, Cast::FloatOnCuda},
    {"atan", Gives::Floating, OfInput<arctangentSlope>, std::atan},
    {"sinh", Gives::Floating, OfInput<timesCosine>, std::sinh, Cast::FloatOnCuda},
    {"cosh", Gives::Floating, OfInput<timesCosine>, std::cosh, Cast::FloatOnCuda},
    {"tanh", Gives::Floating, {saves::result(0), rules::elementwise, &second::Tanh}, std::tanh},
    {"sigmoid", Gives::Floating, {saves::result(0), rules::elementwise, &second::Sigmoid}},
    {"logit", Gives::Floating, FromInput},
    {"erf", Gives::Floating, OfInput<gaussian>, std::erf},
    {"erfc", Gives::Floating, OfInput<gaussian>, std::erfc},
    {"nan_to_num", Gives::Same, OfInput<timesFinite>},
    {"bitwise_not", Gives::Integral, NoDerivative},
    {"logical_not", Gives::Bool, NoDerivative},
    {"isnan", Gives::Bool, NoDerivative},
    {"isinf", Gives::Bool, NoDerivative},
    {"isfinite", Gives::Bool, NoDerivative},
});

Tensor apply(const UnaryOperator &op, const Tensor &input, bool isInPlace) {
  DType dtype = input.dtype();
  if (op.yields == Gives::Integral && isInexact(dtype))
    fail(Diag::DtypeMismatch, "`~` needs integers or `bool`, not {}", input.str());
  if (op.name == "neg" && dtype == DType::Bool)
    fail(Diag::DtypeMismatch, "a `bool` tensor cannot be negated; invert a mask with `~`");
  if (op.name == "isfinite" && isFloating(dtype)) {
    Tensor magnitude = untracked("abs", input);
    Tensor isBounded = compare("ne", magnitude);
    return compare("eq", input) * isBounded;
  }
  dtype = op.yields == Gives::Bool                            ? DType::Bool
          : op.yields == Gives::Real                          ? realType(dtype)
          : op.yields == Gives::Floating && !isInexact(dtype) ? DType::F32
                                                              : dtype;
  return elementwise(op.name, input, dtype, op.derivative.rule ? &op.derivative : nullptr,
                     isInPlace);
}

Object callUnary(Arguments &a) {
  const UnaryOperator &op = UnaryOperators[a.variant];
  const Object &value = a["input"];
  if (value.isNumber() && (op.name == "floor" || op.name == "ceil"))
    return (*Registry::get().findFunction(op.name, Math))(Argument{value}, *a.builder);
  if (!value.isNumber() || !op.evaluate)
    return apply(op, a.input(), a.isInPlace);
  double result = op.evaluate(a.real("input"));
  if (std::isnan(result) || (std::isinf(result) && a.real("input") == 0))
    a.reject("input", fmt::format("`{}` is not defined at {}", op.name, value.repr()));
  return Real{result, value.is<Real>() ? value.get<Real>()->numerator : a.size("input")};
}

} // namespace

Tensor ops::unary(StringRef name, const Tensor &input, bool isInPlace) {
  return apply(*llvm::find_if(UnaryOperators, [&](auto &op) { return op.name == name; }), input,
               isInPlace);
}

void registerUnary(Registry &registry) {
  registry.describe("Arithmetic",
                    "Functions of one tensor. Those that `math` has also take a number.");
  for (auto [index, op] : llvm::enumerate(UnaryOperators)) {
    bool isActivation = op.name == "tanh" || op.name == "sigmoid";
    unsigned scopes = TensorOp | (op.yields == Gives::Bool ? 0 : InPlace) |
                      (op.evaluate ? Math : 0) | (isActivation ? Functional : 0);
    StringRef extra = op.name == "nan_to_num" ? ", nan=0.0, posinf=None, neginf=None"
                      : op.name == "logit"    ? ", eps=None"
                      : op.name == "round"    ? ", *, decimals=0"
                                              : "";
    registry
        .function(scopes, fmt::format("{}(input{})", op.name, extra), callUnary,
                  static_cast<int>(index))
        .cast = op.cast;
  }
}

} // namespace willfit
