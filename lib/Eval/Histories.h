// Which tensors a gradient can reach, read off the typed IR while it is being built. A step needs
// that before any backward pass has run, since it can ask whether a gradient is None.
#pragma once

#include "IR/Graph.h"

#include <llvm/ADT/DenseSet.h>

namespace willfit {

class Histories {
public:
  using Values = llvm::DenseSet<uint32_t>;

  explicit Histories(const Graph &graph) : graph(graph) {}

  /// The value as it was before any writes that autograd did not see. It names a leaf for good.
  ValueId original(ValueId value);
  bool isLeaf(ValueId value);
  /// For the result of a `grad` that creates a graph.
  void derive(ValueId gradient, std::vector<ValueId> roots);
  /// The originals of all that the roots were computed from.
  Values behind(ArrayRef<ValueId> roots);

private:
  /// Null for a weight.
  const Operation *makerOf(ValueId value);

  const Graph &graph;
  size_t indexed = 0;
  llvm::DenseMap<uint32_t, size_t> makers;
  llvm::DenseMap<uint32_t, ValueId> originals;
  /// By storage. A write to a view joins the history of all that shares its memory.
  llvm::DenseMap<uint32_t, std::vector<ValueId>> writes;
  llvm::DenseMap<uint32_t, std::vector<ValueId>> derived;
};

} // namespace willfit
