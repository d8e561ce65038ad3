// Which ways of spreading a scenario over GPUs fit, and how few GPUs will do.
#pragma once

#include "Analysis/Fit.h"

namespace willfit {

struct Layout {
  ParallelSettings parallel;
  /// A pipeline is given enough micro-batches to keep it busy.
  int64_t accumulate = 1;
  /// The largest values with the verdict `fits`, and with `fits` or `likely`.
  int64_t safe = 0;
  int64_t expected = 0;
};

struct Plan {
  /// 0 if no number of them will do.
  int64_t gpus = 0;
  std::string symbol;
  bool isFewest = false;
  /// Those that fit, with the least communication first.
  std::vector<Layout> layouts = {};
};

constexpr int64_t MostPlannedGpus = 1 << 16;

/// With no `gpus`, finds the fewest on which some layout fits. It computes with none of the
/// analysis's sizes, so another thread may.
Plan planLayouts(const Program &program, const Analysis &analysis, size_t symbol,
                 std::optional<int64_t> gpus);

} // namespace willfit
