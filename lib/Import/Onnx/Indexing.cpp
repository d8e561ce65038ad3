// Operators that pick elements out, or write them in.
#include "Import/Onnx/Translator.h"

namespace willfit::onnx {

static std::string skipAxes(int count) {
  std::string text;
  while (count-- > 0)
    text += ":, ";
  return text;
}

namespace {
/// One axis of a slice.
struct Stretch {
  Size start = 0, count;
  int64_t step = 1;
  std::string subscript = ":";
};
} // namespace

static Stretch stretchOf(Size size, Size start, Size end, int64_t step) {
  // Exporters write "to the end" as a huge number.
  constexpr int64_t Huge = 1'000'000'000;
  bool isForward = step > 0;
  auto clamp = [&](Size at, Size low, Size high) {
    if (at.value() < 0)
      at = at.value() <= -Huge ? low : at + size;
    if (at.value() < low.value())
      return low;
    return at.value() > high.value() || (at.value() == high.value() && at.isConstant()) ? high : at;
  };
  Size first = clamp(start, 0, isForward ? size : size - 1);
  Size last = isForward ? clamp(end, 0, size) : clamp(end, -1, size - 1);
  Size count = ceilDiv(isForward ? last - first : first - last, std::abs(step));
  Stretch stretch{first, count.value() < 0 ? 0 : count, step};
  // A backward slice is a forward one of the flipped tensor.
  if (!isForward) {
    start = size - 1 - first;
    end = size - 1 - last;
  }
  bool isFromStart = start.identical(0) || start.value() <= -Huge;
  bool isToEnd = end.value() >= Huge || end.identical(size);
  stretch.subscript = fmt::format("{}:{}{}", isFromStart ? "" : spellSizes(start, "start"),
                                  isToEnd ? "" : spellSizes(end, "end"),
                                  std::abs(step) == 1 ? "" : fmt::format(":{}", std::abs(step)));
  return stretch;
}

static void slice(Call &c) {
  Shape shape = c.shape(0);
  std::optional<Shape> starts = c.list(1, "starts"), ends = c.list(2, "ends"),
                       axes = c.list(3, "axes"), steps = c.list(4);
  if (!starts || !ends || ends->size() != starts->size() ||
      (axes && axes->size() != starts->size()) || (steps && steps->size() != starts->size()))
    c.invalid("needs a start and an end for each axis");
  if (axes)
    c.axes(*axes, c.rank(0));
  std::vector<Stretch> stretches(shape.size());
  std::string flips;
  for (int64_t i = 0; i < std::ssize(*starts); ++i) {
    int axis = c.axis(axes ? (*axes)[i].value() : i, c.rank(0));
    int64_t step = steps ? c.constant((*steps)[i]) : 1;
    if (step == 0)
      c.invalid("has a step of 0");
    stretches[axis] = stretchOf(shape[axis], (*starts)[i], (*ends)[i], step);
    shape[axis] = stretches[axis].count;
    if (step < 0)
      flips += fmt::format(".flip({})", axis);
  }
  auto isFixed = [](const Stretch &each) { return each.start.isConstant(); };
  if (c[0].isFoldable() && isSmall(shape) && llvm::all_of(stretches, isFixed))
    return c.fold(shape, tabulate(shape, [&](ArrayRef<int64_t> position) {
                    SmallVector<int64_t> source;
                    for (auto [stretch, index] : llvm::zip(stretches, position))
                      source.push_back(stretch.start.value() + index * stretch.step);
                    return elementAt(c[0], source);
                  }));
  while (!stretches.empty() && stretches.back().subscript == ":")
    stretches.pop_back();
  if (stretches.empty() && flips.empty())
    return c.forward(0);
  std::string subscript = joinMapped(stretches, [](auto &each) { return each.subscript; });
  c.emit(c.tensor(0) + flips + (stretches.empty() ? "" : "[" + subscript + "]"), shape);
}

static void gather(Call &c) {
  ArrayRef<Size> table = c.shape(0);
  int axis = c.axis(c.integer("axis", 0), c.rank(0));
  Shape shape(table.take_front(axis));
  llvm::append_range(shape, c.shape(1));
  llvm::append_range(shape, table.drop_front(axis + 1));
  auto isFixed = [](const Number &each) { return each.size.isConstant(); };
  if (c.canFold() && isSmall(shape) && llvm::all_of(c.numbers(1), isFixed))
    return c.fold(shape, tabulate(shape, [&](ArrayRef<int64_t> position) {
                    int64_t size = table[axis].value();
                    int64_t index =
                        elementAt(c[1], position.slice(axis, c.rank(1))).floor().value();
                    if (index < -size || index >= size)
                      c.invalid(fmt::format("reads item {} of {}", index, size));
                    SmallVector<int64_t> source(position.take_front(axis));
                    source.push_back(index < 0 ? index + size : index);
                    llvm::append_range(source, position.drop_front(axis + c.rank(1)));
                    return elementAt(c[0], source);
                  }));
  bool isOneItem = c[1].contents && c.rank(1) == 0;
  bool isTable = c[0].storedName && isFloating(c.dtype()) && table.size() == 2 && axis == 0;
  if (isTable && !isOneItem && c.canOwn({0}))
    c.emitLayer("Embedding",
                spellSizes(table[0], "num_embeddings") + ", " + spellSizes(table[1], "width"), {0})
        .shape = shape;
  else if (isTable && !isOneItem)
    c.emit(fmt::format("embedding({}, {})", c.tensor(1), c.tensor(0)), shape);
  else
    c.emit(fmt::format("{}[{}{}]", c.tensor(0), skipAxes(axis),
                       isOneItem ? c.scalar(1).str() : c.tensor(1)),
           shape);
}

static std::string asLong(Call &c, size_t input) {
  return c.tensor(input) + (c.dtype(input) == DType::I64 ? "" : ".long()");
}

/// The last axis of the indices holds coordinates. Gives the subscript, and the shape that it
/// picks.
static std::pair<std::string, Shape> coordinates(Call &c, int64_t batchAxes) {
  Shape shape = c.shape(1, 1, INT_MAX);
  int64_t count = c.constant(shape.pop_back_val());
  if (batchAxes < 0 || batchAxes > std::ssize(shape) || count < 1 || count > c.rank(0) - batchAxes)
    c.invalid("has more coordinates than its input has axes");
  std::vector<std::string> parts;
  for (int64_t axis = 0; axis < batchAxes; ++axis) {
    Shape column(shape.size(), 1);
    column[axis] = shape[axis];
    parts.push_back(fmt::format("arange({}).reshape({})", shape[axis].str(), spellSizes(column)));
  }
  for (int64_t i = 0; i < count; ++i)
    parts.push_back(fmt::format("{}[..., {}]", c.tensor(1), i));
  llvm::append_range(shape, ArrayRef(c.shape(0)).drop_front(batchAxes + count));
  return {joinMapped(parts, std::identity()), shape};
}

static void gatherNd(Call &c) {
  auto [subscript, shape] = coordinates(c, c.integer("batch_dims", 0));
  c.emit(fmt::format("{}[{}]", c.tensor(0), subscript), shape);
}

static void scatterNd(Call &c) {
  std::string subscript = coordinates(c, 0).first;
  c.emit(c.matched(0, 2) + ".clone()", c.shape(0));
  std::string code =
      fmt::format("{}[{}] = {}", markVariable(*c.outputs[0]->variable), subscript, c.matched(2, 0));
  c.translator.program.steps.push_back({.path = c.path, .code = code});
}

static void splitInto(Call &c, const Shape &pieces, bool keepsAxis = true) {
  int axis = c.axis(c.integer("axis", 0), c.rank(0));
  Size total = 0;
  for (Size piece : pieces) {
    if (piece.value() < 0)
      c.invalid("is given a negative size");
    total += piece;
  }
  c.agree(total, c.shape(0)[axis]);
  bool folds = c[0].isFoldable() && keepsAxis && isSmall(pieces.front()) &&
               llvm::all_of(pieces, [](Size piece) { return piece.isConstant(); });
  int64_t offset = 0;
  for (auto [i, piece] : llvm::enumerate(pieces)) {
    Shape shape = c.shape(0);
    shape[axis] = piece;
    if (!keepsAxis)
      shape.erase(shape.begin() + axis);
    if (folds)
      c.fold(shape, tabulate(shape, [&](ArrayRef<int64_t> position) {
               SmallVector<int64_t> source(position);
               source[axis] += offset;
               return elementAt(c[0], source);
             }));
    else if (i > 0)
      c.alsoYield(c.dtype()).shape = shape;
    else
      c.emit(c.tensor(0) +
                 (keepsAxis ? fmt::format(".split([{}], dim={})", spellSizes(pieces), axis)
                            : fmt::format(".unbind({})", axis)) +
                 (pieces.size() == 1 ? "[0]" : ""),
             shape);
    offset += piece.value();
  }
}

/// All of one size, but for the last.
static Shape evenPieces(Size total, Size piece, int64_t count) {
  if (count < 1 || count > MaxPieces)
    throw Untranslatable{fmt::format("it makes {} pieces", count)};
  Shape pieces(count, piece);
  pieces.back() = total - piece * (count - 1);
  return pieces;
}

static void split(Call &c) {
  Size total = c.shape(0)[c.axis(c.integer("axis", 0), c.rank(0))];
  int64_t count = std::ssize(c.node.outputs);
  Shape pieces = c.list(1, "split").value_or(Shape());
  if (count == 0 || (!pieces.empty() && std::ssize(pieces) != count))
    c.invalid("needs a size for each output");
  splitInto(c, pieces.empty() ? evenPieces(total, ceilDiv(total, count), count) : pieces);
}

static void splitToSequence(Call &c) {
  Size total = c.shape(0)[c.axis(c.integer("axis", 0), c.rank(0))];
  Shape pieces = c.list(1).value_or(Shape{1});
  bool isEven = !c.has(1) || c.rank(1) == 0;
  if (pieces.empty() || (isEven && pieces[0].value() < 1))
    c.invalid("needs a positive size");
  if (isEven)
    pieces = evenPieces(total, pieces[0], c.constant(ceilDiv(total, pieces[0])));
  splitInto(c, pieces, c.has(1) || c.integer("keepdims", 1));
  for (Value *piece : c.outputs)
    piece->uses = 2;
  c.outputs = {&c.translator.make({.dtype = c.dtype(), .items = c.outputs})};
}

static void topK(Call &c) {
  Shape shape = c.shape(0);
  int axis = c.axis(c.integer("axis", -1), c.rank(0));
  shape[axis] = c.scalar(1, "k");
  c.emit(fmt::format("topk({}, {}, dim={})", c.tensor(0), spellSizes(shape[axis], "k"), axis),
         shape);
  c.alsoYield(DType::I64).shape = shape;
}

/// Each box that survives is a row of three indices, and at worst all do. `nonzero` of the scores
/// has just that result, and `at_most` can bound it.
static void nonMaxSuppression(Call &c) {
  constexpr int64_t Unlimited = 1'000'000'000;
  Shape scores = c.shape(1, 3, 3);
  c.agree(c.shape(0, 3, 3)[1], scores[2]);
  Size most = !c.has(2) ? 0 : c[2].contents ? c.scalar(2) : Unlimited;
  std::string kept;
  if (most.value() < Unlimited) {
    most = most.value() < 0 ? 0 : most;
    kept = fmt::format("[:, :, :{}]", spellSizes(most, "max_boxes"));
    scores[2] = most.value() < scores[2].value() ? most : scores[2];
  }
  c.translator.hasWorstCases = true;
  c.emit(fmt::format("nonzero({}{})", c.tensor(1), kept), {product(scores), 3}, DType::I64);
}

void addIndexing(Rules &rules) {
  rules["Slice"] = slice;
  rules["Gather"] = gather;
  rules["GatherND"] = gatherNd;
  rules["ScatterND"] = scatterNd;
  rules["Split"] = split;
  rules["SplitToSequence"] = splitToSequence;
  rules["TopK"] = topK;
  rules["NonMaxSuppression"] = nonMaxSuppression;
  rules["GatherElements"] = [](Call &c) {
    c.emit(fmt::format("gather({}, {}, {})", c.tensor(0), c.integer("axis", 0), asLong(c, 1)))
        .shape = c[1].shape;
  };
  rules["Scatter"] = rules["ScatterElements"] = [](Call &c) {
    c.emit(fmt::format("{}({}, {}, {}, {})",
                       c.text("reduction") == "add" ? "scatter_add" : "scatter", c.matched(0, 2),
                       c.integer("axis", 0), asLong(c, 1), c.matched(2, 0)))
        .shape = c[0].shape;
  };
  rules["NonZero"] = [](Call &c) {
    c.translator.hasWorstCases = true;
    c.emit(fmt::format("nonzero({}).T", c.tensor(0)), {c.rank(0), product(c.shape(0))}, DType::I64);
  };
}

} // namespace willfit::onnx
