// TensorFlow's allocator, "best fit with coalescing", and a step's requests replayed through it.
#pragma once

#include "Memory/Liveness.h"

namespace willfit::tensorflow {

enum class Regions : uint8_t {
  /// All the memory is taken at the start, as on a GPU by default.
  One,
  /// Each is twice the last, as on the CPU and under `set_memory_growth`.
  Growing,
};

struct BfcUse {
  /// The most in use at once. A chunk that was not split counts whole.
  int64_t peakBytes = 0;
  /// How much of the regions has ever been handed out, from their starts.
  int64_t spanBytes = 0;
};

/// Builds the model, and then runs the events. `evaluate` gives a size's value.
BfcUse replayInBfc(const Graph &graph, ArrayRef<MemoryEvent> events, Regions regions,
                   function_ref<int64_t(Size)> evaluate);

} // namespace willfit::tensorflow
