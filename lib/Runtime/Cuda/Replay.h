// Runs a scenario's allocations through the caching allocator, step after step, until it settles.
#pragma once

#include "Runtime/Bounds.h"

namespace willfit {

struct Replay {
  int64_t allocatedBytes = 0;
  int64_t reservedBytes = 0;
  bool hasRunOut = false;
  /// Where it ran out; null if that was among the weights and inputs.
  const Operation *failedAt = nullptr;
};

/// What to take for the sizes that only the libraries know.
enum class Unknowns : uint8_t { Expected, Worst };

Replay replayAllocations(const Workload &work, int64_t capacity, Unknowns unknowns);

/// For `Bounds::reservedOverStep`. The step is the last in which the reserve grows.
std::vector<int64_t> traceReserved(const Workload &work, int64_t capacity);

} // namespace willfit
