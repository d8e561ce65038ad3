// Lowers each node to lazy tensors, as graph.py and lowering.py do.
#pragma once

#include "Runtime/Compile/Inductor/Tensors.h"

namespace willfit::inductor {

using Handles = SmallVector<Handle, 1>;

class Lowering {
public:
  explicit Lowering(Source &source)
      : source(source), patterns(source.patterns), tensors(source),
        values(source.graph.nodes.size()) {}

  Lowered run();

private:
  const fx::Node &node() const { return source[tensors.current]; }
  const Facts &facts() const { return source.facts[tensors.current]; }
  const Handle &valueOf(NodeId id) const { return values[id].front(); }
  const Handle &operand(size_t index) const { return valueOf(node().operands[index]); }
  SmallVector<const TensorType *, 2> resultTypes() const;
  /// Tells one node's offsets from another's.
  uint64_t shift(uint64_t which = 0) const { return mix(tensors.current.index, which); }
  /// Adds `ops` operations to the body, and gives it the node's type.
  Handle finish(Expression body, size_t ops);

  // Lowering.cpp
  Handles lowerNode();
  void settle(Handle &result);
  Handle placeOutput(Handle result);
  Handle pointwise();
  Handle view();
  /// The body has their values' hash.
  Expression readAll(ArrayRef<Handle> operands, const Dims &shape);
  Handle combine(ArrayRef<Handle> operands, const Dims &shape, DType dtype, size_t ops);

  // Indexing.cpp
  const Pattern *alongside(const Dims &from, const Dims &domain, bool keepsResized);
  const Pattern *within(const Dims &from, const Dims &domain);
  Handle gather();
  Handles window();
  Handle sliceScatter();
  Handle scatter();
  bool isWrittenBack() const;
  void write();
  Handle concat();
  bool prefersPointwiseConcat() const;

  // Reductions.cpp
  Handles reduction();
  /// `count` results of one loop. `body` is over `ranges` and then `reduced`.
  Handles reduce(Expression body, const Dims &ranges, const Dims &reduced, DType dtype,
                 size_t count = 1, bool maySplit = true);
  Handle addReduction(Expression body, Dims ranges, Dims reduced, DType dtype, bool isInner);
  bool runsAlongMemory(const Expression &body, const Dims &ranges, const Dims &reduced);
  Handle scan();

  // Externs.cpp
  Handles external();
  Handle product(NodeId id, NodeId addend = {});
  Handle productByLoops();
  /// The `mm` that this `add` takes in, to become an `addmm`.
  NodeId absorbedProduct(NodeId add) const;
  Handle convolution();
  Handles fallback();
  Handle constrain(NodeId id);

  Source &source;
  Patterns &patterns;
  Tensors tensors;
  IdVector<NodeId, Handles> values;
};

} // namespace willfit::inductor
