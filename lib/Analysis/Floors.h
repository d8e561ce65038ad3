// What a variant of a scenario takes at least, for far less than the cost of analysing it. Searches
// use these to rule variants out. No figure or verdict that is given comes from them.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit {

/// What the worst GPU holds after its forward pass.
int64_t residentBytes(const Analysis &analysis, Role role);
/// The same, but for all that another optimizer could change.
int64_t bytesApartFromUpdate(const Analysis &analysis);
/// The gradients that the optimizer finds.
int64_t gradientBytes(const Analysis &analysis);
/// No less than these, if no weight or no number in the optimizer's state had more than `bits`.
int64_t weightBytesIn(const Analysis &analysis, int bits);
int64_t stateBytesIn(const Analysis &analysis, int bits);

/// Whether so much of the model is copies of blocks that a sample of them is much quicker.
bool isWorthSampling(const Analysis &analysis);
/// Whether an analysis with `Blocks::Sampled` shows that the whole model would not fit.
bool isSampleTooLarge(const Analysis &sampled);

} // namespace willfit
