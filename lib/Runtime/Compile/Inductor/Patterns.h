// Index expressions, without a computer algebra system.
//
// A pattern maps each position of a loop nest, counted row by row, to a position in a tensor. It
// writes the first in a mixed radix and gives each digit a stride. So a reshape changes nothing,
// other views compose, and two accesses are the same if their merged digits are.
#pragma once

#include "IR/Size.h"

#include <llvm/ADT/DenseMap.h>

#include <deque>

namespace willfit::inductor {

using Dims = SmallVector<int64_t, 5>;
/// From the fastest-moving to the slowest.
using Axes = SmallVector<int, 5>;

inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = mixSize(hash + 1, static_cast<int64_t>(value));
  return hash ^ (hash >> 29);
}

/// Their present values. An empty axis counts as 1, so that nothing divides by zero.
Dims extentsOf(ArrayRef<Size> shape);
int64_t countOf(ArrayRef<int64_t> shape);
Axes rowMajorOrder(size_t rank);
Axes channelsLastOrder(size_t rank);
Axes fillOrder(ArrayRef<int64_t> strides);
Dims denseStrides(ArrayRef<int64_t> shape, ArrayRef<int> order);
Dims rowMajorStrides(ArrayRef<int64_t> shape);
bool isOrdered(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides, ArrayRef<int> order);
/// Axes of size 1 may differ.
bool areSameStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> a, ArrayRef<int64_t> b);
/// And not also row-major.
bool isChannelsLast(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides);
/// The strides under which a tensor is read when it is broadcast to `rank` axes.
Dims broadcastStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides, size_t rank);
/// `pick_loop_order`: the accesses vote on each pair of axes. `shape` starts at their axis `first`.
Axes pickLoopOrder(ArrayRef<Dims> accesses, ArrayRef<int64_t> shape, size_t first = 0);

struct Digit {
  int64_t size;
  int64_t stride;
};

struct Pattern {
  /// The fastest first.
  SmallVector<Digit, 4> digits;
  uint64_t hash;
  /// If not, the digits are only hints, and the hash tells it from others.
  bool isExact;

  int64_t at(int64_t position) const;
  /// How many places it reaches.
  int64_t reach() const;
  /// How far the first step along each axis moves.
  Dims strideHints(ArrayRef<int64_t> shape) const;
};

/// Interns patterns, so that layers that repeat share the work.
class Patterns {
public:
  const Pattern *strided(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides);
  const Pattern *identity(int64_t count) { return strided(count, 1); }
  /// First `inner`, then `outer`.
  const Pattern *compose(const Pattern *outer, const Pattern *inner);
  /// Without the innermost loops, if it stands still in them.
  const Pattern *trimmed(const Pattern *pattern);
  /// Equal for patterns that differ only in the order of their loops.
  const Pattern *sorted(const Pattern *pattern);
  /// Nothing unless one stride for each axis says all of it.
  std::optional<Dims> stridesOf(const Pattern *pattern, ArrayRef<int64_t> shape);

private:
  const Pattern *intern(ArrayRef<Digit> digits, uint64_t irregularity = 0);

  std::deque<Pattern> all;
  llvm::DenseMap<uint64_t, const Pattern *> byHash;
  llvm::DenseMap<std::pair<const Pattern *, const Pattern *>, const Pattern *> composed;
};

} // namespace willfit::inductor
