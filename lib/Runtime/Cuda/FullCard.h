// Whether a run gets by on a card that it fills, where the allocator gives back what it has cached.
#pragma once

#include "Runtime/Bounds.h"

namespace willfit {

/// `room` is what the allocator may reserve, and `tensorBytes` the highest peak of any usual loop.
bool survivesFullCard(const Workload &work, int64_t room, int64_t tensorBytes);

} // namespace willfit
