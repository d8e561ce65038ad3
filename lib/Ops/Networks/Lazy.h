// `LazyLinear(8)` is another way to write `Linear(_, 8)`, and so for each of PyTorch's lazy layers.
#pragma once

#include "Ops/Core/Registry.h"

namespace willfit {

/// The layer that a lazy one becomes; null for any other.
const LayerKind *eagerKind(const LayerKind &kind);
/// A lazy layer's arguments, as that layer takes them.
ArgumentList eagerArguments(const LayerKind &lazy, ArrayRef<Argument> given, Builder &builder);

} // namespace willfit
