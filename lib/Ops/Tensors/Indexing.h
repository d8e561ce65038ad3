// The checks of an index, for the operators that take one.
#pragma once

#include "Ops/Core/Arguments.h"

namespace willfit::ops {

/// For an index of each element, as `gather` takes. It may be longer than `input` on `axis` alone.
void requireIndexFits(const Tensor &input, int axis, const Tensor &index, StringRef what);
/// The shape of the slices of the first argument that `index` picks along `dim`.
Shape shapeAtIndices(const Arguments &a);

} // namespace willfit::ops
