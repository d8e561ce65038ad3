// Runs a scenario's allocations through the caching allocator, step after step, until it settles.
#pragma once

#include "Runtime/Bounds.h"

namespace willfit {

struct Replay {
  int64_t allocatedBytes = 0;
  int64_t reservedBytes = 0;
  /// Otherwise any larger card would give the same.
  bool hasFilledCard = false;
  bool hasRunOut = false;
  /// Where it ran out; null if that was among the weights and inputs.
  const Operation *failedAt = nullptr;
};

/// Which plan cuDNN takes for each convolution, if its workspace fits.
enum class Plans : uint8_t { Leanest, Usual, Largest };

/// What to take for all that the scenario does not say. By default, it is the expected run.
struct Unknowns {
  Plans plans = Plans::Usual;
  /// The loop keeps `Workload::keptOutputs`, and what a library cannot do without is at its
  /// largest.
  bool isWorst = false;
  /// The loop keeps `Workload::keptGradients` until the next backward pass.
  bool zeroesLate = false;
  /// Each step's inputs arrive while the last step's are still held.
  bool movesInputs = false;
};

/// Whether a storage of the step stands for this output of the model.
bool isOutput(const Storage &storage, const Storage &output);

/// Whether it has a convolution that cuDNN runs.
bool choosesPlans(const Graph &graph);

Replay replayAllocations(const Workload &work, int64_t capacity, Unknowns unknowns);

/// For `Bounds::reservedOverStep`. The step is the last in which the reserve grows.
std::vector<int64_t> traceReserved(const Workload &work, int64_t capacity);

} // namespace willfit
