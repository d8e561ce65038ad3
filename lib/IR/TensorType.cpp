// Strides decide whether `reshape`, `contiguous` and `matmul` copy, so they follow PyTorch's rules
// closely. Tests for identity come before tests for 1, which would record a needless guard.
#include "IR/TensorType.h"

#include "Support/Text.h"

#include <llvm/ADT/Sequence.h>

#include <numeric>

namespace willfit {

using AxisOrder = SmallVector<int, 6>;

/// Axes from the fastest-moving to the slowest.
static AxisOrder axisOrder(size_t rank, MemoryFormat format) {
  AxisOrder order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (format == MemoryFormat::ChannelsLast)
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

/// The usual order, which needs no list.
static auto lastAxisFirst(size_t rank) { return llvm::reverse(llvm::seq(static_cast<int>(rank))); }

static Shape stridesInOrder(ArrayRef<Size> shape, const auto &order) {
  Shape strides(shape.size());
  Size step = 1;
  for (int axis : order) {
    strides[axis] = step;
    step *= shape[axis].identical(0) ? 1 : shape[axis];
  }
  return strides;
}

static bool isPackedInOrder(const TensorType &type, const auto &order) {
  Size step = 1;
  for (int axis : order) {
    if (!type.strides[axis].identical(step) && type.shape[axis] != 1 && type.strides[axis] != step)
      return type.numel() == 0;
    step *= type.shape[axis];
  }
  return true;
}

static bool hasChannelsLastForm(size_t rank) { return rank == 4 || rank == 5; }

TensorType::TensorType(DType dtype, ArrayRef<Size> shape, MemoryFormat format)
    : dtype(dtype), shape(shape),
      strides(format == MemoryFormat::ChannelsLast && hasChannelsLastForm(shape.size())
                  ? stridesInOrder(shape, axisOrder(shape.size(), format))
                  : stridesInOrder(shape, lastAxisFirst(shape.size()))) {}

Size TensorType::bytes() const {
  int bits = info(dtype).bits;
  return bits < 8 ? ceilDiv(numel(), 8 / bits) : numel() * (bits / 8);
}

bool identical(ArrayRef<Size> a, ArrayRef<Size> b) {
  return std::ranges::equal(a, b, [](Size x, Size y) { return x.identical(y); });
}

bool TensorType::identical(const TensorType &other) const {
  return dtype == other.dtype && willfit::identical(shape, other.shape) &&
         willfit::identical(strides, other.strides);
}

bool TensorType::isContiguous(MemoryFormat format) const {
  if (format == MemoryFormat::Contiguous)
    return isPackedInOrder(*this, lastAxisFirst(shape.size()));
  return hasChannelsLastForm(shape.size()) &&
         isPackedInOrder(*this, axisOrder(shape.size(), format));
}

bool TensorType::isDense() const {
  if (isContiguous())
    return true;
  AxisOrder order = axisOrder(shape.size(), MemoryFormat::Contiguous);
  llvm::stable_sort(order, [&](int a, int b) { return strides[a] < strides[b]; });
  return isPackedInOrder(*this, order);
}

bool TensorType::hasOverlap() const {
  for (auto [size, stride] : llvm::zip(shape, strides))
    if (stride.identical(0) && size > 1)
      return true;
  return false;
}

MemoryFormat TensorType::suggestedFormat() const {
  if (!hasChannelsLastForm(shape.size()) || strides[1] == 0)
    return MemoryFormat::Contiguous;
  Size least = 0;
  for (int axis : axisOrder(shape.size(), MemoryFormat::ChannelsLast)) {
    // Where every other axis has size 1, both layouts have the same strides.
    if (shape[axis] == 0 || strides[axis] < least || (axis == 0 && least == strides[1]))
      return MemoryFormat::Contiguous;
    least = strides[axis] * shape[axis];
  }
  return MemoryFormat::ChannelsLast;
}

/// Sorts axes by stride. A stride of zero says nothing, so the next operand decides.
static AxisOrder orderByStrides(ArrayRef<Size> shape, ArrayRef<Shape> operandStrides) {
  auto compare = [&](int a, int b) {
    for (const Shape &strides : operandStrides) {
      if (strides[a].identical(0) || strides[b].identical(0))
        continue;
      if (strides[a] != strides[b])
        return strides[a] < strides[b] ? -1 : 1;
      if (shape[a] > shape[b])
        return 1;
    }
    return 0;
  };
  AxisOrder order = axisOrder(shape.size(), MemoryFormat::Contiguous);
  for (size_t i = 1; i < order.size(); ++i) {
    size_t moving = i;
    for (size_t j = i; j-- > 0;) {
      int comparison = compare(order[j], order[moving]);
      if (comparison < 0)
        break;
      if (comparison > 0)
        std::swap(order[j], order[std::exchange(moving, j)]);
    }
  }
  return order;
}

TensorType TensorType::like(std::optional<DType> otherDType) const {
  return {otherDType.value_or(dtype), shape,
          isDense() ? strides : stridesInOrder(shape, orderByStrides(shape, strides))};
}

TensorType elementwiseType(DType dtype, ArrayRef<Size> shape,
                           ArrayRef<const TensorType *> operands) {
  auto all = [&](auto predicate) {
    return llvm::all_of(operands, [&](const TensorType *type) { return predicate(*type); });
  };
  if (all([&](const TensorType &type) { return identical(type.shape, shape); })) {
    for (MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast})
      if (all([&](const TensorType &type) { return type.isContiguous(format); }))
        return {dtype, shape, format};
    const TensorType &first = *operands.front();
    if (first.isDense() &&
        all([&](const TensorType &type) { return type.strides == first.strides; }))
      return {dtype, shape, first.strides};
  }
  SmallVector<Shape, 3> broadcastStrides;
  for (const TensorType *type : operands) {
    Shape &strides = broadcastStrides.emplace_back(shape.size(), 0);
    size_t offset = shape.size() - type->shape.size();
    for (size_t axis = 0; axis < type->shape.size(); ++axis)
      if (type->shape[axis] == shape[offset + axis])
        strides[offset + axis] = type->strides[axis];
  }
  return {dtype, shape, stridesInOrder(shape, orderByStrides(shape, broadcastStrides))};
}

std::optional<Shape> TensorType::viewStrides(ArrayRef<Size> newShape) const {
  if (isContiguous())
    return TensorType(dtype, newShape).strides;
  // Each run of axes that is packed in memory must be covered by whole axes of the new shape.
  Shape result(newShape.size());
  size_t unplaced = newShape.size();
  Size runStride = strides.back();
  Size runElements = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    runElements *= shape[axis];
    if (axis > 0 && (strides[axis - 1] == runElements * runStride || shape[axis - 1] == 1))
      continue;
    Size placed = 1;
    while (unplaced > 0 && (placed < runElements || newShape[unplaced - 1] == 1)) {
      result[--unplaced] = placed * runStride;
      placed *= newShape[unplaced];
    }
    if (placed != runElements)
      return std::nullopt;
    runStride = axis > 0 ? strides[axis - 1] : runStride;
    runElements = 1;
  }
  return unplaced == 0 ? std::optional(result) : std::nullopt;
}

std::string formatShape(ArrayRef<Size> shape) {
  auto describe = [](Size size) {
    std::optional<int64_t> multiple = size.batchMultiple();
    return multiple ? std::to_string(-*multiple) : size.str();
  };
  return "[" + joinMapped(shape, describe) + "]";
}

std::string TensorType::str() const { return info(dtype).name.str() + formatShape(shape); }

} // namespace willfit
