// Pairs the sizes that a prediction allocates with those of a recorded run.
#pragma once

#include "Support/LLVM.h"

namespace willfit::snapshot {

struct Alignment {
  /// Indices into the predicted sizes and the recorded ones, both rising.
  std::vector<std::pair<size_t, size_t>> pairs;
  /// The recorded sizes that the step takes, and how many of the predicted ones those reach.
  size_t begin = 0;
  size_t end = 0;
  size_t reached = 0;

  /// Higher is better.
  int64_t score() const;
  /// At least half of the predicted sizes that were reached have a partner.
  bool isConvincing() const { return !pairs.empty() && 2 * pairs.size() >= reached; }
  /// Nine in ten have.
  bool isClose() const { return !pairs.empty() && 10 * pairs.size() >= 9 * reached; }
};

/// The step among `recorded` that is most like `predicted`, and of equal ones the last. Steps are
/// known to begin at `hints`. With `wantsEnd`, one that the end cuts short is preferred.
Alignment findStep(ArrayRef<int64_t> predicted, ArrayRef<int64_t> recorded, ArrayRef<size_t> hints,
                   bool wantsEnd);

} // namespace willfit::snapshot
