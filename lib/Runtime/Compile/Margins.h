// How far a compiled peak may be from the prediction, on any back end.
#pragma once

#include "Runtime/Bounds.h"

namespace willfit {

/// How far the compiler's real choices may put the peak under ours, and over it.
int64_t compiledFloorMargin(const Workload &work);
int64_t compiledCeilingMargin(const Workload &work);
std::string describeCompiledMargins();

} // namespace willfit
