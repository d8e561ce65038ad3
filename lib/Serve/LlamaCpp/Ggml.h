// ggml's graph for one ubatch against a full cache, which is what sizes the compute buffers.
//
// `buildGraph` makes the nodes and orders them as ggml does, depth first from each root.
// `schedule` gives each a device and copies what crosses between devices, as ggml-backend does.
// `allocate` then replays ggml-alloc, whose buffers are larger than their tensors by the holes
// that best fit leaves.
#pragma once

#include "Serve/LlamaCpp/Plan.h"

namespace willfit::llamacpp {

struct Node {
  enum class Kind : uint8_t {
    Computed,
    /// The host fills it in, and it is there from the start.
    Input,
    /// These two lie in buffers of their own.
    Weight,
    Cache,
  };

  Kind kind = Kind::Computed;
  StringRef name;
  /// Of the IR.
  const Operation *source = nullptr;
  int64_t bytes = 0;
  SmallVector<Operand, 4> sources = {};
  int device = Absent;
  /// For reports. Without rows it is so many bytes.
  int64_t rows = 0;
  DType dtype = DType::F32;
  bool canBeInPlace = false;
  bool isOutput = false;
  /// It has enough rows to be worth copying its weights from the host.
  bool isWorthOffloading = false;
  /// What its CUDA kernel borrows from the backend's pool: as expected, and at most.
  int64_t scratchBytes = 0;
  int64_t mostScratchBytes = 0;

  /// `allocate` sets these: the node whose place it takes, and the node after which it is freed.
  int replaces = Absent;
  int freedAfter = Absent;

  bool isInComputeBuffer() const { return kind == Kind::Computed || kind == Kind::Input; }
};

struct GgmlGraph {
  std::vector<Node> nodes;
  /// Of those that are reached.
  std::vector<int> inputs;
  std::vector<int> order;

  int add(Node node) {
    nodes.push_back(std::move(node));
    return static_cast<int>(nodes.size()) - 1;
  }
};

GgmlGraph buildGraph(const Plan &plan);
void schedule(const Plan &plan, GgmlGraph &graph);

struct ComputeSize {
  int64_t bytes = 0;
  /// Where the last few tensors happen to lie decides whether the logits can reuse the blocks'
  /// room, and a small difference in a graph moves them. This is the size if they cannot.
  int64_t mostBytes = 0;
};

/// For each device.
std::vector<ComputeSize> allocate(GgmlGraph &graph, int host);

} // namespace willfit::llamacpp
