// The rewrites of a graph that runtimes share.
#pragma once

#include "IR/Module.h"

namespace willfit {

/// Gives the head of a prefill its input's last position alone, unless what follows needs them all.
void keepLastLogits(Module &module);

/// Puts a full-size copy of a quantized weight beside each kernel that cannot read it packed.
/// Nothing if the module has no such weight.
std::optional<Graph> expandQuantizedWeights(Module &module, const Graph &graph);

/// While decoding, puts a copy of the chosen experts' weights beside each grouped product. Nothing
/// if there is no such product.
std::optional<Graph> copyChosenExperts(Module &module, const Graph &graph);

} // namespace willfit
