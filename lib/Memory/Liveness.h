// When each storage is allocated and freed.
#pragma once

#include "IR/Graph.h"

namespace willfit {

/// A runtime's rules.
struct Lifetimes {
  /// A tensor dies after its last use, not when its last reference goes.
  bool freesAtLastUse = false;
  /// Wrapped Python numbers are on the same device as the other tensors.
  bool countsScalars = false;
};

struct MemoryEvent {
  enum class Kind : uint8_t {
    Allocate,
    Free,
    /// The operation is a probe, a phase, an iteration's edge, or a kernel with memory of its own.
    Mark,
  };

  Kind kind;
  /// The storage comes and goes inside one kernel, so it is no part of the peak.
  bool isScratch;
  uint32_t operation;
  StorageId storage = {};
};

/// The graph's residents are live throughout, and have no events. An operation's results are
/// allocated before any of its operands is freed, since both exist while it runs.
std::vector<MemoryEvent> computeLiveness(const Graph &graph, Lifetimes lifetimes);

} // namespace willfit
