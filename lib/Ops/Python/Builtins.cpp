// Python's own functions, and those of `math` that are not also functions of a tensor.
#include "Ops/Operators.h"
#include "Ops/Python/Python.h"
#include "Support/Limits.h"

#include <cmath>

namespace willfit {

using namespace python;

namespace {

Object listLike(std::vector<Object> items, Size symbolicLength) {
  Object list = Object::list(std::move(items));
  list.shared<Sequence>()->symbolicLength = symbolicLength;
  return list;
}

Object range(Arguments &a) {
  Size start = a.has("stop") ? a.size("start") : 0;
  Size stop = a.size(a.has("stop") ? "stop" : "start");
  Size step = a.size("step");
  if (step == 0)
    a.reject("step", "the step of a range cannot be zero");
  Size count = std::max<Size>(-floorDiv(start - stop, step), 0);
  if (count > static_cast<int64_t>(limits::ListLength))
    fail(Diag::LimitExceeded, "this range has {} items, and the limit is {}", count,
         limits::ListLength);
  std::vector<Object> items;
  for (int64_t i = 0, length = count.pin(); i < length; ++i)
    items.emplace_back(start + step * i);
  return listLike(std::move(items), count);
}

Object length(Arguments &a) {
  if (a["value"].is<Tensor>())
    return a.input().size(0);
  if (a["value"].is<StringRef>())
    return static_cast<int64_t>(a.string("value").size());
  return static_cast<int64_t>(iterate(a["value"])->items.size());
}

/// The arguments of a Python function that is to be PyTorch's, because it was given a tensor.
Object asTorch(Arguments &a) {
  ArgumentList given;
  for (auto [parameter, value, range] : llvm::zip(a.signature->parameters, a.values, a.ranges)) {
    if (parameter.isVariadic)
      for (const Object &item : iterate(value)->items)
        given.push_back({item, {}, range});
    else if (!value.is<None>())
      given.push_back({value, parameter.isKeywordOnly ? parameter.name : "", range, range});
  }
  return (*Registry::get().findFunction(a.signature->name, Torch))(given, *a.builder);
}

Object extremeItem(Arguments &a) {
  if (a["first"].is<Tensor>())
    return asTorch(a);
  std::vector<Object> items = iterate(a["rest"])->items;
  if (items.empty())
    items = iterate(a["first"])->items;
  else
    items.insert(items.begin(), a["first"]);
  if (items.empty())
    fail(Diag::InvalidArgument, "`{}` of an empty sequence", a.signature->name);
  Object best = items.front();
  for (const Object &item : items)
    if (binaryOperator(a.signature->name == "min" ? "<" : ">", item, best, *a.builder).truth())
      best = item;
  return best;
}

Object fold(const Object &values, Object total, StringRef op, Builder &builder) {
  std::shared_ptr<Sequence> sequence = iterate(values);
  for (const Object &item : sequence->items)
    total = binaryOperator(op, total, item, builder);
  return total;
}

Object total(Arguments &a) {
  if (a["first"].is<Tensor>())
    return asTorch(a);
  const std::vector<Object> &rest = iterate(a["rest"])->items;
  return fold(a["first"], rest.empty() ? Object(0) : rest.front(), "+", *a.builder);
}

Object quantify(Arguments &a) {
  if (a["first"].is<Tensor>())
    return asTorch(a);
  bool isAny = a.signature->name == "any";
  return llvm::any_of(iterate(a["first"])->items,
                      [&](const Object &item) { return item.truth() == isAny; }) == isAny;
}

Object rounded(Arguments &a) {
  StringRef name = a.signature->name;
  const Object &value = a["value"];
  if (value.is<Tensor>() && name == "round")
    return ops::unary("round", a.input());
  double number = a.real("value");
  if (value.isInteger())
    return a.size("value");
  // A step's `item()` gives a number that is not known, and rounding leaves it so.
  if (std::isnan(number))
    return value;
  if (a.has("ndigits")) {
    double scale = std::pow(10.0, a.real("ndigits"));
    return Real{std::nearbyint(number * scale) / scale, value.get<Real>()->numerator};
  }
  const Real &real = *value.get<Real>();
  bool roundsUp = name == "ceil" || (name == "trunc" && number < 0);
  if (name != "round" && real.denominator > 0)
    return roundsUp ? -floorDiv(-real.numerator, real.denominator)
                    : floorDiv(real.numerator, real.denominator);
  real.numerator.pin();
  return ops::scaleSize(1, name == "round" ? std::nearbyint(number)
                           : roundsUp      ? std::ceil(number)
                                           : std::floor(number));
}

Object zip(Arguments &a) {
  std::shared_ptr<Sequence> first = iterate(a["first"]);
  SmallVector<std::shared_ptr<Sequence>> columns{first};
  // As they were passed, since binding spreads a lone sequence over `*rest`.
  for (const Argument &other : a.passed.drop_front())
    if (other.keyword.empty())
      columns.push_back(iterate(other.value));
  std::vector<Object> rows;
  auto hasRow = [&](const auto &column) { return rows.size() < column->items.size(); };
  while (llvm::all_of(columns, hasRow)) {
    std::vector<Object> row;
    for (const auto &column : columns)
      row.push_back(column->items[rows.size()]);
    rows.push_back(Object::tuple(std::move(row)));
  }
  if (a.flag("strict") && llvm::any_of(columns, hasRow))
    fail(Diag::InvalidArgument, "the arguments of a strict `zip` differ in length");
  return listLike(std::move(rows), first->symbolicLength);
}

Object enumerate(Arguments &a) {
  std::shared_ptr<Sequence> sequence = iterate(a["values"]);
  std::vector<Object> pairs;
  for (const Object &item : sequence->items)
    pairs.push_back(Object::tuple({a.size("start") + std::ssize(pairs), item}));
  return listLike(std::move(pairs), sequence->symbolicLength);
}

Object copySequence(Arguments &a) {
  std::shared_ptr<Sequence> sequence = iterate(a.has("values") ? a["values"] : Object::list({}));
  Object copy = listLike(sequence->items, sequence->symbolicLength);
  copy.shared<Sequence>()->isList = a.signature->name != "tuple";
  if (a.signature->name == "reversed")
    std::ranges::reverse(copy.shared<Sequence>()->items);
  return copy;
}

} // namespace

void registerPython(Registry &registry) {
  registry.describe("Python's functions",
                    "Given a tensor first, `min`, `max`, `sum`, `any` and `all` are PyTorch's. "
                    "`int`, `float` and `bool` convert when called, and otherwise name dtypes.");
  registry.function(Python, "range(start, stop=None, step=1)", range);
  registry.function(Python, "len(value)", length);
  constexpr StringRef Reducing = "(first, *rest, dim=None, keepdim=None, dtype=None)";
  for (StringRef name : {"min", "max"})
    registry.function(Python, name.str() + Reducing.str(), extremeItem);
  registry.function(Python, "sum" + Reducing.str(), total);
  for (StringRef name : {"any", "all"})
    registry.function(Python, name.str() + Reducing.str(), quantify);
  registry.function(Python, "abs(value)", [](Arguments &a) -> Object {
    if (a["value"].is<Tensor>())
      return ops::unary("abs", a.input());
    return binaryOperator("<", a["value"], 0, *a.builder).truth()
               ? unaryOperator("-", a["value"], *a.builder)
               : a["value"];
  });
  registry.function(Python, "round(value, ndigits=None)", rounded);
  registry.function(Python, "enumerate(values, start=0)", enumerate);
  registry.function(Python, "zip(first, second=None, *rest, strict=False)", zip);
  for (StringRef name : {"reversed", "list", "tuple"})
    registry.function(Python, name.str() + "(values=None)", copySequence);
  registry.function(Python, "str(value)", [](Arguments &a) -> Object {
    if (a["value"].hasUnknown())
      return Unknown();
    const Size *size = a["value"].get<Size>();
    return a["value"].is<StringRef>() ? a["value"]
                                      : a.builder->module.strings.save(
                                            size ? std::to_string(size->pin()) : a["value"].repr());
  });
  for (StringRef name : {"floor", "ceil", "trunc"})
    registry.function(Math, name.str() + "(value)", rounded);
  registry.function(Math, "prod(values)",
                    [](Arguments &a) { return fold(a["values"], 1, "*", *a.builder); });
  registry.function(Math, "pow(base, exponent)", [](Arguments &a) {
    return binaryOperator("**", binaryOperator("*", a["base"], 1.0, *a.builder), a["exponent"],
                          *a.builder);
  });
  registry.function(Method, "item(input)", [](Arguments &a) -> Object {
    fail(Diag::DataDependent, "`item` reads the contents of the tensor {}", a.input().str());
  });
}

} // namespace willfit
