// Elementwise operators of several operands: broadcasting, dtype promotion and their derivatives.
#include "Ops/Operators.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using namespace ops;
using namespace saves;

/// A lower-priority operand counts only if it is of a higher category.
static std::optional<DType> combine(std::optional<DType> higher, std::optional<DType> lower) {
  if (!higher || !lower)
    return higher ? higher : lower;
  if (categoryOf(*lower) <= categoryOf(*higher))
    return higher;
  if (isFloating(*higher))
    return *higher == DType::F64 ? DType::C128 : DType::C64;
  return lower;
}

DType ops::resultType(ArrayRef<Tensor> operands) {
  std::array<std::optional<DType>, 3> byPriority;
  for (const Tensor &each : operands) {
    DType dtype = each->isWrappedNumber && isFloating(each.dtype()) ? DType::F32 : each.dtype();
    std::optional<DType> &slot = byPriority[each.rank() > 0 ? 0 : each->isWrappedNumber ? 2 : 1];
    slot = slot ? promote(*slot, dtype) : dtype;
  }
  return combine(byPriority[0], combine(byPriority[1], byPriority[2])).value_or(DType::F32);
}

Tensor ops::elementwise(StringRef name, ArrayRef<Tensor> operands, DType dtype,
                        const Derivative *derivative, bool isInPlace) {
  const Tensor &first = operands.front();
  if (isInPlace) {
    for (const Tensor &other : operands.drop_front())
      requireBroadcastsTo(other, first.shape(), "the operand of an in-place operator");
    if (categoryOf(dtype) > categoryOf(first.dtype()))
      fail(Diag::DtypeMismatch, "the `{}` result of `{}` cannot be written into {}", dtype, name,
           first.str());
    return Kernel({name, OpClass::Pointwise, derivative}, operands).overwrite();
  }
  Shape shape = first.shape();
  SmallVector<const TensorType *, 3> types;
  for (const Tensor &each : operands) {
    if (!identical(shape, each.shape()))
      shape = broadcastShapes(first.builder(), shape, each.shape());
    types.push_back(&each.type());
  }
  // A complex operand may be a conjugate, as it is in a backward pass, which the kernel copies.
  const TensorType &last = *types.back();
  return Kernel({name, OpClass::Pointwise, derivative}, operands)
      .scratch(operands.size() > 1 && isComplex(last.dtype) ? last.bytes() : 0)
      .make(elementwiseType(dtype, shape, types));
}

Tensor ops::untracked(StringRef name, ArrayRef<Tensor> operands, bool isInPlace) {
  return elementwise(name, operands, resultType(operands), nullptr, isInPlace);
}

static DType numberType(const Object &value) {
  return value.is<bool>() ? DType::Bool : value.is<Size>() ? DType::I64 : DType::F64;
}

Tensor ops::operand(Builder &builder, const Object &value, StringRef what) {
  if (!value.isNumber())
    return value.tensor(what);
  llvm::SaveAndRestore role(builder.at.role, Role::Scalar);
  Tensor wrapped = fresh(builder, "scalar", {numberType(value), {}});
  wrapped->isWrappedNumber = true;
  return wrapped;
}

/// The dtype of `tensor` combined with a number that is not wrapped.
static DType withNumber(DType dtype, const Object &number) {
  if (!number.isNumber())
    number.reject("an operand", "a tensor or a number");
  return combine(dtype, number.is<Real>() ? DType::F32 : numberType(number)).value_or(dtype);
}

static DType orFloat(DType dtype) { return isInexact(dtype) ? dtype : DType::F32; }

Tensor ops::compare(StringRef name, ArrayRef<Tensor> operands) {
  return elementwise(name, operands, DType::Bool);
}

namespace {

// Gradients are computed in PyTorch's order, which is alphabetical: `other` before `self`.
constexpr Derivative Subtraction{Nothing, [](Backward &b) {
                                   if (b.needs(1))
                                     b.set(1, -b.grad());
                                   if (b.needs(0))
                                     b.set(0, b.grad());
                                 }};

/// With `alpha`, the second operand's gradient is scaled too.
constexpr Derivative ScaledAddition{Nothing, [](Backward &b) {
                                      if (b.needs(1))
                                        b.set(1, b.grad() * C);
                                      if (b.needs(0))
                                        b.set(0, b.grad());
                                    }};

constexpr Derivative Scaling{Nothing, [](Backward &b) { b.set(0, b.grad() * C); }};

constexpr Derivative Multiplication{factors(0, 1), [](Backward &b) {
                                      if (b.needs(1))
                                        b.set(1, b.grad() * b.input(0));
                                      if (b.needs(0))
                                        b.set(0, b.grad() * b.input(1));
                                    }};

constexpr Derivative Division{inputFor(0, 1) | input(1), [](Backward &b) {
                                if (b.needs(1)) {
                                  Tensor quotient = b.input(0) / b.input(1);
                                  Tensor slope = quotient / b.input(1);
                                  b.set(1, -b.grad() * slope);
                                }
                                if (b.needs(0))
                                  b.set(0, b.grad() / b.input(1));
                              }};

constexpr Derivative Remainder{inputFor(0, 1) | inputFor(1, 1), [](Backward &b) {
                                 if (b.needs(1)) {
                                   Tensor quotient = b.input(0) / b.input(1);
                                   b.set(1, -b.grad() * quotient);
                                 }
                                 if (b.needs(0))
                                   b.set(0, b.grad());
                               }};

constexpr Derivative Extremum{
    Inputs, [](Backward &b) {
      for (int index : {1, 0}) {
        if (!b.needs(index))
          continue;
        Tensor half = b.grad() * C;
        Tensor tied = compare("eq", {b.input(0), b.input(1)});
        Tensor shared = where(tied, half, b.grad());
        b.set(index, maskedFill(shared, compare("lt", {b.input(0), b.input(1)}), true));
      }
    }};

constexpr Derivative ConstantExponent{
    input(0), [](Backward &b) { b.set(0, b.grad() * (pow(b.input(), C) * C)); }};

/// The third derivative of a square is only zeros.
template <int Exponent>
constexpr Derivative WholeExponent{
    input(0), [](Backward &b) {
      if constexpr (Exponent == 0)
        b.set(0, zerosLike(b.input()));
      else
        b.set(0, b.grad() * (elementwise("pow", b.input(), b.input().dtype(),
                                         &WholeExponent<Exponent - 1>) *
                             C));
    }};

constexpr Derivative ConstantBase{input(0) | result(0),
                                  [](Backward &b) { b.set(0, b.grad() * (b.result() * C)); }};

constexpr Derivative Power{
    Inputs | result(0), [](Backward &b) {
      const Tensor &base = b.input(0);
      const Tensor &exponent = b.input(1);
      if (b.needs(1)) {
        Tensor isZero = compare("logical_and", {compare("eq", base), compare("ge", exponent)});
        b.set(1, b.grad() * whereElseConstant(isZero, b.result() * unary("log", base)));
      }
      if (b.needs(0)) {
        Tensor lowered = exponent + C;
        Tensor power = elementwise("pow", {base, lowered}, resultType({base, lowered}), &Power);
        Tensor slope = exponent * power;
        Tensor gradient = b.grad() * slope;
        b.set(0, whereElseConstant(compare("eq", exponent), gradient));
      }
    }};

constexpr Derivative Angle{Inputs, [](Backward &b) {
                             Tensor denominator = b.input(1) * b.input(1);
                             denominator = b.input(0) * b.input(0) + denominator;
                             Tensor scale = unary("reciprocal", denominator);
                             compare("eq", denominator);
                             // Both gradients are one C++ expression, whose temporaries live to its
                             // end.
                             Tensor unscaled = b.needs(0) ? b.grad() * b.input(1) : Tensor();
                             if (b.needs(0))
                               b.set(0, unscaled * scale);
                             if (b.needs(1))
                               b.set(1, b.grad() * -b.input(0) * scale);
                           }};

constexpr Derivative OneBound{
    input(0), [](Backward &b) { b.set(0, whereElseConstant(compare("ge", b.input()), b.grad())); }};

constexpr Derivative TwoBounds{
    input(0), [](Backward &b) {
      Tensor below = compare("le", b.input());
      Tensor above = compare("ge", b.input());
      b.set(0, whereElseConstant(untracked("logical_and", {above, below}, true), b.grad()));
    }};

constexpr Derivative TensorBounds{Inputs, [](Backward &b) {
                                    for (size_t index = b.needed.size(); index-- > 0;) {
                                      if (!b.needs(index))
                                        continue;
                                      Tensor inside = compare("ge", {b.input(0), b.input(1)});
                                      Tensor below = b.needed.size() > 2
                                                         ? compare("le", {b.input(0), b.input(2)})
                                                         : Tensor();
                                      b.set(index, whereElseConstant(inside, b.grad()));
                                    }
                                  }};

constexpr Derivative Selection{input(0), [](Backward &b) {
                                 for (int index : {2, 1})
                                   if (b.needs(index))
                                     b.set(index, whereElseConstant(b.input(0), b.grad()));
                               }};

constexpr Derivative MaskedFilling{input(1), [](Backward &b) {
                                     if (b.needs(0))
                                       b.set(0, maskedFill(b.grad(), b.input(1)));
                                     if (b.needs(2))
                                       b.set(2, sum(maskedFill(b.grad(), b.input(1))));
                                   }};

constexpr Derivative AddedProduct{factors(1, 2), [](Backward &b) {
                                    if (b.needs(0))
                                      b.set(0, b.grad());
                                    for (int index : {1, 2})
                                      if (b.needs(index))
                                        b.set(index, b.grad() * (b.input(3 - index) * C));
                                  }};

constexpr Derivative ConstantBlend{Nothing, [](Backward &b) {
                                     for (int index : {1, 0})
                                       if (b.needs(index))
                                         b.set(index, b.grad() * C);
                                   }};

constexpr Derivative Blend{inputFor(0, 2) | inputFor(1, 2) | input(2), [](Backward &b) {
                             if (b.needs(1))
                               b.set(1, b.grad() * b.input(2));
                             if (b.needs(0))
                               b.set(0, b.grad() * (C - b.input(2)));
                             if (b.needs(2))
                               b.set(2, b.grad() * (b.input(1) - b.input(0)));
                           }};

enum class Yields : uint8_t { Promoted, Floating, Integral, Bool };

struct BinaryOperator {
  StringRef name;
  Yields yields;
  const Derivative *derivative;
  /// Whether Python wraps a number in a tensor before the call, and not the kernel inside it.
  bool wrapsNumbers = false;
  StringRef extraParameters = "";
  Cast cast = Cast::None;
};

constexpr auto BinaryOperators = std::to_array<BinaryOperator>({
    {"add", Yields::Promoted, &PassesThrough, true, ", *, alpha=1"},
    {"sub", Yields::Promoted, &Subtraction, true, ", *, alpha=1"},
    {"mul", Yields::Promoted, &Multiplication, true},
    {"div", Yields::Floating, &Division, true, ", *, rounding_mode=None|'floor'|'trunc'"},
    {"true_divide", Yields::Floating, &Division, true},
    {"floor_divide", Yields::Promoted, &IsFlat, true},
    {"remainder", Yields::Promoted, &Remainder},
    {"fmod", Yields::Promoted, &Remainder},
    {"maximum", Yields::Promoted, &Extremum},
    {"minimum", Yields::Promoted, &Extremum},
    {"atan2", Yields::Floating, &Angle, false, "", Cast::WidestOnCuda},
    {"bitwise_and", Yields::Integral, nullptr},
    {"bitwise_or", Yields::Integral, nullptr},
    {"bitwise_xor", Yields::Integral, nullptr},
    {"bitwise_left_shift", Yields::Integral, nullptr},
    {"bitwise_right_shift", Yields::Integral, nullptr},
    {"eq", Yields::Bool, nullptr},
    {"ne", Yields::Bool, nullptr},
    {"lt", Yields::Bool, nullptr},
    {"le", Yields::Bool, nullptr},
    {"gt", Yields::Bool, nullptr},
    {"ge", Yields::Bool, nullptr},
    {"logical_and", Yields::Bool, nullptr},
    {"logical_or", Yields::Bool, nullptr},
    {"logical_xor", Yields::Bool, nullptr},
});

Object binary(Arguments &a) {
  BinaryOperator op = BinaryOperators[a.variant];
  if (a.has("rounding_mode"))
    op = {"div", Yields::Promoted, &IsFlat, true};
  if (a.has("alpha") && a.real("alpha") != 1)
    op.derivative = &ScaledAddition;
  bool isReflected = op.name == "sub" && a["input"].isNumber();
  op.wrapsNumbers &= !isReflected;
  SmallVector<Tensor, 2> operands;
  const Object *number = nullptr;
  for (const Object &value : ArrayRef(a.values).take_front(2)) {
    if (value.isNumber() && !op.wrapsNumbers && !number)
      number = &value;
    else if (value.isNumber() || value.is<Tensor>())
      operands.push_back(operand(*a.builder, value));
    else
      value.reject(fmt::format("an operand of `{}`", op.name), "a tensor or a number");
  }
  DType dtype = number ? withNumber(operands[0].dtype(), *number) : resultType(operands);
  if (op.yields == Yields::Integral && isInexact(dtype))
    fail(Diag::DtypeMismatch, "`{}` needs integers or `bool`, not `{}`", op.name, dtype);
  if (op.name == "sub" && llvm::any_of(operands, [](auto &t) { return t.dtype() == DType::Bool; }))
    fail(Diag::DtypeMismatch, "a `bool` tensor cannot be subtracted; invert a mask with `~`");
  dtype = op.yields == Yields::Bool       ? DType::Bool
          : op.yields == Yields::Floating ? orFloat(dtype)
                                          : dtype;
  const Derivative *derivative = isReflected               ? &Scaling
                                 : number && op.derivative ? &PassesThrough
                                                           : op.derivative;
  return elementwise(op.name, operands, dtype, derivative, a.isInPlace);
}

Object power(Arguments &a) {
  if (a["input"].isNumber()) {
    const Tensor &exponent = a.tensor("exponent");
    return Kernel({"pow", OpClass::Pointwise, &ConstantBase}, exponent)
        .make({withNumber(exponent.dtype(), a["input"]), exponent.shape()});
  }
  const Tensor &base = a.input();
  const Size *whole = a["exponent"].get<Size>();
  const Derivative &ofConstant = whole && whole->identical(2) ? WholeExponent<2> : ConstantExponent;
  if (!a["exponent"].is<Tensor>())
    return elementwise("pow", base, withNumber(base.dtype(), a["exponent"]), &ofConstant,
                       a.isInPlace);
  SmallVector<Tensor, 2> operands{base, a.tensor("exponent")};
  return elementwise("pow", operands, resultType(operands), &Power, a.isInPlace);
}

Object clamp(Arguments &a) {
  SmallVector<Tensor, 3> operands{a.input()};
  DType dtype = a.input().dtype();
  int bounds = 0;
  for (StringRef name : {"min", "max"}) {
    if (!a.has(name))
      continue;
    ++bounds;
    if (a[name].is<Tensor>())
      operands.push_back(a.tensor(name));
    dtype = a[name].is<Tensor>() ? resultType(operands) : withNumber(dtype, a[name]);
  }
  if (bounds == 0)
    fail(Diag::MissingArgument, "`{}` needs `min` or `max`", a.signature->name);
  const Derivative &derivative = operands.size() > 1 ? TensorBounds
                                 : bounds == 2       ? TwoBounds
                                                     : OneBound;
  return elementwise("clamp", operands, dtype, &derivative, a.isInPlace);
}

/// A number on either side becomes a scalar tensor of the result's dtype.
Tensor choose(const Tensor &condition, const Object &a, const Object &b) {
  Builder &builder = condition.builder();
  if (a.is<Tensor>() && b.is<Tensor>())
    return where(condition, a.tensor(""), b.tensor(""));
  DType dtype = a.is<Tensor>()   ? withNumber(a.tensor("").dtype(), b)
                : b.is<Tensor>() ? withNumber(b.tensor("").dtype(), a)
                                 : withNumber(withNumber(DType::Bool, a), b);
  auto side = [&](const Object &value) {
    llvm::SaveAndRestore role(builder.at.role, Role::Scalar);
    return value.is<Tensor>() ? value.tensor("") : fresh(builder, "scalar", {dtype, {}});
  };
  Tensor first = side(a);
  return where(condition, first, side(b));
}

Tensor fillWhere(const Tensor &input, const Tensor &mask, const Tensor &value, bool isInPlace) {
  requireDType(mask, DType::Bool, "the mask of `masked_fill`");
  if (value)
    requireRank(value, 0, 0, "the value of `masked_fill`");
  Kernel kernel({"masked_fill", OpClass::Pointwise, &MaskedFilling}, {input, mask, value});
  if (!isInPlace)
    return kernel.make(
        {input.dtype(), broadcastShapes(input.builder(), input.shape(), mask.shape())});
  requireBroadcastsTo(mask, input.shape(), "the mask");
  return kernel.overwrite();
}

Object lerp(Arguments &a) {
  SmallVector<Tensor, 3> operands{a.input(), a.tensor("end")};
  requireSameDType(operands[0], operands[1], "lerp");
  if (!a["weight"].isNumber())
    operands.push_back(a.tensor("weight"));
  return elementwise("lerp", operands, a.input().dtype(),
                     operands.size() == 3 ? &Blend : &ConstantBlend, a.isInPlace);
}

Tensor promoted(StringRef name, ArrayRef<Tensor> operands, const Derivative &derivative,
                bool isInPlace = false) {
  return elementwise(name, operands, resultType(operands), &derivative, isInPlace);
}

} // namespace

Tensor operator+(const Tensor &a, const Tensor &b) {
  return promoted("add", {a, b}, PassesThrough);
}
Tensor operator-(const Tensor &a, const Tensor &b) { return promoted("sub", {a, b}, Subtraction); }
Tensor operator*(const Tensor &a, const Tensor &b) {
  return promoted("mul", {a, b}, Multiplication);
}
Tensor operator/(const Tensor &a, const Tensor &b) {
  return elementwise("div", {a, b}, orFloat(resultType({a, b})), &Division);
}
Tensor operator-(const Tensor &a) { return unary("neg", a); }
Tensor operator+(const Tensor &a, Constant) { return promoted("add", a, PassesThrough); }
Tensor operator*(const Tensor &a, Constant) { return promoted("mul", a, Scaling); }
Tensor operator-(Constant, const Tensor &a) { return promoted("rsub", a, Scaling); }

namespace ops {

Tensor addInPlace(const Tensor &a, const Tensor &b) {
  return promoted("add", {a, b}, PassesThrough, true);
}
Tensor addInPlace(const Tensor &a, Constant) { return promoted("add", a, PassesThrough, true); }
Tensor subtractInPlace(const Tensor &a, const Tensor &b) {
  return promoted("sub", {a, b}, Subtraction, true);
}
Tensor mulInPlace(const Tensor &a, const Tensor &b) {
  return promoted("mul", {a, b}, Multiplication, true);
}
Tensor mulInPlace(const Tensor &a, Constant) { return promoted("mul", a, Scaling, true); }
Tensor pow(const Tensor &base, Constant) { return promoted("pow", base, ConstantExponent); }
Tensor minimum(const Tensor &a, const Tensor &b) { return promoted("minimum", {a, b}, Extremum); }
Tensor maximum(const Tensor &a, const Tensor &b) { return promoted("maximum", {a, b}, Extremum); }
Tensor clampMin(const Tensor &input, bool isInPlace) {
  return promoted("clamp", input, OneBound, isInPlace);
}

Tensor where(const Tensor &condition, const Tensor &a, const Tensor &b) {
  requireDType(condition, {DType::Bool, DType::U8}, "the condition of `where`");
  return elementwise("where", {condition, a, b}, resultType({a, b}), &Selection);
}

Tensor whereElseConstant(const Tensor &condition, const Tensor &value) {
  return choose(condition, value, 0);
}

Tensor maskedFill(const Tensor &input, const Tensor &mask, bool isInPlace) {
  return fillWhere(input, mask, {}, isInPlace);
}

} // namespace ops

void registerArithmetic(Registry &registry) {
  registry.describe(
      "Arithmetic",
      "Operands broadcast, and their dtypes promote as in PyTorch. Python's operators "
      "call these. A result keeps the order of its operands' strides.");
  for (auto [index, op] : llvm::enumerate(BinaryOperators))
    registry
        .function(TensorOp | InPlace,
                  fmt::format("{}(input, other{})", op.name, op.extraParameters), binary,
                  static_cast<int>(index))
        .cast = op.cast;
  registry.function(TensorOp | InPlace, "pow(input, exponent)", power).cast = Cast::FloatOnCuda;
  registry
      .function(TensorOp | InPlace, "square(input)",
                [](Arguments &a) -> Object {
                  return promoted("pow", a.input(), WholeExponent<2>, a.isInPlace);
                })
      .cast = Cast::FloatOnCuda;
  for (StringRef signature : {"clamp(input, min=None, max=None)", "clip(input, min=None, max=None)",
                              "clamp_min(input, min)", "clamp_max(input, max)"})
    registry.function(TensorOp | InPlace, signature, clamp);
  auto whereOperands = [](Arguments &a) -> Object {
    if (!a.has("input") && !a.has("other"))
      return call("nonzero", *a.builder, {{a["condition"]}, {true, "as_tuple"}});
    return choose(a.tensor("condition"), a["input"], a["other"]);
  };
  registry.function(Torch, "where(condition, input=None, other=None)", whereOperands);
  registry.function(Method, "where(input, condition, other)", whereOperands);
  registry.function(TensorOp | InPlace, "masked_fill(input, mask, value)",
                    [](Arguments &a) -> Object {
                      Tensor value = a["value"].isNumber() ? Tensor() : a.tensor("value");
                      return fillWhere(a.input(), a.tensor("mask"), value, a.isInPlace);
                    });
  registry.function(TensorOp | InPlace, "lerp(input, end, weight)", lerp);
  registry
      .function(TensorOp | InPlace, "addcmul(input, tensor1, tensor2, *, value=1)",
                [](Arguments &a) -> Object {
                  return promoted("addcmul", {a.input(), a.tensor("tensor1"), a.tensor("tensor2")},
                                  AddedProduct, a.isInPlace);
                })
      .cast = Cast::WidestOnCuda;
}

} // namespace willfit
