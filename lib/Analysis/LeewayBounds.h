// Raises a step's bounds by what its GPU may need that the step does not show.
#pragma once

#include "Parallel/Leeway.h"
#include "Runtime/Bounds.h"

namespace willfit {

std::unique_ptr<Bounds> withLeeway(std::unique_ptr<Bounds> ofStep, const Workload &work,
                                   const Leeway &leeway);

} // namespace willfit
