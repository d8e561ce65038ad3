// From graph.py and fx_passes/post_grad.py.
#include "Runtime/Compile/Inductor/Source.h"

#include <list>

namespace willfit::inductor {

static Dims presentStrides(const TensorType &type) {
  Dims strides;
  for (Size stride : type.strides)
    strides.push_back(stride.value());
  return strides;
}

Dims resultStrides(const fx::Node &node, const TensorType &type, bool hasChannelsLastOperand) {
  bool follows = hasChannelsLastOperand && (type.rank() == 4 || type.rank() == 5) &&
                 (node.name.contains("convolution") || node.name.contains("pool") ||
                  node.name.contains("upsample"));
  return follows ? denseStrides(extentsOf(type.shape), channelsLastOrder(type.rank()))
                 : presentStrides(type);
}

Source::Source(const fx::Graph &graph, const CompileOptions &options, CompiledBackend backend,
               const Target &target)
    : graph(graph), options(options), isCuda(backend == CompiledBackend::Cuda), target(target),
      facts(graph.nodes.size()) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    NodeId id = order.emplace_back(index);
    if (const TensorType *type = graph.nodes[id].type) {
      facts[id].shape = extentsOf(type->shape);
      facts[id].strides = presentStrides(*type);
      if (graph.followsChannelsLast)
        restride(id);
    }
    for (NodeId operand : graph.nodes[id].operands)
      if (operand && (facts[operand].users.empty() || facts[operand].users.back() != id))
        facts[operand].users.push_back(id);
  }
  for (auto [index, output] : llvm::enumerate(graph.outputs)) {
    facts[output].isOutput = true;
    facts[output].isVisible |= index < graph.visibleOutputs;
  }
  if (graph.purpose == fx::Graph::Purpose::Inference)
    reorderForLocality();
  usesChannelsLast = choosesChannelsLast();
  if (usesChannelsLast)
    markChannelsLast();
  if (isCuda)
    markUnpadded();
}

bool Source::hasPointwiseUsers(NodeId id, bool allowsJoins) const {
  SmallVector<NodeId> pending{id};
  while (!pending.empty()) {
    const Facts &used = facts[pending.pop_back_val()];
    if (used.isOutput)
      return false;
    for (NodeId user : used.users) {
      const fx::Node &node = graph.nodes[user];
      bool isJoin = node.kind == Kind::Concat || node.name == "constant_pad_nd";
      if (node.isView())
        pending.push_back(user);
      else if (node.kind != Kind::Pointwise && !(allowsJoins && isJoin))
        return false;
    }
  }
  return true;
}

/// The axis of `from` that a `select` dropped. Strides tell equal sizes apart.
static size_t droppedAxis(const TensorType &from, const TensorType &to) {
  auto isKept = [&](size_t axis, bool byStride) {
    return from.shape[axis].value() == to.shape[axis].value() &&
           (!byStride || from.strides[axis].value() == to.strides[axis].value());
  };
  size_t axis = 0;
  while (axis < to.shape.size() && isKept(axis, false) &&
         (from.shape[axis].value() != from.shape[axis + 1].value() || isKept(axis, true)))
    ++axis;
  return axis;
}

const Pattern *Source::patternOfView(NodeId id) {
  const fx::Node &node = graph.nodes[id];
  const Dims &shape = facts[id].shape;
  const Dims &from = facts[node.operands[0]].shape;
  if (node.kind == Kind::Reshape)
    return patterns.identity(countOf(shape));
  Dims strides = rowMajorStrides(from);
  if (node.kind == Kind::Permute) {
    Dims permuted;
    for (Size axis : node.attributes)
      permuted.push_back(strides[axis.value()]);
    strides = permuted;
  } else if (node.kind == Kind::Expand) {
    strides = broadcastStrides(from, strides, shape.size());
  } else if (shape.size() + 1 == from.size()) {
    strides.erase(strides.begin() + droppedAxis(*graph.nodes[node.operands[0]].type, *node.type));
  } else if (shape.size() != from.size()) {
    strides = presentStrides(*node.type);
  }
  return patterns.strided(shape, strides);
}

/// A backward graph's fake tensors are worked out again, from the layouts that were saved.
void Source::restride(NodeId id) {
  const fx::Node &node = graph.nodes[id];
  Facts &own = facts[id];
  if (own.shape.size() < 2 || node.operands.empty() || !node.operands[0])
    return;
  auto hasChannelsLast = [&](ArrayRef<NodeId> operands) {
    return llvm::any_of(operands, [&](NodeId each) {
      return each && isChannelsLast(facts[each].shape, facts[each].strides);
    });
  };
  const Facts &first = facts[node.operands[0]];
  if (node.isView()) {
    const Pattern *layout = patterns.strided(first.shape, first.strides);
    own.strides = patterns.stridesOf(patterns.compose(layout, patternOfView(id)), own.shape)
                      .value_or(rowMajorStrides(own.shape));
  } else if (node.kind == Kind::Pointwise && node.name != "clone") {
    // The first operand that is not broadcast decides.
    for (NodeId operand : node.operands) {
      const Facts &each = facts[operand];
      if (each.shape == own.shape &&
          patterns.strided(each.shape, each.strides)->reach() == countOf(own.shape)) {
        own.strides = denseStrides(own.shape, fillOrder(each.strides));
        break;
      }
    }
  } else if (node.kind == Kind::Item) {
    const fx::Node &parent = graph.nodes[node.operands[0]];
    own.strides = resultStrides(parent, *node.type, hasChannelsLast(parent.operands));
  } else if (node.kind == Kind::Window || node.kind == Kind::Extern) {
    own.strides = resultStrides(node, *node.type, hasChannelsLast(node.operands));
  }
}

/// Each node sinks to just before its first user.
void Source::reorderForLocality() {
  std::list<NodeId> nodes(order.begin(), order.end());
  IdVector<NodeId, std::list<NodeId>::iterator> places;
  IdVector<NodeId, size_t> unseenUsers;
  for (auto place = nodes.begin(); place != nodes.end(); ++place) {
    places.add(place);
    unseenUsers.add(facts[*place].users.size());
  }
  auto sink = [&](ArrayRef<NodeId> operands, std::list<NodeId>::iterator user) {
    for (NodeId operand : operands)
      if (operand && unseenUsers[operand] == 0 && graph.nodes[operand].kind != Kind::Input &&
          graph.nodes[operand].kind != Kind::Item)
        nodes.splice(user, nodes, places[operand]);
  };
  // Nothing moves among the writes at the end.
  auto firstWrite =
      llvm::find_if(nodes, [&](NodeId id) { return graph.nodes[id].kind == Kind::Write; });
  bool isMoving = firstWrite == nodes.end();
  if (isMoving)
    sink(graph.outputs, nodes.end());
  IdVector<NodeId, NodeId> lastSeenBy(graph.nodes.size());
  for (auto place = nodes.end(); place != nodes.begin();) {
    NodeId id = *--place;
    for (NodeId operand : graph.nodes[id].operands)
      if (operand && std::exchange(lastSeenBy[operand], id) != id)
        --unseenUsers[operand];
    if (isMoving)
      sink(graph.nodes[id].operands, place);
    isMoving |= place == firstWrite;
  }
  order.assign(nodes.begin(), nodes.end());
}

/// `decide_layout_opt`.
bool Source::choosesChannelsLast() const {
  size_t count = 0;
  bool hasSlowKind = false;
  bool areAllSmall = true;
  double gain = 0;
  for (NodeId id : order) {
    if (!isConvolution(id))
      continue;
    ++count;
    const fx::Node &node = graph.nodes[id];
    const Dims &weight = facts[node.operands[1]].shape;
    bool isGrouped = node.origin->attributes[0].value() > 1 && weight[1] > 1;
    bool narrows = weight[0] * 2 <= weight[1] && weight[2] > 1;
    bool isSmall = weight[0] <= 64 && weight[1] <= 64;
    hasSlowKind |= isGrouped || narrows;
    areAllSmall &= isSmall;
    // Inductor's figures for the time that each kind takes channels-last, against its usual time.
    double time = isGrouped ? 1.358 : isSmall ? 0.783 : narrows ? 0.725 : 0.823;
    gain += (1 - time) * static_cast<double>(countOf(facts[id].shape)) *
            static_cast<double>(countOf(ArrayRef(weight).drop_front()));
  }
  if (count == 0 || !options.optimizesLayout)
    return false;
  if (!isCuda)
    return true;
  if (order.size() >= 300 * count || options.isDynamic)
    return false;
  return graph.purpose == fx::Graph::Purpose::Inference ? gain >= 0 : !hasSlowKind && !areAllSmall;
}

/// What leads to a convolution, and what follows from that before the last.
void Source::markChannelsLast() {
  NodeId last;
  for (NodeId id : llvm::reverse(order)) {
    if (isConvolution(id) && !last)
      last = id;
    facts[id].prefersChannelsLast =
        isConvolution(id) ||
        (!is(id, Kind::Extern, "bmm") && llvm::any_of(facts[id].users, [&](NodeId user) {
          return facts[user].prefersChannelsLast;
        }));
  }
  for (NodeId id : order) {
    if (id == last)
      break;
    if (facts[id].prefersChannelsLast)
      for (NodeId user : facts[id].users)
        facts[user].prefersChannelsLast |= !is(user, Kind::Extern, "bmm");
  }
}

/// Strides are not padded on the way to a convolution, nor under what the caller sees.
void Source::markUnpadded() {
  for (NodeId id : llvm::reverse(order)) {
    const fx::Node &node = graph.nodes[id];
    facts[id].dislikesPadding |= node.kind == Kind::Extern && node.name.contains("convolution");
    if (facts[id].dislikesPadding && node.kind != Kind::Item)
      for (NodeId operand : node.operands)
        if (operand && graph.nodes[operand].kind != Kind::Reduction)
          facts[operand].dislikesPadding = true;
  }
  for (NodeId id : ArrayRef(graph.outputs).take_front(graph.visibleOutputs)) {
    for (; graph.nodes[id].isView(); id = graph.nodes[id].operands[0])
      facts[id].dislikesPadding = true;
    facts[id].dislikesPadding = true;
  }
}

} // namespace willfit::inductor
