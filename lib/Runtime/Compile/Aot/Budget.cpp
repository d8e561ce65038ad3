// Under a budget, the bans are lifted in turn until the saved bytes fit. If that is not enough, a
// knapsack picks the banned nodes that are worth the most arithmetic, and the rest are recomputed.
#include "Runtime/Compile/Aot/MinCut.h"
#include "Support/Steps.h"

#include <cmath>

namespace willfit::aot {

/// As `FlopCounterMode` counts them, and at least one.
static float flopsOf(const Joint &joint, const JointNode &node) {
  bool isCounted = node.kind == Kind::Extern && node.origin == node.source &&
                   (joint.isCuda || !node.origin->info.is(OpClass::Attention));
  return std::max(
      1.0F,
      isCounted ? 2 * static_cast<float>(joint.module.forward.multiplyAdds(*node.origin)) : 0);
}

/// `dp_knapsack`, with its rounding: the items that are left out. Sizes are shares of the whole.
static std::vector<size_t> leftOutOfKnapsack(ArrayRef<double> sizes, ArrayRef<float> worths,
                                             double capacity) {
  auto quantized = [](double share) {
    return static_cast<size_t>(std::nearbyint(std::min(share, 2.0) * 10'000));
  };
  size_t room = quantized(capacity);
  std::vector<float> best(room + 1);
  std::vector<llvm::BitVector> isTaken(sizes.size(), llvm::BitVector(room + 1));
  for (auto [item, share] : llvm::enumerate(sizes)) {
    size_t size = quantized(share);
    for (size_t used = room + 1; used-- > size;)
      if (float with = best[used - size] + worths[item]; with > best[used]) {
        best[used] = with;
        isTaken[item].set(used);
      }
  }
  std::vector<size_t> leftOut;
  for (size_t item = sizes.size(); item-- > 0;)
    if (isTaken[item][room])
      room -= quantized(sizes[item]);
    else
      leftOut.push_back(item);
  return leftOut;
}

NodeSet chooseSaved(const Joint &joint, double budget) {
  NodeSet inputs(joint.nodes.size());
  for (NodeId id : joint.primals)
    inputs.set(id.index);
  if (budget == 0)
    return inputs;
  MinCut cut(joint);
  NodeSet fastest = cut.solve(MinCut::Bans::All).saved;
  auto bytesOf = [&](const NodeSet &nodes) {
    double total = 0;
    for (unsigned index : nodes.set_bits())
      total += static_cast<double>(cut.bytesOf(NodeId(index)));
    return total;
  };
  double least = bytesOf(inputs);
  double span = bytesOf(fastest) - least;
  if (budget == 1 || span <= 0)
    return fastest;
  MinCut::Solution solution;
  for (MinCut::Bans bans : {MinCut::Bans::Unlisted, MinCut::Bans::Costly}) {
    solution = cut.solve(bans);
    if ((bytesOf(solution.saved) - least) / span < budget)
      return solution.saved;
  }

  std::vector<NodeId> candidates;
  for (unsigned index : solution.banned.set_bits())
    if (NodeId id(index);
        cut.leadsToBackward(id) && !inputs[joint.baseOf(id).index] && !cut.mustBeSaved(id))
      candidates.push_back(id);
  llvm::stable_sort(candidates,
                    [&](NodeId a, NodeId b) { return cut.bytesOf(a) > cut.bytesOf(b); });
  std::vector<double> sizes;
  std::vector<float> worths;
  for (NodeId id : candidates) {
    sizes.push_back(static_cast<double>(cut.bytesOf(id)) / span);
    worths.push_back(flopsOf(joint, joint.nodes[id]));
  }
  StepBudget::spend(candidates.size());
  NodeSet allowed(joint.nodes.size());
  for (size_t item : leftOutOfKnapsack(sizes, worths, budget))
    allowed.set(candidates[item].index);
  return cut.solve(MinCut::Bans::Costly, allowed).saved;
}

} // namespace willfit::aot
