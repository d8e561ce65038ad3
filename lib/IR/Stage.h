// The part of the forward graph that one GPU of a pipeline runs.
#pragma once

#include "IR/Graph.h"

#include <llvm/ADT/BitVector.h>

namespace willfit {

/// Without a pipeline there is one, and its sets are empty.
struct Stage {
  int64_t index = 0;
  int64_t count = 1;
  /// The repeated blocks that it runs.
  int64_t blocks = 0;
  llvm::BitVector operations = {};
  /// By value: those that come from another stage, and those whose gradient does.
  llvm::BitVector received = {};
  llvm::BitVector sent = {};
  /// By storage: the weights and inputs that it reads.
  llvm::BitVector residents = {};

  bool isLast() const { return index + 1 == count; }
  bool runs(size_t operation) const { return count == 1 || operations[operation]; }
  bool holds(StorageId resident) const { return count == 1 || residents[resident.index]; }
};

} // namespace willfit
