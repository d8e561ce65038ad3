#pragma once

#include "Support/LLVM.h"

namespace willfit::aot {

struct FlowEdge {
  uint32_t from;
  uint32_t to;
  double capacity;
};

constexpr uint32_t FlowSource = 0;
constexpr uint32_t FlowSink = 1;

/// For each vertex, whether it is on the sink's side of the minimum cut that is nearest the sink,
/// which is the one that NetworkX gives.
std::vector<bool> minimumCut(size_t vertices, ArrayRef<FlowEdge> edges);

} // namespace willfit::aot
