// The largest batch or dim that fits.
#pragma once

#include "Analysis/Verdict.h"

namespace willfit {

/// Each value is 0 if there is none. Those at which the model does not work are passed over.
struct Solution {
  std::string symbol;
  /// Every value up to `safe` has the verdict `fits`, and up to `expected` at least `likely`.
  int64_t safe = 0;
  int64_t expected = 0;
  /// The largest with anything but `no`.
  int64_t impossibleAbove = 0;
  /// The model's error above that, if the model sets the limit and memory does not.
  std::string modelLimit = {};
  /// If no size depends on the symbol, the answers are for the model as it is written.
  bool hasEffect = true;
  /// For the length, what the `context_length` leaves of itself after the new tokens.
  std::optional<int64_t> longestUseful = {};
  /// Of the run at `best()`.
  int64_t expectedBytes = 0;

  int64_t best() const { return safe > 0 ? safe : expected; }
};

Solution solve(const Program &program, const Analysis &analysis, size_t symbol);
/// `unknown` is the batch or a dim; under `mode = serve`, one of the engine's dials.
Solution solve(const Program &program, const Analysis &analysis, StringRef unknown);

} // namespace willfit
