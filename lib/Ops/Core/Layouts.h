// Where CUDA's kernels treat a layout otherwise than the CPU's.
#pragma once

#include "Ops/Core/Kernels.h"

namespace willfit::ops {

/// The copy that a CUDA kernel makes, while it runs, of an operand that is not packed in `format`.
inline Size repackedBytes(const Kernels &kernels, const TensorType &operand,
                          MemoryFormat format = MemoryFormat::Contiguous) {
  return kernels.isCuda() && !operand.isContiguous(format) ? operand.bytes() : 0;
}

/// The result's format, for an operator that has a channels-last kernel on the CPU alone.
inline MemoryFormat formatKeptOnCpu(const Kernels &kernels, const TensorType &input) {
  return kernels.isCuda() ? MemoryFormat::Contiguous : input.suggestedFormat();
}

} // namespace willfit::ops
