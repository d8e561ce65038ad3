#include "Runtime/Compile/Aot/MinCut.h"

#include "Runtime/Compile/Aot/MaxFlow.h"
#include "Support/Steps.h"

#include <llvm/ADT/StringSet.h>

#include <cmath>
#include <queue>
#include <set>

namespace willfit::aot {

static bool isListedView(const JointNode &node) {
  return node.isView() && node.name != "unbind" && node.name != "unfold" &&
         node.name != "diagonal" && node.name != "inductor_lookup_seed";
}

/// `default_recomputable_ops`, which are also all that the partitioner expects to fuse.
static bool isListedCheap(const JointNode &node) {
  if (node.kind == Kind::Reduction)
    return node.name != "amin" && node.name != "argmin" && node.name != "prod";
  if (node.kind == Kind::Gather)
    return node.name == "index" || node.name == "gather";
  return node.kind == Kind::Pointwise || node.kind == Kind::Item || isListedView(node);
}

bool MinCut::isComputeIntensive(const JointNode &node) const {
  // The attention kernels of the CPU and of cuDNN are not on PyTorch's list.
  static const llvm::StringSet<> Names{"mm", "bmm", "addmm", "convolution",
                                       "transposed_convolution"};
  return node.kind == Kind::Extern &&
         (Names.contains(node.name) || (joint.isCuda && node.origin->info.is(OpClass::Attention) &&
                                        !node.name.contains("cudnn")));
}

MinCut::MinCut(const Joint &joint) : joint(joint), facts(joint.nodes.size()) {
  for (auto [index, node] : llvm::enumerate(joint.nodes)) {
    Facts &own = facts[NodeId(index)];
    own.bytes = node.bytes();
    own.isCheap = isListedCheap(node);
    own.isView = isListedView(node);
    own.isInBackward = node.isTangent;
    own.mustBeRecomputed = node.checkpoint != 0 && node.kind != Kind::Write;
    for (NodeId operand : node.operands) {
      if (!operand)
        continue;
      Facts &read = facts[operand];
      if (read.users.empty() || read.users.back() != NodeId(index))
        read.users.emplace_back(index);
      own.isInBackward |= read.isInBackward;
      // What one checkpoint hands to a later one is saved.
      if (read.mustBeRecomputed && node.checkpoint > joint.nodes[operand].checkpoint) {
        read.mustBeRecomputed = false;
        read.mustBeSaved = true;
      }
    }
  }
  classify();
}

void MinCut::classify() {
  for (NodeId id : joint.gradients)
    if (id)
      facts[id].isInBackward = facts[id].isReturned = true;
  for (NodeId id : joint.outputs) {
    facts[id].isReturned = true;
    facts[id].order = 0;
  }
  for (size_t index = facts.size(); index-- > 0;) {
    Facts &own = facts[NodeId(index)];
    const JointNode &node = joint.nodes[NodeId(index)];
    if (node.kind == Kind::Write || (node.kind == Kind::Input && !node.isTangent) ||
        llvm::any_of(own.users, [&](NodeId user) { return facts[user].isInForward(); }))
      own.order = 0;
    if (!own.isInForward())
      continue;
    own.distance = Unreached;
    for (NodeId user : own.users)
      own.distance = std::min(own.distance, facts[user].distance + 1);
  }
  int order = 0;
  for (Facts &each : facts)
    if (each.isInForward())
      each.order = order++;
}

bool MinCut::fuses(NodeId producer, NodeId user) const {
  return joint.nodes[user].kind == Kind::Concat || (facts[producer].isCheap && facts[user].isCheap);
}

bool MinCut::isMaterializedInBackward(NodeId id) const {
  if (facts[id].isView)
    return false;
  for (SmallVector<NodeId> pending{id}; !pending.empty();) {
    NodeId current = pending.pop_back_val();
    if (facts[current].isReturned)
      return true;
    for (NodeId user : facts[current].users) {
      if (!facts[user].isInForward() && !fuses(current, user))
        return true;
      if (facts[user].isView)
        pending.push_back(user);
    }
  }
  return false;
}

bool MinCut::shouldBan(NodeId id, Bans bans) const {
  const JointNode &node = joint.nodes[id];
  if (node.kind == Kind::Input || node.kind == Kind::Item)
    return node.kind == Kind::Input;
  if (facts[id].mustBeSaved ||
      (bans == Bans::Costly ? isComputeIntensive(node) : !facts[id].isCheap) ||
      (bans == Bans::All && isMaterializedInBackward(id)))
    return true;
  // Operands that come in a list are not counted.
  size_t counted = node.kind == Kind::Concat ? 0 : node.name == "index" ? 1 : node.operands.size();
  int64_t read = 0;
  for (NodeId operand : ArrayRef(node.operands).take_front(counted))
    read += operand ? facts[operand].bytes : 0;
  return facts[id].bytes * 4 < read;
}

/// Nodes nearer the backward pass are preferred, and those that are in memory anyway.
double MinCut::weightOf(NodeId id) const {
  const JointNode &node = joint.nodes[id];
  if (node.isStatic)
    return 0;
  const Facts &own = facts[id];
  double weight =
      std::floor(static_cast<double>(own.bytes) * std::pow(1.1, std::clamp(own.distance, 1, 100)));
  bool isMaterialized = node.kind == Kind::Input || own.isReturned ||
                        !llvm::all_of(own.users, [&](NodeId user) { return fuses(id, user); });
  return isMaterialized ? weight : 2 * weight;
}

int MinCut::firstUnfusible(ArrayRef<NodeId> starts, int last) const {
  std::set<std::pair<uint32_t, bool>> pending;
  for (NodeId id : starts)
    pending.emplace(id.index, true);
  while (!pending.empty()) {
    StepBudget::spend(1);
    auto [index, isFused] = pending.extract(pending.begin()).value();
    NodeId id(index);
    if (!isFused)
      return facts[id].order;
    for (NodeId user : facts[id].users)
      if (facts[user].isInForward() && facts[user].order <= last)
        pending.emplace(user.index, fuses(id, user));
  }
  return last;
}

/// A user that comes after something unfusible will not be in its operand's kernel.
void MinCut::banUsesFarApart(function_ref<void(NodeId)> ban) const {
  for (auto [index, used] : llvm::enumerate(facts)) {
    if (used.users.size() < 2 || !used.isInForward())
      continue;
    SmallVector<NodeId> users;
    llvm::copy_if(used.users, std::back_inserter(users),
                  [&](NodeId user) { return facts[user].isInForward(); });
    if (users.size() < 2)
      continue;
    int barrier = firstUnfusible(users, facts[users.back()].order);
    for (NodeId user : users)
      if (facts[user].order > barrier && fuses(NodeId(index), user))
        ban(user);
  }
}

void MinCut::banLongChains(const NodeSet &banned, function_ref<void(NodeId)> ban) const {
  constexpr int LongestChain = 100;
  NodeSet isVisited(facts.size());
  for (auto [index, start] : llvm::enumerate(facts)) {
    if (!start.isInForward() || isVisited[index])
      continue;
    std::priority_queue<uint32_t, SmallVector<uint32_t>, std::greater<>> chain;
    for (chain.push(index); !chain.empty();) {
      NodeId id(chain.top());
      chain.pop();
      if (isVisited[id.index])
        continue;
      isVisited.set(id.index);
      if (facts[id].order > start.order + LongestChain && chain.empty()) {
        ban(id);
        break;
      }
      for (NodeId user : facts[id].users)
        if (facts[user].isInForward() && fuses(id, user) && !banned[user.index])
          chain.push(user.index);
    }
  }
}

MinCut::Solution MinCut::solve(Bans bans, const NodeSet &allowed) const {
  Solution solution{NodeSet(facts.size()), NodeSet(facts.size())};
  auto ban = [&](NodeId id) {
    if (!facts[id].isView && !facts[id].mustBeRecomputed && (allowed.empty() || !allowed[id.index]))
      solution.banned.set(id.index);
  };
  auto isDrained = [&](const Facts &own) { return own.isInBackward || own.mustBeRecomputed; };
  // A node's edge runs from this vertex to the next.
  IdVector<NodeId, uint32_t> entries(facts.size(), FlowSink);
  uint32_t vertices = 2;
  for (auto [index, own] : llvm::enumerate(facts)) {
    if (isDrained(own))
      continue;
    entries[NodeId(index)] = std::exchange(vertices, vertices + 2);
    if (own.isInForward() && shouldBan(NodeId(index), bans))
      ban(NodeId(index));
  }
  if (bans == Bans::All) {
    banUsesFarApart(ban);
    banLongChains(solution.banned, ban);
  }

  // Finite, so that there is a cut even where PyTorch would find none.
  constexpr double Unbounded = 1e40;
  std::vector<FlowEdge> edges;
  edges.reserve(2 * size_t{vertices});
  for (auto [index, own] : llvm::enumerate(facts)) {
    NodeId id(index);
    if (isDrained(own))
      continue;
    if (solution.banned[index])
      edges.push_back({FlowSource, entries[id], Unbounded});
    edges.push_back(
        {entries[id], entries[id] + 1, joint.nodes[id].type ? weightOf(id) : Unbounded});
    if (llvm::any_of(own.users, [&](NodeId user) { return isDrained(facts[user]); }))
      edges.push_back({entries[id] + 1, FlowSink, Unbounded});
    for (NodeId user : own.users)
      if (!isDrained(facts[user]))
        edges.push_back({entries[id] + 1, entries[user], Unbounded});
  }
  std::vector<bool> isBeyond = minimumCut(vertices, edges);
  for (auto [index, entry] : llvm::enumerate(entries))
    if (entry != FlowSink && !isBeyond[entry] && isBeyond[entry + 1] &&
        joint.nodes[NodeId(index)].type)
      solution.saved.set(index);
  return solution;
}

} // namespace willfit::aot
