#include "Runtime/Compile/Aot/Partition.h"

#include "Runtime/Compile/Aot/MinCut.h"

namespace willfit::aot {
namespace {

/// The nodes that `roots` are computed from, going no further back than those in `given`.
NodeSet ancestorsOf(const Joint &joint, ArrayRef<NodeId> roots, const NodeSet &given) {
  NodeSet needed(joint.nodes.size());
  for (NodeId id : roots)
    needed.set(id.index);
  for (size_t index = joint.nodes.size(); index-- > 0;)
    if (needed[index] && !given[index])
      for (NodeId operand : joint.nodes[NodeId(index)].operands)
        if (operand)
          needed.set(operand.index);
  return needed;
}

class Extractor {
public:
  Extractor(const Joint &joint, Half &half, const NodeSet &needed)
      : joint(joint), half(half), needed(needed), copies(joint.nodes.size()) {
    half.graph.nodes.reserve(needed.count());
  }

  fx::Node &addInput(NodeId id) {
    const JointNode &node = joint.nodes[id];
    half.sources.add(nullptr);
    copies[id] = half.graph.nodes.add({.kind = Kind::Input,
                                       .name = node.kind == Kind::Input ? node.name : "saved",
                                       .type = node.type,
                                       .isStatic = node.isStatic});
    return half.graph.nodes[copies[id]];
  }

  /// With what it reads that is not there yet, in the joint graph's order.
  void add(NodeId root) {
    SmallVector<uint32_t> missing;
    for (SmallVector<NodeId> pending{root}; !pending.empty();)
      if (NodeId id = pending.pop_back_val(); id && !copies[id]) {
        copies[id] = Waiting;
        missing.push_back(id.index);
        pending.append(joint.nodes[id].operands);
      }
    llvm::sort(missing);
    for (uint32_t index : missing)
      if (copies[NodeId(index)] == Waiting)
        copy(NodeId(index));
  }

  void addOutputs(ArrayRef<NodeId> outputs) {
    for (NodeId id : outputs) {
      add(id);
      half.graph.outputs.push_back(copies[id]);
    }
  }

private:
  static constexpr NodeId Waiting{NodeId::Invalid - 1};

  void copy(NodeId id) {
    const JointNode &node = joint.nodes[id];
    half.sources.add(node.source);
    copies[id] = half.graph.nodes.add(static_cast<const fx::Node &>(node));
    for (NodeId &operand : half.graph.nodes[copies[id]].operands)
      operand = operand ? copies[operand] : operand;
    // Items come straight after their node.
    for (NodeId item(id.index + 1);
         !node.type && item.index < joint.nodes.size() && joint.nodes[item].kind == Kind::Item;
         ++item.index)
      if (needed[item.index] && (!copies[item] || copies[item] == Waiting) &&
          joint.nodes[item].operands.front() == id)
        copy(item);
  }

  const Joint &joint;
  Half &half;
  const NodeSet &needed;
  IdVector<NodeId, NodeId> copies;
};

/// `reordering_to_mimic_autograd_engine`: what is recomputed waits until it is first read.
void extractBackward(const Joint &joint, Half &half, const NodeSet &needed, ArrayRef<NodeId> saved,
                     ArrayRef<NodeId> gradients) {
  NodeSet isShared(joint.nodes.size());
  for (NodeId id : llvm::concat<const NodeId>(joint.primals, joint.outputs, gradients))
    isShared.set(joint.baseOf(id).index);
  Extractor extractor(joint, half, needed);
  for (NodeId id : saved) {
    fx::Node &input = extractor.addInput(id);
    input.isOwned = joint.nodes[id].kind != Kind::Input;
    input.isDonated = !isShared[joint.baseOf(id).index];
    input.isStatic = true;
  }
  for (NodeId id : joint.tangents)
    extractor.addInput(id);
  bool hasBegun = false;
  for (unsigned index : needed.set_bits()) {
    hasBegun |= llvm::any_of(joint.nodes[NodeId(index)].operands, [&](NodeId operand) {
      return operand && joint.nodes[operand].isTangent;
    });
    if (hasBegun)
      extractor.add(NodeId(index));
  }
  extractor.addOutputs(gradients);
  half.graph.purpose = fx::Graph::Purpose::Backward;
  half.graph.visibleOutputs = gradients.size();
}

} // namespace

Partition partition(const Joint &joint, double budget) {
  Partition result;
  std::vector<NodeId> outputs = joint.outputs;
  if (!joint.tangents.empty()) {
    std::vector<NodeId> gradients;
    for (auto [index, id] : llvm::enumerate(joint.gradients))
      if (id) {
        gradients.push_back(id);
        result.differentiatedPrimals.push_back(index);
      }
    NodeSet chosen = chooseSaved(joint, budget);
    NodeSet needed = ancestorsOf(joint, gradients, chosen);
    std::vector<NodeId> saved;
    for (unsigned index : needed.set_bits())
      if (const JointNode &node = joint.nodes[NodeId(index)];
          chosen[index] || (node.kind == Kind::Input && !node.isTangent))
        saved.emplace_back(index);
    llvm::append_range(outputs, saved);
    extractBackward(joint, result.backward, needed, saved, gradients);
    result.forward.graph.purpose = fx::Graph::Purpose::Forward;
  }

  std::vector<NodeId> writes;
  for (auto [index, node] : llvm::enumerate(joint.nodes))
    if (node.kind == Kind::Write)
      writes.emplace_back(index);
  std::vector<NodeId> roots = outputs;
  llvm::append_range(roots, writes);
  NodeSet needed = ancestorsOf(joint, roots, NodeSet(joint.nodes.size()));
  Extractor extractor(joint, result.forward, needed);
  for (NodeId id : joint.primals)
    extractor.addInput(id);
  for (unsigned index : needed.set_bits())
    if (joint.nodes[NodeId(index)].kind != Kind::Write)
      extractor.add(NodeId(index));
  for (NodeId id : writes)
    extractor.add(id);
  extractor.addOutputs(outputs);
  result.forward.graph.visibleOutputs = joint.outputs.size();
  return result;
}

} // namespace willfit::aot
