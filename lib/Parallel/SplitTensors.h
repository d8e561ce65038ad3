// Tensor, sequence and expert parallelism: which storages of the forward graph each GPU holds only
// a part of. Shapes stay the whole model's.
#pragma once

#include "IR/Module.h"
#include "Scenario/ParallelSettings.h"
#include "Support/Diagnostic.h"

namespace willfit {

void splitTensors(Module &module, const ParallelSettings &parallel, Diagnostics &diagnostics);

} // namespace willfit
