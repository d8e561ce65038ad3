// Complex numbers: making them, and taking them apart. Their arithmetic is that of other tensors.
#include "Ops/Tensors/Complex.h"

#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

namespace {

Tensor asComplex(const Tensor &input);
constexpr Derivative ToComplex{saves::Nothing,
                               [](Backward &b) { b.set(0, asReal(contiguous(b.grad()))); }};
constexpr Derivative ToReal{saves::Nothing,
                            [](Backward &b) { b.set(0, asComplex(contiguous(b.grad()))); }};

constexpr Derivative FromParts{saves::Nothing, [](Backward &b) {
                                 for (int index : {1, 0})
                                   if (b.needs(index))
                                     b.set(index, realPart(b.grad()));
                               }};

void polarBackward(Backward &b) {
  if (b.needs(0))
    b.set(0, realPart(b.grad() * unary("sign", b.result())));
  if (b.needs(1))
    b.set(1, realPart(b.grad() * (b.result() * C)));
}
constexpr Derivative FromPolar{saves::result(0), polarBackward};

void phaseBackward(Backward &b) {
  if (!isComplex(b.input().dtype()))
    return b.set(0, zerosLike(b.input()));
  Tensor length = unary("abs", b.input());
  Tensor squared = pow(length, C);
  Tensor scaled = b.grad() * b.input();
  Tensor quotient = scaled / squared;
  Tensor turned = quotient * C;
  b.set(0, whereElseConstant(compare("eq", b.input()), turned));
}
constexpr Derivative Phase{saves::input(0), phaseBackward};

Tensor asComplex(const Tensor &input) {
  requireDType(input, {DType::F32, DType::F64}, "the input of `view_as_complex`");
  if (input.size(-1) != 2 || input.type().strides.back() != 1)
    fail(Diag::ShapeMismatch, "`view_as_complex` needs a packed last axis of 2, but gets {}",
         input.str());
  TensorType type(complexType(input.dtype()), ArrayRef(input.shape()).drop_back());
  for (auto [stride, original] : llvm::zip(type.strides, input.type().strides))
    stride = floorDiv(original, 2);
  return Kernel({"view_as_complex", OpClass::View, &ToComplex}, input).view(type);
}

/// `complex` or, as the variant, `polar`.
Object joinParts(Arguments &a) {
  StringRef name = a.signature->name;
  const Tensor &second = a.tensor(a.signature->parameters[1].name);
  requireSameDType(a.input(), second, name);
  requireDType(a.input(), {DType::F32, DType::F64}, fmt::format("the input of `{}`", name));
  return elementwise(name, {a.input(), second}, complexType(second.dtype()),
                     a.variant ? &FromPolar : &FromParts);
}

Object imaginaryPart(Arguments &a) {
  requireDType(a.input(), {DType::C64, DType::C128}, "the input of `imag`");
  return realPart(a.input());
}

Object phaseOf(Arguments &a) {
  const Tensor &input = a.input();
  DType dtype = isInexact(input.dtype()) ? realType(input.dtype()) : DType::F32;
  // The kernel gives complex numbers, whose real parts are then copied out.
  return Kernel({"angle", OpClass::Pointwise, &Phase}, input)
      .scratch(isComplex(input.dtype()) ? input.type().bytes() : 0)
      .make(input.type().like(dtype));
}

Object conjugate(Arguments &a) {
  const Tensor &input = a.input();
  if (!isComplex(input.dtype()))
    return input;
  return Kernel({"conj", OpClass::View, &PassesThrough}, input).view(input.type());
}

Object conjugateCopy(Arguments &a) {
  static constexpr Derivative Conjugation{saves::Nothing, rules::elementwise};
  const Tensor &input = a.input();
  return isComplex(input.dtype()) ? elementwise("conj_physical", input, input.dtype(), &Conjugation)
                                  : input;
}

} // namespace

Tensor ops::asReal(const Tensor &input) {
  requireDType(input, {DType::C64, DType::C128}, "the input of `view_as_real`");
  TensorType type = input.type();
  type.dtype = realType(type.dtype);
  for (Size &stride : type.strides)
    stride *= 2;
  type.shape.push_back(2);
  type.strides.push_back(1);
  return Kernel({"view_as_real", OpClass::View, &ToReal}, input).view(type);
}

Tensor ops::realPart(const Tensor &input) {
  return isComplex(input.dtype()) ? select(asReal(input), -1) : input;
}

void registerComplex(Registry &registry) {
  registry.describe("Complex numbers",
                    "Tensors and parameters may be `c64` or `c128`, and arithmetic and products "
                    "take them. These make new tensors. There is no literal such as `1j`: "
                    "`ones([], dtype=c64)` takes its place.");
  registry.function(Torch, "complex(real, imag)", joinParts);
  registry.function(Torch, "polar(abs, angle)", joinParts, 1).cast = Cast::FloatOnCpu;
  registry.function(TensorOp, "angle(input)", phaseOf);
  registry.function(TensorOp, "conj_physical(input)", conjugateCopy);
  for (auto [name, dtype] : {std::pair("cfloat", DType::C64), std::pair("cdouble", DType::C128)})
    registry.function(
        Method, fmt::format("{}(input)", name),
        [](Arguments &a) -> Object { return to(a.input(), static_cast<DType>(a.variant)); },
        static_cast<int>(dtype));

  registry.describe("Complex numbers", "These allocate nothing. A kernel that reads a conjugate "
                                       "copies it while it runs, which counts as scratch.");
  registry.function(Torch, "view_as_complex(input)",
                    [](Arguments &a) -> Object { return asComplex(a.input()); });
  registry.function(Torch, "view_as_real(input)",
                    [](Arguments &a) -> Object { return asReal(a.input()); });
  for (Scope scope : {Torch, Property}) {
    registry.function(scope, "real(input)",
                      [](Arguments &a) -> Object { return realPart(a.input()); });
    registry.function(scope, "imag(input)", imaginaryPart);
  }
  registry.function(TensorOp, "conj(input)", conjugate);
  registry.function(TensorOp, "is_complex(input)",
                    [](Arguments &a) -> Object { return isComplex(a.input().dtype()); });
}

} // namespace willfit
