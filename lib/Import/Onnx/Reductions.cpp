// Reductions, losses and `Einsum`.
#include "Import/Names.h"
#include "Import/Onnx/Translator.h"

#include <llvm/ADT/Sequence.h>

namespace willfit::onnx {

/// `{0}` is the input, and `{1}` the arguments that choose the axes.
static constexpr std::pair<StringRef, const char *> Reductions[] = {
    {"ReduceSum", "{0}.sum({1})"},
    {"ReduceMean", "{0}.mean({1})"},
    {"ReduceMax", "{0}.amax({1})"},
    {"ReduceMin", "{0}.amin({1})"},
    {"ReduceProd", "{0}.prod({1})"},
    {"ReduceL1", "{0}.norm(1, {1})"},
    {"ReduceL2", "{0}.norm(2, {1})"},
    {"ReduceLogSum", "{0}.sum({1}).log()"},
    {"ReduceLogSumExp", "{0}.logsumexp({1})"},
    {"ReduceSumSquare", "{0}.square().sum({1})"},
    {"ArgMax", "{0}.argmax({1})"},
    {"ArgMin", "{0}.argmin({1})"}};

static bool foldWhole(Call &c, const Shape &shape) {
  bool isExtreme = c.is("ReduceMax") || c.is("ReduceMin");
  bool isExact = !isFloating(c.dtype()) && (c.is("ReduceProd") || c.is("ReduceSum"));
  if (!c[0].isFoldable() || c.numbers(0).empty() || !product(shape).identical(1) ||
      !(isExtreme || isExact))
    return false;
  Number result = c.numbers(0).front();
  for (const Number &each : llvm::drop_begin(c.numbers(0)))
    if (isExact)
      result.size = c.is("ReduceSum") ? result.size + each.size : result.size * each.size;
    else if ((each.value() > result.value()) == c.is("ReduceMax"))
      result = each;
  c.fold(shape, {result});
  return true;
}

static void reduce(Call &c) {
  bool isIndex = c.node.type.starts_with("Arg"), keeps = c.integer("keepdims", 1);
  Shape given = isIndex ? Shape{c.integer("axis", 0)} : c.list(1, "axes").value_or(Shape());
  if (given.empty() && (c.integer("noop_with_empty_axes", 0) || c.rank(0) == 0))
    return c.forward(0);
  if (given.empty())
    for (int axis = 0; axis < c.rank(0); ++axis)
      given.push_back(axis);
  std::optional<Shape> shape = c[0].shape;
  if (shape) {
    std::vector<int> axes = c.axes(given, c.rank(0));
    for (int axis : llvm::reverse(axes))
      if (keeps)
        (*shape)[axis] = 1;
      else
        shape->erase(shape->begin() + axis);
    if (foldWhole(c, *shape))
      return;
    if (given.size() > 1)
      given.assign(axes.rbegin(), axes.rend());
  }
  const char *form =
      llvm::find_if(Reductions, [&](auto &each) { return c.is(each.first); })->second;
  std::string code = c.tensor(0);
  auto reduceOver = [&](ArrayRef<Size> axes) {
    std::string list = joinMapped(llvm::reverse(axes), [](Size axis) { return axis.str(); });
    code =
        fmt::format(fmt::runtime(form), code,
                    (axes.size() == 1 ? list : "[" + list + "]") + (keeps ? ", keepdim=True" : ""));
  };
  if (c.is("ReduceProd"))
    llvm::for_each(given, reduceOver);
  else
    reduceOver(given);
  // PyTorch sums integers as i64.
  if (!isIndex && !isInexact(c.dtype()) && c.dtype() != DType::I64)
    code += fmt::format(".to({})", c.dtype());
  c.emit(code, isIndex ? DType::I64 : c.dtype()).shape = shape;
}

static void loss(Call &c) {
  StringRef reduction = c.text("reduction", "mean");
  std::string scores = c.tensor(0);
  Value *logarithms = nullptr;
  if (c.is("SoftmaxCrossEntropyLoss")) {
    c.emit(fmt::format("log_softmax({}, dim=1)", scores)).shape = c[0].shape;
    logarithms = &c.take();
    scores = c.translator.spell(*logarithms);
  }
  c.emit(fmt::format("nll_loss({}, {}.long(), {}, reduction={})", scores, c.tensor(1),
                     c.optional(2), stringLiteral(reduction)))
      .shape = reduction == "none" ? c[1].shape : Shape();
  if (logarithms)
    c.outputs.push_back(logarithms);
}

static void einsum(Call &c) {
  std::string equation = c.text("equation").str();
  std::erase(equation, ' ');
  size_t leader = c.has(1) && !c[0].followsDType ? 1 : 0;
  Value &result = c.emit(fmt::format(
      "einsum({}, {})", stringLiteral(equation),
      joinMapped(llvm::seq(c.inputs.size()), [&](size_t i) { return c.matched(i, leader); })));
  auto [left, right] = StringRef(equation).split("->");
  SmallVector<StringRef> terms;
  left.split(terms, ',');
  if (terms.size() != c.inputs.size())
    c.invalid("needs a term for each input");
  std::map<char, Shape> sizes;
  for (auto [input, term] : llvm::enumerate(terms)) {
    auto [before, after] = term.split("...");
    int named = static_cast<int>(before.size() + after.size());
    ArrayRef<Size> shape = c.shape(input, named, term.contains("...") ? INT_MAX : named);
    sizes['.'] = c.broadcast(sizes['.'], shape.drop_front(before.size()).drop_back(after.size()));
    for (auto [letter, size] : llvm::zip(before, shape))
      sizes[letter] = c.broadcast(sizes[letter], size);
    for (auto [letter, size] : llvm::zip(after, shape.take_back(after.size())))
      sizes[letter] = c.broadcast(sizes[letter], size);
  }
  Shape shape;
  if (!StringRef(equation).contains("->"))
    for (const auto &[letter, size] : sizes)
      if (letter == '.' || left.count(letter) == 1)
        llvm::append_range(shape, size);
  for (; !right.empty(); right = right.drop_front(right.starts_with("...") ? 3 : 1))
    llvm::append_range(shape, sizes[right.front()]);
  result.shape = shape;
}

void addReductions(Rules &rules) {
  for (const auto &[type, form] : Reductions)
    rules[type] = reduce;
  rules["SoftmaxCrossEntropyLoss"] = rules["NegativeLogLikelihoodLoss"] = loss;
  rules["Einsum"] = einsum;
}

} // namespace willfit::onnx
