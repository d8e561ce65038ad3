// Generation: the prompt in one call, then one call for each new token.
#pragma once

#include "Eval/PropagateShapes.h"

namespace willfit {

/// `mode = generate`.
void generate(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt);

/// Sampling within a training step, with caches that are gone afterwards. `call` runs the model.
void generateAside(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt,
                   int64_t newTokens, function_ref<Object(ArrayRef<Argument>)> call);

/// The first input, if it is token ids of that length; otherwise undefined.
Tensor tokensAmong(ArrayRef<Argument> inputs, std::optional<Size> length);
/// The first output that has a vector for each token; undefined if there is none.
Tensor logitsAmong(const Object &outputs);

} // namespace willfit
