// Which layers and weights a `freeze` or `checkpoint` selector means.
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

/// The layers that `checkpoint` means. Reports it if `blocks` finds only assorted single layers.
std::vector<LayerId> selectCheckpoints(const Module &module, ArrayRef<Selector> selectors,
                                       Diagnostics &diagnostics);

} // namespace willfit
