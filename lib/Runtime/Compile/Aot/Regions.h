// Dynamo's part: which runs of the forward graph become one compiled function each.
#pragma once

#include "IR/Module.h"

#include <llvm/ADT/BitVector.h>
#include <llvm/ADT/DenseMap.h>

namespace willfit::aot {

struct Region {
  size_t begin = 0;
  size_t end = 0;
  /// The checkpointed calls inside it, in order.
  std::vector<const Call *> checkpoints = {};
  /// A checkpoint that is not compiled encloses it.
  bool isCheckpointed = false;
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
  /// The values from outside that it releases or overwrites. The caller holds them until it
  /// returns.
  std::vector<ValueId> consumed = {};
};

class Regions {
public:
  /// No region goes on through an operation that is in `breaks`, though one may start there.
  Regions(Module &module, llvm::BitVector breaks);

  bool startsAt(size_t index) const { return isTraced[index]; }
  /// The longest that ends by `limit`. `checkpoints` are the checkpointed calls by their first
  /// operation, or null inside one.
  Region from(size_t begin, size_t limit, const std::map<size_t, CallId> *checkpoints) const;
  /// The operation that made it, if it is one of autocast's cached casts. Tracing makes those anew.
  const Operation *cachedCast(ValueId value) const { return cachedCasts.lookup(value.index); }

private:
  void findEnds(Region &region) const;

  const Module &module;
  const Graph &graph;
  llvm::BitVector breaks;
  llvm::BitVector isTraced;
  llvm::DenseMap<uint32_t, const Operation *> cachedCasts;
  IdVector<ValueId, size_t> lastReader;
  /// Where the earliest call starts that returns it.
  IdVector<ValueId, size_t> returnedFrom;
  /// The `Operation::region` in which it is released or overwritten. What only compiled code holds,
  /// and none reads, does not cross a break.
  IdVector<ValueId, uint32_t> endsIn;
};

} // namespace willfit::aot
