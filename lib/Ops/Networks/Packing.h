// PyTorch's `PackedSequence`, a named tuple. Lengths are data, so each sequence counts as whole.
#pragma once

#include "Ops/Core/Arguments.h"

namespace willfit {

struct PackedSequence {
  /// `[steps * batch, ...]`.
  Tensor data;
  Tensor batchSizes;
  /// Both are undefined if the sequences came in order of length.
  Tensor sortedIndices;
  Tensor unsortedIndices;

  static std::optional<PackedSequence> from(const Object &value);
  Object object() const;
  std::optional<Object> field(StringRef name) const;
  Size steps() const { return batchSizes.size(0); }
  Size batch() const { return floorDiv(data.size(0), steps()); }
};

/// The argument, or if it is a packed sequence its data.
const Tensor &tensorOrPackedData(const Arguments &a, StringRef name);
/// `input` with its batch, which is on `axis`, in the order of `indices`, if those are defined.
Tensor reorderBatch(const Tensor &input, int axis, const Tensor &indices);

} // namespace willfit
