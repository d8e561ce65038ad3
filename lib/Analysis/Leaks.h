// Lints for the memory that a `step` holds to no purpose. Each says what it costs.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit {

/// What grows with every step also becomes one of the module's doubts.
void reportLeaks(Module &module, const Rank &rank, Diagnostics &diagnostics);

} // namespace willfit
