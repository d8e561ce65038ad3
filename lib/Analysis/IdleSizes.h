// Finds a batch or a dim that is given a value, and that the model never looks at.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit {

/// Warns of each. A flag is for all the scenarios, so it is idle only if none of them heeds it.
void reportIdleSizes(ArrayRef<std::unique_ptr<Analysis>> analyses, Diagnostics &diagnostics);

} // namespace willfit
