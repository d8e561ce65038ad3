// What the runtimes' fused attention kernels have in common.
#pragma once

#include "Ops/Operators.h"

namespace willfit {

/// Its operands are a query, key and value of rank 4, and a mask.
OpInfo fusedAttentionInfo(StringRef name, const Derivative &derivative);
/// [batch, heads, length, ...] with the heads lying inside the length, as fused kernels have it.
TensorType headsInside(DType dtype, ArrayRef<Size> shape);
/// Runs the backward kernel, which gives the mask a gradient too if it needs one.
void setAttentionGradients(Backward &b, Size scratch);

constexpr Saves AttentionSaves = saves::Inputs | saves::result(0) | saves::result(1);

} // namespace willfit
