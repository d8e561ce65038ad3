// The parts of a model that settings and rewrites look for: its blocks, its head, its dense layers.
#pragma once

#include "IR/Module.h"

namespace willfit {

/// The dim that is the length of a prompt, and 1 while decoding.
constexpr StringRef LengthDim = "seq";

/// Adds the layers under `id` that match, but none inside those.
void findOutermost(const Module &module, LayerId id, function_ref<bool(LayerId)> matches,
                   std::vector<LayerId> &found);
/// What the selector `blocks` means.
std::vector<LayerId> repeatedBlocks(const Module &module);
/// The last product with a weight, unless it is in a repeated block; null if there is none.
const Operation *findHead(const Module &module);
/// A `Linear`, or the `Conv1D` with which transformers writes one transposed.
bool isDense(const Layer &layer);

} // namespace willfit
