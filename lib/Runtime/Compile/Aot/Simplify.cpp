// `remove_noop_ops`, `constant_fold_uniform_value` and the pointless pairs of
// _inductor/fx_passes/joint_graph.py, then `fx_graph_cse`.
#include "Runtime/Compile/Aot/Joint.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/Hashing.h>

namespace willfit::aot {
namespace {

class Simplifier {
public:
  explicit Simplifier(Joint &joint) : joint(joint), nodes(joint.nodes) {}

  void run() {
    rewrite([&](NodeId id) { return withoutIdleWork(id); });
    rewrite([&](NodeId id) { return firstLike(id); });
    dropDead();
  }

private:
  auto returned() { return llvm::concat<NodeId>(joint.outputs, joint.gradients); }
  void countUses();
  void rewrite(function_ref<NodeId(NodeId)> replacementOf);
  bool isNoOp(NodeId id) const;
  NodeId withoutIdleWork(NodeId id);
  NodeId firstLike(NodeId id);
  void dropDead();

  Joint &joint;
  IdVector<NodeId, JointNode> &nodes;
  IdVector<NodeId, uint32_t> uses;
  /// Its memory is that of something that the graph returns.
  IdVector<NodeId, char> isReturned;
  llvm::DenseMap<uint64_t, NodeId> byHash;
};

void Simplifier::countUses() {
  uses = IdVector<NodeId, uint32_t>(nodes.size());
  isReturned = IdVector<NodeId, char>(nodes.size());
  for (NodeId id : returned())
    if (id) {
      ++uses[id];
      isReturned[joint.baseOf(id)] = 1;
    }
  for (size_t index = nodes.size(); index-- > 0;) {
    NodeId id(index);
    uses[id] += nodes[id].kind == Kind::Write || nodes[id].kind == Kind::Input;
    for (NodeId operand : nodes[id].operands)
      if (operand && uses[id] > 0)
        ++uses[operand];
  }
}

void Simplifier::rewrite(function_ref<NodeId(NodeId)> replacementOf) {
  countUses();
  IdVector<NodeId, NodeId> replaced(nodes.size());
  for (auto [index, node] : llvm::enumerate(nodes)) {
    NodeId id(index);
    if (uses[id] == 0)
      continue;
    for (NodeId &operand : node.operands)
      operand = operand ? replaced[operand] : operand;
    replaced[id] = replacementOf(id);
    if (replaced[id] != id)
      uses[replaced[id]] += uses[id] - 1;
  }
  for (NodeId &id : returned())
    id = id ? replaced[id] : id;
}

bool Simplifier::isNoOp(NodeId id) const {
  const JointNode &node = nodes[id];
  NodeId operand = node.operands.front();
  const TensorType &given = *nodes[operand].type;
  if (node.kind == Kind::Reshape || (node.kind == Kind::Slice && node.name == "slice"))
    return identical(given.shape, node.type->shape);
  if (node.name != "clone" && node.name != "cat" && node.name != "repeat")
    return false;
  // What is returned must not come to share memory with an input, or with another result.
  NodeId base = joint.baseOf(operand);
  return given.identical(*node.type) &&
         !(isReturned[id] && (isReturned[base] || nodes[base].kind == Kind::Input));
}

NodeId Simplifier::withoutIdleWork(NodeId id) {
  JointNode &node = nodes[id];
  if (node.operands.empty() || !node.type || (node.kind == Kind::Extern) || node.kind == Kind::Item)
    return id;
  if (node.operands.size() == 1 && isNoOp(id)) {
    if (isReturned[id])
      isReturned[joint.baseOf(node.operands.front())] = 1;
    return node.operands.front();
  }
  if ((node.kind == Kind::Pointwise || node.kind == Kind::Reshape) &&
      llvm::all_of(node.operands, [&](NodeId operand) { return nodes[operand].isUniform(); })) {
    for (NodeId operand : node.operands)
      node.constants = llvm::hash_combine(node.constants, node.name, nodes[operand].constants);
    node.kind = Kind::Pointwise;
    node.name = "full";
    node.operands.clear();
    return id;
  }
  const JointNode &inner = nodes[node.operands.front()];
  // The gradient of a write to a slice is one `slice_scatter`, though it was traced in two parts.
  if (const JointNode &other = nodes[node.operands.back()];
      node.name == "add" && inner.kind == Kind::SliceScatter && other.kind == Kind::SliceScatter &&
      nodes[inner.operands[1]].isUniform() && nodes[other.operands[0]].isUniform() &&
      identical(nodes[inner.operands[1]].type->shape, nodes[other.operands[1]].type->shape)) {
    NodeId part = other.operands[1];
    node = inner;
    node.operands[1] = part;
    node.constants = joint.unique();
    return id;
  }
  if (node.operands.size() > 1 || inner.name != node.name || uses[node.operands.front()] != 1)
    return id;
  NodeId origin = inner.operands.front();
  if (node.name == "convert_element_type" && isFloating(inner.type->dtype) &&
      isFloating(node.type->dtype))
    node.operands.front() = origin;
  if (node.name == "view" && identical(nodes[origin].type->shape, node.type->shape))
    return origin;
  auto isPutBack = [&](const auto &axis) {
    return inner.attributes[axis.value().value()].identical(static_cast<int64_t>(axis.index()));
  };
  if (node.kind == Kind::Permute && llvm::all_of(llvm::enumerate(node.attributes), isPutBack))
    return origin;
  return id;
}

NodeId Simplifier::firstLike(NodeId id) {
  const JointNode &node = nodes[id];
  if (node.kind == Kind::Input || node.kind == Kind::Write || isReturned[joint.baseOf(id)])
    return id;
  uint64_t hash = node.constants + node.name.size() + (uint64_t{node.name.bytes_begin()[0]} << 8) +
                  (uint64_t{node.name.bytes_end()[-1]} << 16);
  for (NodeId operand : node.operands)
    hash = mixSize(hash, operand.index);
  for (Size size : node.attributes)
    hash = mixSize(hash, size);
  if (node.type) {
    hash = mixSize(hash, static_cast<int64_t>(node.type->dtype));
    for (Size size : node.type->shape)
      hash = mixSize(hash, size);
  }
  // The map keeps its two largest keys for itself.
  for (hash >>= 2;; ++hash) {
    auto [found, isNew] = byHash.try_emplace(hash, id);
    const JointNode &other = nodes[found->second];
    if (isNew || (other.name == node.name && other.constants == node.constants &&
                  other.operands == node.operands && identical(other.attributes, node.attributes) &&
                  (other.type == node.type ||
                   (other.type && node.type && other.type->identical(*node.type)))))
      return found->second;
  }
}

void Simplifier::dropDead() {
  countUses();
  IdVector<NodeId, JointNode> kept;
  kept.reserve(nodes.size());
  IdVector<NodeId, NodeId> moved(nodes.size());
  for (auto [index, node] : llvm::enumerate(nodes)) {
    if (uses[NodeId(index)] == 0)
      continue;
    for (NodeId &operand : node.operands)
      operand = operand ? moved[operand] : operand;
    moved[NodeId(index)] = kept.add(std::move(node));
  }
  nodes = std::move(kept);
  for (NodeId &id :
       llvm::concat<NodeId>(joint.outputs, joint.gradients, joint.primals, joint.tangents))
    id = id ? moved[id] : id;
}

} // namespace

void simplify(Joint &joint) { Simplifier(joint).run(); }

} // namespace willfit::aot
