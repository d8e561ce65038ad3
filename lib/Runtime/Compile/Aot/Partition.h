// The two graphs that a joint one is cut into.
#pragma once

#include "Runtime/Compile/Aot/Joint.h"

namespace willfit::aot {

struct Half {
  /// Its inputs are its first nodes.
  fx::Graph graph;
  /// Each node's `JointNode::source`.
  IdVector<NodeId, const Operation *> sources;
};

struct Partition {
  /// From the primals, to the outputs and then the saved tensors. A saved primal may be laid out
  /// anew.
  Half forward;
  /// From the saved tensors and the tangents, to the gradients.
  Half backward;
  /// By their place among the primals.
  std::vector<size_t> differentiatedPrimals;
};

Partition partition(const Joint &joint, double budget);

} // namespace willfit::aot
