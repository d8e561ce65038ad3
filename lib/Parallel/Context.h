// Context parallelism: each GPU runs the whole model on its part of every sequence, and only
// attention needs the others' parts.
#pragma once

#include "IR/Module.h"
#include "Scenario/ParallelSettings.h"

namespace willfit {

/// Divides every tensor that grows with the sequence.
void splitContext(Module &module, const ParallelSettings &parallel);

/// Whether it is an attention kernel whose sequence the GPUs share.
bool isSharedAttention(const Graph &forward, const Operation &operation);

/// What a GPU holds beyond an attention kernel's own operands and results, while that runs.
Size exchangedBytes(const Graph &forward, const Operation &attention,
                    const ParallelSettings &parallel, bool isBackward);

} // namespace willfit
