// `solve_min_cut` of _functorch/partitioners.py: which nodes of the forward pass to save.
//
// Each node is an edge, as wide as saving it is costly. The source feeds those that must not be
// recomputed, and the sink drains those that the backward pass reads. The narrowest cut is saved.
#pragma once

#include "Runtime/Compile/Aot/Joint.h"

#include <llvm/ADT/BitVector.h>

namespace willfit::aot {

/// By node.
using NodeSet = llvm::BitVector;

class MinCut {
public:
  /// Which reasons keep a node from being recomputed.
  enum class Bans : uint8_t {
    All,
    /// Only that of being off the list of cheap operators, and that of reducing.
    Unlisted,
    /// Only that of being a product, and that of reducing.
    Costly,
  };

  struct Solution {
    NodeSet saved;
    NodeSet banned;
  };

  explicit MinCut(const Joint &joint);

  /// The nodes in `allowed` are never banned.
  Solution solve(Bans bans, const NodeSet &allowed = {}) const;
  bool leadsToBackward(NodeId id) const { return facts[id].distance < Unreached; }
  bool mustBeSaved(NodeId id) const { return facts[id].mustBeSaved; }
  int64_t bytesOf(NodeId id) const { return facts[id].bytes; }

private:
  static constexpr int Unreached = 1'000'000'000;

  struct Facts {
    SmallVector<NodeId, 2> users;
    int64_t bytes = 0;
    /// Among the nodes that the forward pass needs; negative for the others.
    int order = -1;
    /// To the nearest node that it does not need.
    int distance = 0;
    bool isInBackward = false;
    bool isReturned = false;
    bool isCheap = false;
    bool isView = false;
    bool mustBeRecomputed = false;
    bool mustBeSaved = false;

    bool isInForward() const { return order >= 0; }
  };

  void classify();
  bool isComputeIntensive(const JointNode &node) const;
  bool fuses(NodeId producer, NodeId user) const;
  bool isMaterializedInBackward(NodeId id) const;
  bool shouldBan(NodeId id, Bans bans) const;
  double weightOf(NodeId id) const;
  int firstUnfusible(ArrayRef<NodeId> starts, int last) const;
  void banUsesFarApart(function_ref<void(NodeId)> ban) const;
  void banLongChains(const NodeSet &banned, function_ref<void(NodeId)> ban) const;

  const Joint &joint;
  IdVector<NodeId, Facts> facts;
};

/// `choose_saved_values_set`, under an `activation_memory_budget`.
NodeSet chooseSaved(const Joint &joint, double budget);

} // namespace willfit::aot
