// A node runs where its weight is, and the rest run beside their neighbours, on a GPU if they can.
// Each run of nodes on one device is a split, and what it reads from others is copied at its start.
#include "Serve/LlamaCpp/Ggml.h"

#include <llvm/ADT/DenseMap.h>

namespace willfit::llamacpp {

/// A pipeline keeps this many of everything that passes between devices.
constexpr int64_t PipelineCopies = 4;

static void followWeights(const Plan &plan, GgmlGraph &graph) {
  for (int index : graph.order) {
    Node &node = graph.nodes[index];
    for (Operand source : node.sources) {
      const Node &weight = graph.nodes[source.index];
      if (node.device != Absent || weight.kind != Node::Kind::Weight)
        continue;
      bool isOffloaded = weight.device == plan.placement.host && node.isWorthOffloading &&
                         plan.options.offloadsOperations;
      node.device = isOffloaded ? 0 : weight.device;
    }
  }
}

static void followNeighbours(GgmlGraph &graph, int host) {
  auto spread = [&](auto &&order, bool spreadsHost) {
    int device = Absent;
    for (int index : order) {
      Node &node = graph.nodes[index];
      if (node.device == Absent)
        node.device = device;
      else
        device = node.device == host && !spreadsHost ? Absent : node.device;
    }
  };
  for (bool spreadsHost : {false, true}) {
    spread(graph.order, spreadsHost);
    spread(llvm::reverse(graph.order), spreadsHost);
  }
  for (int index : graph.order)
    if (graph.nodes[index].device == Absent)
      graph.nodes[index].device = host;
}

static void copyBetweenSplits(const Plan &plan, GgmlGraph &graph) {
  std::vector<int> order;
  std::vector<int> split;
  std::vector<int> pipelined;
  llvm::DenseMap<std::pair<int, int>, int> copies;
  order.reserve(2 * graph.order.size());
  size_t splitStart = 0;
  for (int index : graph.order) {
    int device = graph.nodes[index].device;
    // A weight to copy starts a split of its own, so that the last one's place can be used again.
    bool copiesWeight = llvm::any_of(graph.nodes[index].sources, [&](Operand source) {
      const Node &weight = graph.nodes[source.index];
      return weight.kind == Node::Kind::Weight && weight.device != device;
    });
    if (!split.empty() && (graph.nodes[split.back()].device != device ||
                           (copiesWeight && order.size() > splitStart))) {
      llvm::append_range(order, split);
      split.clear();
      splitStart = order.size();
    }
    for (size_t slot = 0; slot < graph.nodes[index].sources.size(); ++slot) {
      int source = graph.nodes[index].sources[slot].index;
      if (graph.nodes[source].device == device)
        continue;
      auto [copy, isNew] = copies.try_emplace({source, device});
      if (isNew) {
        const Node &original = graph.nodes[source];
        copy->second = graph.add({.name = original.name,
                                  .source = graph.nodes[index].source,
                                  .bytes = original.bytes,
                                  .sources = {{source}},
                                  .device = device,
                                  .rows = original.rows,
                                  .dtype = original.dtype});
        order.push_back(copy->second);
        if (plan.placement.isPipelined) {
          pipelined.push_back(copy->second);
          if (graph.nodes[source].kind == Node::Kind::Input)
            pipelined.push_back(source);
        }
      }
      graph.nodes[index].sources[slot] = {copy->second};
    }
    split.push_back(index);
  }
  llvm::append_range(order, split);
  graph.order = std::move(order);

  for (int index : pipelined) {
    Node &node = graph.nodes[index];
    if (std::exchange(node.isOutput, true))
      continue;
    node.bytes = checkedMultiply(node.bytes, PipelineCopies);
    if (std::exchange(node.kind, Node::Kind::Input) != Node::Kind::Input)
      graph.inputs.insert(graph.inputs.begin(), index);
  }
}

void schedule(const Plan &plan, GgmlGraph &graph) {
  followWeights(plan, graph);
  followNeighbours(graph, plan.placement.host);
  if (plan.placement.host > 0)
    copyBetweenSplits(plan, graph);
}

} // namespace willfit::llamacpp
