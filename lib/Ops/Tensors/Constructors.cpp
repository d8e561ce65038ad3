// New tensors: from nothing, from data, or as casts and copies of others.
#include "Ops/Operators.h"

#include <cmath>

namespace willfit {

using namespace ops;

namespace {

constexpr Derivative Copying{saves::Nothing, [](Backward &b) {
                               if (b.needs(0))
                                 b.set(0, zerosLike(b.grad()));
                               if (b.needs(1))
                                 b.set(1, to(b.grad(), b.inputType(1).dtype));
                             }};

constexpr StringRef Options = "dtype=None, device=None, requires_grad=False";
constexpr StringRef Formats = "'contiguous_format'|'channels_last'|'channels_last_3d'";

DType dtypeOfNumber(const Object &value) {
  if (!value.isNumber())
    value.reject("the value of a new tensor", "a number");
  return value.is<bool>() ? DType::Bool : value.is<Size>() ? DType::I64 : DType::F32;
}

Tensor construct(Arguments &a, const TensorType &type) {
  if (a.signature->name.starts_with("rand") && !a.signature->name.starts_with("randint") &&
      a.signature->name != "randperm" && !isInexact(type.dtype))
    fail(Diag::DtypeMismatch, "`{}` makes floating-point tensors, not `{}`", a.signature->name,
         type.dtype);
  Tensor made = fresh(*a.builder, a.signature->name, type);
  if (!a.flag("requires_grad"))
    return made;
  if (!isInexact(type.dtype))
    a.reject("requires_grad", fmt::format("a tensor of `{}` cannot have a gradient", type.dtype));
  // Autodiff knows a leaf by this name.
  made->requiresGrad = true;
  return Kernel({"requires_grad_", OpClass::View, &PassesThrough, trait::MakesLeaf}, made)
      .alias(type);
}

/// `zeros`, `full`, `x.new_ones` and their like.
Object ofSize(Arguments &a) {
  DType fallback = a.takes("input")        ? a.input().dtype()
                   : a.takes("fill_value") ? dtypeOfNumber(a["fill_value"])
                                           : DType::F32;
  return construct(a, {a.dtype().value_or(fallback), a.sizes("size")});
}

Object like(Arguments &a) { return construct(a, a.input().type().like(a.dtype())); }

Object randomIntegers(Arguments &a) {
  return construct(a, {a.dtype().value_or(DType::I64), a.sizes(a.has("size") ? "size" : "high")});
}

Object arange(Arguments &a) {
  Object start = a.has("end") && a.has("start") ? a["start"] : Object(0);
  const Object &end = a.has("end") ? a["end"] : a["start"];
  double step = a.real("step");
  if (step == 0)
    a.reject("step", "`step` cannot be zero");
  bool isIntegral = start.isInteger() && end.isInteger() && a["step"].isInteger();
  auto pinned = [](const Object &bound) {
    double value = bound.real("a bound of `arange`");
    (bound.is<Real>() ? bound.get<Real>()->numerator : bound.size("")).pin();
    return value;
  };
  Size count = 0;
  if (isIntegral) {
    count = -floorDiv(start.size("") - end.size(""), a.size("step"));
  } else if (auto fraction = asFraction(step); fraction && end.isInteger() && pinned(start) == 0) {
    count = -floorDiv(-end.size("") * fraction->second, fraction->first);
  } else {
    count = -scaleSize(1, (pinned(start) - pinned(end)) / step);
  }
  if (count < 0)
    fail(Diag::InvalidArgument, "`arange` steps away from its end");
  return construct(a, {a.dtype().value_or(isIntegral ? DType::I64 : DType::F32), count});
}

std::optional<MemoryFormat> memoryFormat(const Arguments &a) {
  if (!a.has("memory_format"))
    return std::nullopt;
  StringRef name = a.string("memory_format");
  if (name == "contiguous_format")
    return MemoryFormat::Contiguous;
  int rank = name == "channels_last" ? 4 : 5;
  requireRank(a.input(), rank, rank, fmt::format("`{}`", name));
  return MemoryFormat::ChannelsLast;
}

/// `to` takes a dtype, a device, both, or a tensor to match.
Object convert(Arguments &a) {
  const Tensor &input = a.input();
  std::optional<DType> dtype = a.dtype();
  a["arguments"].forEachLeaf([&](const Object &value) {
    if (value.is<DType>() || value.is<Tensor>())
      dtype = value.is<DType>() ? *value.get<DType>() : value.tensor("").dtype();
    else if (!value.is<StringRef>())
      value.reject("an argument of `to`", "a dtype, a device or a tensor");
    else if (std::optional<DType> named = findDType(value.string("")))
      dtype = named;
  });
  std::optional<MemoryFormat> format = memoryFormat(a);
  TensorType type =
      format ? TensorType(input.dtype(), input.shape(), *format) : input.type().like();
  type.dtype = dtype.value_or(type.dtype);
  if (type.dtype == input.dtype() && !a.flag("copy") &&
      (!format || input.type().suggestedFormat() == format))
    return input;
  return Kernel({"to", OpClass::Pointwise, &PassesThrough}, input).make(type);
}

Object randomLike(Arguments &a) {
  requireFloating(a.input(), a.signature->name);
  if (a.isInPlace)
    return fill(a.input(), a.signature->name);
  return Kernel({a.signature->name, OpClass::Opaque, &IsFlat}, a.input())
      .make({a.input().dtype(), a.input().shape()});
}

/// The kernel has noise, or running sums, as large as its input.
Object multinomial(Arguments &a) {
  const Tensor &weights = a.input();
  requireRank(weights, 1, 2, "`multinomial`");
  requireFloating(weights, "multinomial");
  Shape shape = weights.shape();
  shape.back() = a.positive("num_samples");
  if (!a.flag("replacement") && shape.back() > weights.size(-1))
    a.reject("num_samples", fmt::format("{} samples cannot be drawn from {} without replacement",
                                        shape.back(), weights.size(-1)));
  return Kernel({"multinomial"}, weights).scratch(weights.type().bytes()).make({DType::I64, shape});
}

} // namespace

namespace ops {

Tensor fresh(Builder &builder, StringRef name, const TensorType &type) {
  return Kernel(name, builder).make(type);
}

Tensor zeros(Builder &builder, DType dtype, ArrayRef<Size> shape) {
  return fresh(builder, "zeros", {dtype, shape});
}

Tensor zerosLike(const Tensor &input) {
  return fresh(input.builder(), "zeros", input.type().like());
}

Tensor to(const Tensor &input, DType dtype) {
  if (input.dtype() == dtype)
    return input;
  // A quantized weight expands to whichever dtype is asked for.
  if (input.builder().storageOf(input).isQuantized())
    return Kernel({"to", OpClass::View}, input).alias({dtype, input.shape(), input.type().strides});
  return Kernel({"to", OpClass::Pointwise, &PassesThrough}, input).make(input.type().like(dtype));
}

Tensor clone(const Tensor &input, std::optional<MemoryFormat> format) {
  return Kernel({"clone", OpClass::Pointwise, &PassesThrough}, input)
      .make(format ? TensorType(input.dtype(), input.shape(), *format) : input.type().like());
}

Tensor contiguous(const Tensor &input, MemoryFormat format) {
  return input.type().isContiguous(format) ? input : clone(input, format);
}

Tensor copyInto(const Tensor &target, const Tensor &source) {
  requireBroadcastsTo(source, target.shape(), "the value to store");
  return Kernel({"copy", OpClass::Pointwise, &Copying}, {target, source}).overwrite();
}

Tensor fill(const Tensor &target, StringRef name) {
  return Kernel({name, OpClass::Pointwise, &IsFlat}, target).overwrite();
}

Tensor tensorFromData(Builder &builder, const Object &data, std::optional<DType> dtype) {
  DType widest = DType::Bool;
  int64_t count = 0;
  data.forEachLeaf([&](const Object &leaf) {
    widest = std::max(widest, dtypeOfNumber(leaf));
    ++count;
  });
  Shape shape;
  for (const Sequence *level = data.shared<Sequence>(); level;) {
    shape.emplace_back(static_cast<int64_t>(level->items.size()));
    level = level->items.empty() ? nullptr : level->items.front().shared<Sequence>();
  }
  if (product(shape) != count)
    fail(Diag::ShapeMismatch, "the lists of a tensor must have equal lengths");
  return fresh(builder, "tensor", {dtype.value_or(count == 0 ? DType::F32 : widest), shape});
}

} // namespace ops

void registerConstructors(Registry &registry) {
  registry.describe(
      "Constructors",
      "New tensors, in f32 unless their values are integers. `device` is accepted and ignored.");
  auto add = [&](unsigned scopes, StringRef start, Builtin::Call call) {
    registry.function(scopes, fmt::format("{}, {})", start, Options), call);
  };
  for (StringRef name : {"zeros", "ones", "empty", "rand", "randn"}) {
    add(Torch, name.str() + "(*size", ofSize);
    add(Torch, name.str() + "_like(input, *", like);
    if (!name.starts_with("rand"))
      add(Method, fmt::format("new_{}(input, *size", name), ofSize);
  }
  add(Torch, "full(size, fill_value, *", ofSize);
  add(Torch, "full_like(input, fill_value, *", like);
  add(Method, "new_full(input, size, fill_value, *", ofSize);
  add(Torch, "randint(low=0, high=None, size=None, *", randomIntegers);
  add(Torch, "randint_like(input, low=0, high=None, *", like);
  add(Torch, "randperm(n, *", [](Arguments &a) -> Object {
    return construct(a, {a.dtype().value_or(DType::I64), a.size("n")});
  });
  add(Torch, "arange(start=None, end=None, step=1, *", arange);
  for (StringRef start :
       {"linspace(start, end, steps, *", "logspace(start, end, steps, base=10.0, *"})
    add(Torch, start, [](Arguments &a) -> Object {
      return construct(a, {a.dtype().value_or(DType::F32), a.size("steps")});
    });
  for (StringRef name : {"hann", "hamming", "blackman", "bartlett"})
    add(Torch, name.str() + "_window(window_length, periodic=True, *", [](Arguments &a) -> Object {
      return construct(a, {a.dtype().value_or(DType::F32), a.size("window_length")});
    });
  add(Torch, "eye(n, m=None, *", [](Arguments &a) -> Object {
    return construct(
        a, {a.dtype().value_or(DType::F32), {a.size("n"), a.size(a.has("m") ? "m" : "n")}});
  });
  add(Torch, "tensor(data, *", [](Arguments &a) -> Object {
    if (a["data"].is<Tensor>())
      return construct(a, a.input().type().like(a.dtype()));
    return tensorFromData(*a.builder, a["data"], a.dtype());
  });
  registry.function(TensorOp | InPlace, "bernoulli(input, p=None)", randomLike);
  registry.function(TensorOp, "multinomial(input, num_samples, replacement=False)", multinomial);
  for (StringRef signature : {"normal(input, mean=0, std=1)", "uniform(input, a=0, b=1)"})
    registry.function(InPlace, signature, randomLike);
  registry.function(InPlace, "fill(input, value)",
                    [](Arguments &a) -> Object { return fill(a.input()); });
  registry.function(InPlace, "zero(input)",
                    [](Arguments &a) -> Object { return fill(a.input(), "zero"); });

  registry.describe("Casts and copies", "A cast to the dtype that a tensor has, like `contiguous` "
                                        "of a contiguous tensor, returns the tensor itself.");
  registry.function(Method,
                    fmt::format("to(input, *arguments, dtype=None, device=None, "
                                "non_blocking=False, copy=False, memory_format=None|{})",
                                Formats),
                    convert);
  registry.function(Method, "type(input, dtype)", [](Arguments &a) -> Object {
    return to(a.input(), a.dtype().value_or(a.input().dtype()));
  });
  registry.function(Method, "type_as(input, other)", [](Arguments &a) -> Object {
    return to(a.input(), a.tensor("other").dtype());
  });
  registry.function(Method, "cuda(input)", [](Arguments &a) { return a["input"]; });
  static constexpr std::array<std::pair<StringRef, DType>, 10> Casts{{{"double", DType::F64},
                                                                      {"float", DType::F32},
                                                                      {"half", DType::F16},
                                                                      {"bfloat16", DType::BF16},
                                                                      {"long", DType::I64},
                                                                      {"int", DType::I32},
                                                                      {"short", DType::I16},
                                                                      {"char", DType::I8},
                                                                      {"byte", DType::U8},
                                                                      {"bool", DType::Bool}}};
  for (auto [name, dtype] : Casts)
    registry.function(
        Method, name.str() + "(input)",
        [](Arguments &a) -> Object { return to(a.input(), static_cast<DType>(a.variant)); },
        static_cast<int>(dtype));
  registry.function(Method, fmt::format("contiguous(input, memory_format={})", Formats),
                    [](Arguments &a) -> Object {
                      return contiguous(a.input(),
                                        memoryFormat(a).value_or(MemoryFormat::Contiguous));
                    });
  registry.function(TensorOp, fmt::format("clone(input, *, memory_format=None|{})", Formats),
                    [](Arguments &a) -> Object { return clone(a.input(), memoryFormat(a)); });
  registry.function(InPlace, "copy(input, src)",
                    [](Arguments &a) -> Object { return copyInto(a.input(), a.tensor("src")); });
}

} // namespace willfit
