// A sparse gradient of a table: its handle holds some rows, and `TensorState::indices` says which.
// A row may come more than once.
#pragma once

#include "IR/Builder.h"

namespace willfit::sparse {

inline bool is(const Tensor &gradient) { return gradient && gradient->indices; }

Tensor of(const Tensor &rows, const Tensor &indices);
/// New indices and values, for `count` rows as wide as those of `like`.
Tensor make(StringRef name, const Tensor &like, Size count);
Tensor clone(const Tensor &gradient);
/// Either may be dense, and then so is the sum.
Tensor add(const Tensor &a, const Tensor &b);
/// Whether a gradient of the module's is sparse.
bool occursIn(const Module &module);

} // namespace willfit::sparse
