// What Python is told of a scenario, and which scenarios it can run.
#pragma once

#include "Driver/Measure/Bench.h"

namespace willfit::measure {

/// A clause; empty if it can be run. `export` may still refuse the model.
std::string whyNotRunnable(const Settings &settings);
/// The setting that an exported model cannot follow, in backticks; empty if there is none.
StringRef whatNeedsTransformers(const Settings &settings);

/// The allocations of the last step, and with negative bytes its frees. Scratch is left out.
std::vector<Moment> predictedMoments(const Analysis &analysis);
llvm::json::Object planOf(const Analysis &analysis, ArrayRef<Moment> predicted);

} // namespace willfit::measure
