// CUDA graphs are recorded once, in a pool that nothing outside them can use.
#pragma once

#include "Runtime/Bounds.h"

namespace willfit {

struct GraphPool {
  int64_t allocatedBytes = 0;
  int64_t reservedBytes = 0;
};

inline bool isCompiledKernel(const Operation &operation) {
  return operation.region != 0 && operation.effect < Effect::Release;
}

/// Empty unless the workload is compiled with CUDA graphs.
GraphPool recordGraphs(const Workload &work, bool isWorst);

} // namespace willfit
