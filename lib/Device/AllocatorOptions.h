// What `PYTORCH_ALLOC_CONF` sets.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

struct AllocatorOptions {
  int64_t maxSplitBytes = INT64_MAX;
  int64_t maxNonSplitRoundingBytes = int64_t{20} << 20;
  int64_t powerOfTwoDivisions = 0;
  bool hasExpandableSegments = false;

  /// Fails on a key or value that it cannot follow.
  static AllocatorOptions parse(StringRef text);
};

} // namespace willfit
