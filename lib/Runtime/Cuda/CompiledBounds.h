// What `torch.compile` adds to the bounds of a run on CUDA. docs/compile.md has the reasons.
#pragma once

#include "Runtime/Compile/Margins.h"

namespace willfit {

/// How far the first step's benchmarks, or a padded product, could go over the peak.
int64_t tuningExcess(const Workload &work);

std::vector<std::string> compiledAssumptions(const Workload &work);

} // namespace willfit
