// The buffer in which the thread blocks of one reduction leave their partial results.
#pragma once

#include "Runtime/Bounds.h"

namespace willfit {

/// Zero if the operation reduces nothing, or one block makes each of its results.
int64_t stagingBytes(const Workload &work, const Operation &operation);

} // namespace willfit
