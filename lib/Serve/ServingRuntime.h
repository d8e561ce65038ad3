// The runtime of an engine's pass. Its caches hold nothing: each use of one is an operation of the
// graph, from which the engine lays out its own.
#pragma once

#include "Runtime/Runtime.h"

namespace willfit {

/// It has the kernels of `cuda`, and leaves the forward graph as the model wrote it.
const Runtime &servingRuntime();

/// One `append` or `store` of a `cache`.
struct CacheAccess {
  /// Its index in the forward graph. Its operand is what is cached, and its result an alias of it.
  size_t operation;
  ValueId value;
  /// A state of a fixed size, as opposed to something for each token.
  bool isState;
  /// The axis of the tokens.
  int axis = 0;
  /// 0 if every token is kept.
  int64_t window = 0;
};

/// Nothing unless the operation is one.
std::optional<CacheAccess> cacheAccessAt(const Graph &forward, size_t operation);
/// In the order of the graph.
std::vector<CacheAccess> cacheAccesses(const Graph &forward);

} // namespace willfit
