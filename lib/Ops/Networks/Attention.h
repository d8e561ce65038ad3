// What the runtimes' fused attention kernels have in common.
#pragma once

#include "Ops/Second/Second.h"

namespace willfit {

/// Gives the shape of the scores.
Shape checkAttentionShapes(const Tensor &query, const Tensor &key, const Tensor &value,
                           bool isGrouped);
/// Its operands are a query, key and value of rank 4, and a mask.
OpInfo fusedAttentionInfo(StringRef name, const Derivative &derivative);
/// [batch, heads, length, ...] with the heads lying inside the length, as fused kernels have it.
TensorType headsInside(DType dtype, ArrayRef<Size> shape);
/// Runs the backward kernel, which gives the mask a gradient too if it needs one.
void setAttentionGradients(Backward &b, Size scratch);

constexpr Saves AttentionSaves = saves::Inputs | saves::result(0) | saves::result(1);
/// For a kernel whose attribute is its backward kernel's scratch.
inline constexpr Derivative FusedBackward{
    AttentionSaves, [](Backward &b) { setAttentionGradients(b, b.attributes()[0]); },
    &second::Missing};

inline Size roundUp(Size size, int64_t unit) { return ceilDiv(size, unit) * unit; }

} // namespace willfit
