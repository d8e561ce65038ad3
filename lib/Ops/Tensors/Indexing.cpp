// Subscripts, and the operators that read or write elements by index.
#include "Ops/Tensors/Indexing.h"

#include "Ops/Second/Second.h"

namespace willfit {

using namespace ops;
using namespace saves;

namespace {

/// The indices follow the first `count` operands.
constexpr Saves operandsFrom(int count) { return {UINT32_MAX << count}; }

/// The gradient is scattered into zeros of the input's shape.
void scatterIntoZeros(Backward &b) {
  // The input is saved only for its shape, so it is no part of the gradient's history.
  if (b.isRecorded())
    b.savedInputs[0] = {};
  b.set(0, b.kernel().make(b.gradientType(0)));
}

constexpr Derivative Lookup{operandsFrom(1), scatterIntoZeros, &second::Adjoint};
constexpr Derivative SliceLookup{operandsFrom(1), scatterIntoZeros, &second::AdjointWithGradient};
constexpr Derivative Gathering{Inputs, scatterIntoZeros, &second::SavingAdjoint};

constexpr Derivative MaskedSelection{
    Inputs, [](Backward &b) { b.set(0, b.kernel().make(b.inputType().like())); }};

/// Operands: the target, the values, then indices. The attribute says whether it accumulates.
void scatterBackward(Backward &b) {
  if (b.needs(0))
    b.set(0, b.attribute(0) ? b.grad() : b.kernel().make({b.grad().dtype(), b.grad().shape()}));
  if (b.needs(1))
    b.set(1, b.kernel().make({b.grad().dtype(), b.attributes().drop_front()}));
}

constexpr Derivative Scattering{operandsFrom(2), scatterBackward, &second::Adjoint};
/// The source's gradient is expanded to the source, which keeps it alive.
constexpr Derivative SliceWriting{operandsFrom(2) |
                                      Saves{.inputs = 1U << 1, .readers = {0, 1U << 1}},
                                  scatterBackward, &second::Adjoint};

/// As above, but the overwritten places are cleared with a tensor of zeros.
constexpr Derivative IndexedStore{operandsFrom(2),
                                  [](Backward &b) {
                                    if (b.needs(0)) {
                                      Tensor cleared = fresh(b.builder, "zeros", b.gradientType(1));
                                      b.set(0, b.kernel().make(b.grad().type().like()));
                                    }
                                    if (b.needs(1))
                                      b.set(1, b.kernel().make({b.grad().dtype(), b.attributes()}));
                                  },
                                  &second::Adjoint};

/// How many of `worstCase` elements a mask selects, and the tag by which `at_most` bounds that.
struct Selected {
  Size count;
  uint32_t tag;
};

Selected selectAtMost(Builder &builder, Size worstCase) {
  if (builder.isMuted)
    return {worstCase, 0};
  uint32_t tag = ++builder.selections.count;
  if (auto bound = builder.selections.bounds.find(tag); bound != builder.selections.bounds.end())
    return {std::min(worstCase, bound->second), tag};
  builder.findings.push_back(
      {Diag::WorstCaseSize, fmt::format("this size depends on data, so its worst case of {} is "
                                        "assumed; `at_most(x, n)` tightens it",
                                        worstCase)});
  return {worstCase, tag};
}

Tensor tagged(Tensor tensor, uint32_t tag) {
  tensor->selection = std::max(tensor->selection, tag);
  return tensor;
}

/// A subscript with its integers, slices and new axes applied, and its tensors left over.
struct Subscript {
  Tensor base;
  /// Each with the first axis of `base` that it indexes.
  SmallVector<std::pair<int, Tensor>, 2> indices;

  SmallVector<Tensor> operands(ArrayRef<Tensor> leading) const {
    SmallVector<Tensor> all(leading);
    llvm::append_range(all, llvm::make_second_range(indices));
    return all;
  }
};

bool isMask(const Tensor &index) {
  return index.dtype() == DType::Bool || index.dtype() == DType::U8;
}

int axesConsumed(const Object &item) {
  if (const Tensor *index = item.get<Tensor>())
    return isMask(*index) ? index->rank() : 1;
  return item.is<None>() || item.is<Ellipsis>() || item.is<bool>() ? 0 : 1;
}

Subscript applyBasicIndices(const Tensor &input, const Object &index) {
  const Sequence *tuple = index.shared<Sequence>();
  ArrayRef<Object> items = tuple && !tuple->isList ? ArrayRef(tuple->items) : ArrayRef(index);
  int64_t consumed = 0;
  for (const Object &item : items)
    consumed += axesConsumed(item);
  if (consumed > input.rank())
    fail(Diag::RankMismatch, "the subscript indexes {} axes, but {} has {}", consumed, input.str(),
         input.rank());
  if (llvm::count_if(items, [](const Object &item) { return item.is<Ellipsis>(); }) > 1)
    fail(Diag::InvalidArgument, "a subscript may have only one `...`");
  Subscript subscript{input, {}};
  Tensor &base = subscript.base;
  int axis = 0;
  for (const Object &item : items) {
    const Tensor *tensor = item.get<Tensor>();
    if (item.is<Ellipsis>()) {
      axis += input.rank() - static_cast<int>(consumed);
    } else if (item.is<None>()) {
      base = unsqueeze(base, axis++);
    } else if (const Slice *slice = item.shared<Slice>()) {
      SliceBounds bounds = resolveSlice(*slice, base.size(axis));
      if (bounds.step < 0)
        fail(Diag::InvalidArgument, "a tensor's slice cannot step backwards; use `flip`");
      if (items.size() == 1 || bounds.step != 1 || bounds.count != base.size(axis))
        base = narrow(base, axis, bounds.count, bounds.step);
      ++axis;
    } else if (item.is<Size>()) {
      requireIndex(base, axis, *item.get<Size>());
      base = select(base, axis);
    } else if (tensor && tensor->rank() == 0 && !isMask(*tensor)) {
      requireDType(*tensor, {DType::I64, DType::I32}, "an index");
      base = select(base, axis);
    } else if (tensor || item.shared<Sequence>()) {
      Tensor positions = tensor ? *tensor : tensorFromData(input.builder(), item, std::nullopt);
      requireDType(positions, {DType::I64, DType::I32, DType::Bool, DType::U8}, "an index");
      if (!tensor && !isMask(positions))
        item.forEachLeaf(
            [&](const Object &each) { requireIndex(base, axis, each.size("an index")); });
      subscript.indices.emplace_back(axis, positions);
      axis += axesConsumed(positions);
    } else {
      item.reject("an index", "an integer, a slice, `None`, `...` or a tensor");
    }
  }
  return subscript;
}

/// The type of `base[indices]`. The indexed axes give way to the indices' common shape, in place
/// if they are adjacent and otherwise at the front.
TensorType indexedType(const Subscript &subscript, function_ref<Size(Size)> countSelected) {
  const Tensor &base = subscript.base;
  Shape common;
  SmallVector<bool> isIndexed(base.rank());
  for (const auto &[first, index] : subscript.indices) {
    std::fill_n(isIndexed.begin() + first, axesConsumed(index), true);
    for (int axis = 0; isMask(index) && axis < index.rank(); ++axis)
      requireSameSize(index, axis, base, first + axis, "a mask");
    common = broadcastShapes(base.builder(), common,
                             isMask(index) ? Shape{countSelected(index.numel())} : index.shape());
  }
  int first = subscript.indices.front().first;
  int64_t count = llvm::count(isIndexed, true);
  bool isAdjacent = llvm::all_of(ArrayRef(isIndexed).slice(first, count), std::identity());
  TensorType source(base.dtype(), {});
  for (int axis = 0; axis < base.rank(); ++axis) {
    if (isIndexed[axis])
      continue;
    source.shape.push_back(base.shape()[axis]);
    source.strides.push_back(base.type().strides[axis]);
  }
  int at = isAdjacent ? first : 0;
  source.shape.insert(source.shape.begin() + at, common.begin(), common.end());
  source.strides.insert(source.strides.begin() + at, common.size(), 0);
  Shape indexShape(source.shape.size(), 1);
  llvm::copy(common, indexShape.begin() + at);
  TensorType positions(DType::I64, indexShape);
  return elementwiseType(base.dtype(), source.shape, {&source, &positions});
}

Tensor gather(const Tensor &input, int axis, const Tensor &index) {
  requireIndexFits(input, axis, index, "gather");
  return Kernel({"gather", OpClass::Opaque, &Gathering}, {input, index})
      .make({input.dtype(), index.shape()});
}

Tensor writeByIndex(Arguments &a, const Tensor &source, const Tensor &index, ArrayRef<Size> written,
                    const Derivative &derivative) {
  const Tensor &input = a.input();
  requireSameDType(input, source, a.signature->name);
  Shape attributes{a.signature->name.ends_with("add")};
  llvm::append_range(attributes, written);
  Kernel kernel({a.signature->name, OpClass::Opaque, &derivative}, {input, source, index});
  kernel.attributes(attributes);
  return a.isInPlace ? kernel.overwrite() : kernel.make({input.dtype(), input.shape()});
}

Object scatter(Arguments &a) {
  const Tensor &index = a.tensor("index");
  requireIndexFits(a.input(), a.axis("dim", a.input()), index, a.signature->name);
  Tensor source = a["src"].isNumber() || a.has("value") ? Tensor() : a.tensor("src");
  if (source)
    requireIndexFits(source, -1, index, a.signature->name);
  return writeByIndex(a, source, index, index.shape(), Scattering);
}

Object writeSlices(Arguments &a) {
  Shape shape = shapeAtIndices(a);
  requireShape(a.tensor("source"), shape, "`source`");
  return writeByIndex(a, a.tensor("source"), a.tensor("index"), shape, SliceWriting);
}

Object nonzero(Arguments &a) {
  const Tensor &input = a.input();
  Selected selected = selectAtMost(*a.builder, input.numel());
  Size rank = a.flag("as_tuple") ? std::max(input.rank(), 1) : input.rank();
  Tensor positions =
      tagged(Kernel({"nonzero"}, input).make({DType::I64, {selected.count, rank}}), selected.tag);
  return a.flag("as_tuple") ? Object::tupleOf(unbind(positions, 1)) : positions;
}

Object maskedSelect(Arguments &a) {
  const Tensor &mask = a.tensor("mask");
  requireDType(mask, DType::Bool, "the mask");
  Selected selected = selectAtMost(
      *a.builder, product(broadcastShapes(*a.builder, a.input().shape(), mask.shape())));
  return tagged(Kernel({"masked_select", OpClass::Opaque, &MaskedSelection}, {a.input(), mask})
                    .make({a.input().dtype(), selected.count}),
                selected.tag);
}

/// Records the bound. Shape propagation runs again with it, so that the selection itself shrinks.
Object atMost(Arguments &a) {
  Size bound = a.size("n");
  if (bound < 0)
    a.reject("n", fmt::format("`n` cannot be negative, but is {}", bound));
  uint32_t tag = 0;
  a["input"].forEachLeaf([&](const Object &each) {
    tag = std::max(tag, each.tensor("the input of `at_most`")->selection);
  });
  if (tag == 0 && !a.builder->isMuted)
    a.reject("input", "`at_most` bounds a size that depends on data, and this tensor has none");
  if (tag != 0) {
    Size &recorded = a.builder->selections.bounds.try_emplace(tag, bound).first->second;
    recorded = std::min(recorded, bound);
  }
  return a["input"];
}

Object oneHot(Arguments &a) {
  requireDType(a.input(), DType::I64, "the input of `one_hot`");
  if (a.size("num_classes") < 0)
    fail(Diag::DataDependent,
         "without `num_classes`, the size of `one_hot` depends on its input's contents");
  Shape shape = a.input().shape();
  shape.push_back(a.positive("num_classes"));
  return Kernel({"one_hot"}, a.input()).make({DType::I64, shape});
}

} // namespace

namespace ops {

void requireIndexFits(const Tensor &input, int axis, const Tensor &index, StringRef what) {
  requireDType(index, {DType::I64, DType::I32}, fmt::format("the index of `{}`", what));
  if (index.rank() != input.rank())
    fail(Diag::RankMismatch, "`{}` needs an index of the rank of {}, but gets {}", what,
         input.str(), index.str());
  for (int each = 0; each < input.rank(); ++each)
    if (each != axis && index.shape()[each] > input.shape()[each])
      fail(Diag::ShapeMismatch, "on axis {}, the index {} of `{}` is larger than {}", each,
           index.str(), what, input.str());
}

Shape shapeAtIndices(const Arguments &a) {
  const Tensor &index = a.tensor("index");
  requireRank(a.input(), 1, INT_MAX, fmt::format("`{}`", a.signature->name));
  requireRank(index, 0, 1, "the index");
  requireDType(index, {DType::I64, DType::I32}, "the index");
  Shape shape = a.input().shape();
  shape[a.axis("dim", a.input())] = index.numel();
  return shape;
}

SliceBounds resolveSlice(const Slice &slice, Size length) {
  Size step = slice.items[2].is<None>() ? 1 : slice.items[2].size("a slice's step");
  if (step == 0)
    fail(Diag::InvalidArgument, "a slice's step cannot be zero");
  bool isForward = step > 0;
  Size lowest = isForward ? 0 : -1;
  Size highest = isForward ? length : length - 1;
  auto bound = [&](const Object &item, Size fallback) {
    if (item.is<None>())
      return fallback;
    Size index = item.size("a slice's bound");
    return std::clamp(index < 0 ? index + length : index, lowest, highest);
  };
  Size start = bound(slice.items[0], isForward ? lowest : highest);
  Size stop = bound(slice.items[1], isForward ? highest : lowest);
  return {start, std::max<Size>(-floorDiv(start - stop, step), 0), step};
}

Tensor getItem(const Tensor &input, const Object &index) {
  Subscript subscript = applyBasicIndices(input, index);
  if (subscript.indices.empty())
    return subscript.base.is(input)
               ? Kernel({"alias", OpClass::View, &PassesThrough}, input).view(input.type())
               : subscript.base;
  uint32_t tag = 0;
  TensorType type = indexedType(subscript, [&](Size worstCase) {
    Selected selected = selectAtMost(input.builder(), worstCase);
    tag = selected.tag;
    return selected.count;
  });
  return tagged(
      Kernel({"index", OpClass::Opaque, &Lookup}, subscript.operands(subscript.base)).make(type),
      tag);
}

void setItem(const Tensor &target, const Object &index, const Object &value) {
  Tensor source = value.isNumber() ? fresh(target.builder(), "scalar", {target.dtype(), {}})
                                   : value.tensor("the value to store");
  Subscript subscript = applyBasicIndices(target, index);
  if (subscript.indices.empty()) {
    while (source.rank() > subscript.base.rank() && source.shape()[0] == 1)
      source = squeeze(source, 0);
    copyInto(subscript.base, source);
    return;
  }
  // What is stored under a mask was selected by the same mask, so it has the mask's count.
  TensorType written = indexedType(subscript, [&](Size worstCase) {
    return source->selection && source.rank() > 0 ? std::min(source.shape()[0], worstCase)
                                                  : worstCase;
  });
  requireSameDType(source, target, "an indexed assignment");
  requireBroadcastsTo(source, written.shape, "the value to store");
  Kernel({"index_put", OpClass::Opaque, &IndexedStore},
         subscript.operands({subscript.base, source}))
      .attributes(written.shape)
      .overwrite();
}

} // namespace ops

void registerIndexing(Registry &registry) {
  registry.describe("Indexing", "In a subscript, integers, slices, `None` and `...` give a view. A "
                                "list or a tensor gives a copy, as these do.");
  registry.function(TensorOp, "gather(input, dim, index)", [](Arguments &a) -> Object {
    return gather(a.input(), a.axis("dim", a.input()), a.tensor("index"));
  });
  registry.function(TensorOp, "index_select(input, dim, index)", [](Arguments &a) -> Object {
    return Kernel({"index_select", OpClass::Opaque, &SliceLookup}, {a.input(), a.tensor("index")})
        .make({a.input().dtype(), shapeAtIndices(a)});
  });
  registry.function(TensorOp | InPlace, "scatter(input, dim, index, src=None, *, value=None)",
                    scatter);
  registry.function(TensorOp | InPlace, "scatter_add(input, dim, index, src)", scatter).cast =
      Cast::WidestOnCuda;
  registry.function(TensorOp | InPlace, "index_add(input, dim, index, source, *, alpha=1)",
                    writeSlices);
  registry.function(TensorOp | InPlace, "index_copy(input, dim, index, source)", writeSlices);
  registry.function(TensorOp | InPlace, "index_fill(input, dim, index, value)",
                    [](Arguments &a) -> Object {
                      return writeByIndex(a, {}, a.tensor("index"), shapeAtIndices(a), Scattering);
                    });
  registry.function(Functional, "one_hot(tensor, num_classes=-1)", oneHot);

  registry.describe("Indexing", "Like `x[mask]`, these have a size that depends on data, and take "
                                "its worst case. `at_most` states a bound on that size; it also "
                                "shrinks what was computed from the selection before it.");
  registry.function(TensorOp, "nonzero(input, *, as_tuple=False)", nonzero);
  registry.function(TensorOp, "masked_select(input, mask)", maskedSelect);
  registry.function(Functional, "at_most(input, n)", atMost);
}

} // namespace willfit
