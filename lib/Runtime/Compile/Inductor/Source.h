// What Inductor works out about a graph before it lowers it.
#pragma once

#include "Runtime/Compile/CompileOptions.h"
#include "Runtime/Compile/Fx.h"
#include "Runtime/Compile/Inductor/Patterns.h"

namespace willfit::inductor {

using fx::Kind;
using fx::NodeId;

struct Facts {
  /// Of its fake tensor.
  Dims shape;
  Dims strides;
  /// Each once. The graph's output is not among them.
  SmallVector<NodeId, 2> users;
  bool isOutput = false;
  bool isVisible = false;
  bool prefersChannelsLast = false;
  bool dislikesPadding = false;

  size_t userCount() const { return users.size() + (isOutput ? 1 : 0); }
};

class Source {
public:
  Source(const fx::Graph &graph, const CompileOptions &options, CompiledBackend backend,
         const Target &target);

  const fx::Node &operator[](NodeId id) const { return graph.nodes[id]; }
  bool is(NodeId id, Kind kind, StringRef name) const {
    return graph.nodes[id].kind == kind && graph.nodes[id].name == name;
  }
  bool isConvolution(NodeId id) const {
    return is(id, Kind::Extern, "convolution") || is(id, Kind::Extern, "transposed_convolution");
  }
  /// Whether all that uses it, through any views, is pointwise; or else a `cat` or a padding.
  bool hasPointwiseUsers(NodeId id, bool allowsJoins = false) const;
  /// From a view's positions to its source's.
  const Pattern *patternOfView(NodeId id);

  const fx::Graph &graph;
  const CompileOptions &options;
  const bool isCuda;
  const Target target;
  Patterns patterns;
  IdVector<NodeId, Facts> facts;
  /// In which the nodes are lowered.
  std::vector<NodeId> order;
  bool usesChannelsLast = false;

private:
  void reorderForLocality();
  bool choosesChannelsLast() const;
  void markChannelsLast();
  void markUnpadded();
  void restride(NodeId id);
};

/// Of the best-known card of each generation. It sets only the sizes of partial results.
inline int64_t multiprocessors(const Target &target) {
  return target.capability >= 90 ? 132 : target.capability >= 80 ? 108 : 80;
}

/// The strides of an extern's result, which follow its operands' if it works on images.
Dims resultStrides(const fx::Node &node, const TensorType &type, bool hasChannelsLastOperand);

} // namespace willfit::inductor
