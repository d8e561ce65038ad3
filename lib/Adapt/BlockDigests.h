// Tells whether a plan that goes by paths treats two numbered blocks alike.
#pragma once

#include "Support/LLVM.h"

#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

namespace willfit {

class BlockDigests {
public:
  /// Adds what is planned for the layer or weight at `path` to each block that it is in.
  void add(StringRef path, llvm::hash_code plan) {
    for (size_t end = 1; end <= path.size(); ++end)
      if (llvm::isDigit(path[end - 1]) && (end == path.size() || path[end] == '.'))
        sums[path.take_front(end)] += llvm::hash_combine(path.drop_front(end), plan);
  }
  /// Equal for blocks with the same plans for their parts.
  uint64_t of(StringRef block) const { return sums.lookup(block); }

private:
  llvm::StringMap<uint64_t> sums;
};

} // namespace willfit
