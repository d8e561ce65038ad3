// Which layers and weights a selector means.
#pragma once

#include "IR/Module.h"
#include "Scenario/Settings.h"
#include "Support/Diagnostic.h"

namespace willfit {

struct Selection {
  /// The outermost matches.
  std::vector<LayerId> layers;
  /// Weights that a selector names itself.
  std::vector<WeightId> weights;
};

/// A selector that matches nothing is an error.
Selection select(const Module &module, ArrayRef<Selector> selectors, bool includesWeights,
                 Diagnostics &diagnostics);

/// Whether each weight is meant. These selectors may also be `re:` and a regular expression for the
/// start of a weight's path, which need not match. After `!`, one takes back earlier matches.
std::vector<bool> selectWeights(const Module &module, ArrayRef<Selector> selectors,
                                Diagnostics &diagnostics);
/// Warns of each `!re:` that matches no weight, and so leaves more frozen than was meant.
void warnOfIdleExceptions(Module &module, ArrayRef<Selector> selectors, Diagnostics &diagnostics);

/// The layers that `checkpoint` means. Reports it if `blocks` finds only assorted single layers.
std::vector<LayerId> selectCheckpoints(const Module &module, ArrayRef<Selector> selectors,
                                       Diagnostics &diagnostics);

} // namespace willfit
