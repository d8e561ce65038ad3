#include "Runtime/Compile/Inductor/Patterns.h"

#include <numeric>

namespace willfit::inductor {

Dims extentsOf(ArrayRef<Size> shape) {
  Dims extents;
  for (Size size : shape)
    extents.push_back(std::max<int64_t>(size.value(), 1));
  return extents;
}

int64_t countOf(ArrayRef<int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Axes rowMajorOrder(size_t rank) {
  Axes order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

Axes channelsLastOrder(size_t rank) {
  Axes order = rowMajorOrder(rank);
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return order;
}

/// An insertion sort, which is safe for comparisons that are not transitive.
static Axes sortAxes(size_t rank, function_ref<bool(int, int)> isFaster) {
  Axes order = rowMajorOrder(rank);
  for (size_t next = 1; next < rank; ++next)
    for (size_t at = next; at > 0 && isFaster(order[at], order[at - 1]); --at)
      std::swap(order[at], order[at - 1]);
  return order;
}

Axes fillOrder(ArrayRef<int64_t> strides) {
  return sortAxes(strides.size(), [&](int a, int b) { return strides[a] < strides[b]; });
}

Axes pickLoopOrder(ArrayRef<Dims> accesses, ArrayRef<int64_t> shape, size_t first) {
  return sortAxes(shape.size(), [&](int a, int b) {
    if (shape[a] == 1 || shape[b] == 1)
      return shape[a] != 1;
    int lead = 0;
    for (const Dims &strides : accesses) {
      int64_t ofA = strides[first + a];
      int64_t ofB = strides[first + b];
      lead += int{ofB == 0 || ofA < ofB} - int{ofA == 0 || ofB < ofA};
    }
    return lead != 0 ? lead > 0 : a > b;
  });
}

Dims denseStrides(ArrayRef<int64_t> shape, ArrayRef<int> order) {
  Dims strides(shape.size());
  int64_t step = 1;
  for (int axis : order)
    strides[axis] = std::exchange(step, step * shape[axis]);
  return strides;
}

Dims rowMajorStrides(ArrayRef<int64_t> shape) {
  return denseStrides(shape, rowMajorOrder(shape.size()));
}

bool isOrdered(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides, ArrayRef<int> order) {
  int64_t last = 0;
  for (int axis : order)
    if (shape[axis] != 1 && strides[axis] < std::exchange(last, strides[axis]))
      return false;
  return true;
}

bool areSameStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1 && a[axis] != b[axis])
      return false;
  return true;
}

bool isChannelsLast(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  return (shape.size() == 4 || shape.size() == 5) && strides[1] == 1 &&
         isOrdered(shape, strides, channelsLastOrder(shape.size())) &&
         !isOrdered(shape, strides, rowMajorOrder(shape.size()));
}

Dims broadcastStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides, size_t rank) {
  Dims result(rank, 0);
  for (size_t back = 1; back <= std::min(rank, shape.size()); ++back)
    result[rank - back] = shape[shape.size() - back] == 1 ? 0 : strides[shape.size() - back];
  return result;
}

int64_t Pattern::at(int64_t position) const {
  int64_t place = 0;
  for (const Digit &digit : digits) {
    if (position < digit.size)
      return place + (position * digit.stride);
    place += position % digit.size * digit.stride;
    position /= digit.size;
  }
  return place;
}

int64_t Pattern::reach() const {
  int64_t count = 1;
  for (const Digit &digit : digits)
    count *= digit.stride == 0 ? 1 : digit.size;
  return count;
}

Dims Pattern::strideHints(ArrayRef<int64_t> shape) const {
  Dims hints(shape.size());
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0; step *= shape[axis])
    hints[axis] = shape[axis] == 1 ? 0 : at(step);
  return hints;
}

const Pattern *Patterns::intern(ArrayRef<Digit> digits, uint64_t irregularity) {
  SmallVector<Digit, 4> merged;
  for (const Digit &digit : digits) {
    if (!merged.empty() && digit.stride == merged.back().stride * merged.back().size)
      merged.back().size *= digit.size;
    else if (digit.size > 1)
      merged.push_back(digit);
  }
  uint64_t hash = irregularity;
  for (const Digit &digit : merged)
    hash = mix(mix(hash, digit.size), digit.stride);
  // The map keeps the two largest keys for itself.
  const Pattern *&known = byHash[hash >> 1];
  if (!known)
    known = &all.emplace_back(Pattern{std::move(merged), hash, irregularity == 0});
  return known;
}

const Pattern *Patterns::strided(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  SmallVector<Digit, 6> digits;
  for (size_t axis = shape.size(); axis-- > 0;)
    digits.push_back({shape[axis], strides[axis]});
  return intern(digits);
}

/// Appends the digits that `digit` becomes under `outer`. False if it straddles them unevenly.
static bool follow(const Pattern &outer, Digit digit, SmallVector<Digit, 6> &into) {
  ArrayRef<Digit> rest = outer.digits;
  if (digit.stride == 0 || rest.empty()) {
    into.push_back({digit.size, 0});
    return true;
  }
  int64_t step = digit.stride;
  for (; rest.size() > 1 && step % rest[0].size == 0; rest = rest.drop_front())
    step /= rest[0].size;
  for (; rest.size() > 1 && (digit.size - 1) * step >= rest[0].size; rest = rest.drop_front()) {
    int64_t taken = rest[0].size / step;
    if (rest[0].size % step != 0 || digit.size % taken != 0) {
      into.push_back({digit.size, outer.at(digit.stride)});
      return false;
    }
    into.push_back({taken, std::exchange(step, 1) * rest[0].stride});
    digit = {digit.size / taken, digit.stride * taken};
  }
  into.push_back({digit.size, step * rest[0].stride});
  return true;
}

const Pattern *Patterns::compose(const Pattern *outer, const Pattern *inner) {
  const Pattern *&known = composed[{outer, inner}];
  if (known)
    return known;
  SmallVector<Digit, 6> digits;
  bool isExact = outer->isExact && inner->isExact;
  for (const Digit &digit : inner->digits)
    isExact &= follow(*outer, digit, digits);
  return known = intern(digits, isExact ? 0 : mix(outer->hash, inner->hash) | 1);
}

const Pattern *Patterns::trimmed(const Pattern *pattern) {
  if (pattern->digits.empty() || pattern->digits[0].stride != 0)
    return pattern;
  return intern(ArrayRef(pattern->digits).drop_front(), pattern->isExact ? 0 : pattern->hash | 1);
}

const Pattern *Patterns::sorted(const Pattern *pattern) {
  SmallVector<Digit, 4> digits = pattern->digits;
  llvm::stable_sort(digits, [](Digit a, Digit b) { return a.stride < b.stride; });
  return pattern->isExact ? intern(digits) : pattern;
}

std::optional<Dims> Patterns::stridesOf(const Pattern *pattern, ArrayRef<int64_t> shape) {
  Dims hints = pattern->strideHints(shape);
  return strided(shape, hints) == pattern ? std::optional(hints) : std::nullopt;
}

} // namespace willfit::inductor
