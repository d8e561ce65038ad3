// The largest batch or dim that really runs.
#pragma once

#include "Analysis/Fit.h"
#include "Driver/Measure/Bench.h"

namespace willfit::measure {

struct Trial {
  int64_t value;
  Outcome outcome;
};

struct Largest {
  Solution predicted;
  /// 0 if none runs.
  int64_t value = 0;
  /// In the order in which they were run.
  std::vector<Trial> trials = {};
};

/// Starts from the prediction, so where that is right it takes two runs. Throws UsageError.
Largest findLargest(const Bench &bench, const Program &program, const Analysis &analysis,
                    StringRef symbol);

} // namespace willfit::measure
