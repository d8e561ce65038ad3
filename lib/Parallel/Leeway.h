#pragma once

#include <cstdint>

namespace willfit {

/// What a GPU may need that its step does not show.
struct Leeway {
  /// The most that it holds while the model is being sharded.
  int64_t setUpBytes = 0;
  /// What another GPU, or another of the library's ways, may add to the peak.
  int64_t extraBytes = 0;
};

} // namespace willfit
