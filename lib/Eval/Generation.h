// `mode = generate`: the prompt in one call, then one call for each new token.
#pragma once

#include "Eval/PropagateShapes.h"

namespace willfit {

/// The dim that is the prompt's length, and 1 while decoding.
constexpr StringRef LengthDim = "seq";

void generate(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt);

} // namespace willfit
