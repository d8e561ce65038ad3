// Which operations `torch.compile` takes, and in which graphs.
#pragma once

#include "IR/Module.h"
#include "Scenario/Settings.h"
#include "Support/Diagnostic.h"

namespace willfit {

/// Sets `Operation::region` in the forward graph, and says what was assumed.
void markRegions(Module &module, const Settings &settings, Diagnostics &diagnostics);

} // namespace willfit
