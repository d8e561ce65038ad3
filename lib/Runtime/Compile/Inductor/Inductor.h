// Inductor, as far as it decides memory: from a functional graph to its kernels and buffers.
#pragma once

#include "Runtime/Compile/CompileOptions.h"
#include "Runtime/Compile/Fx.h"

namespace willfit::inductor {

/// Sizes stay symbolic, but the schedule holds only for their present values, which it pins.
fx::Schedule schedule(Module &module, const fx::Graph &graph, const CompileOptions &options,
                      CompiledBackend backend);

} // namespace willfit::inductor
