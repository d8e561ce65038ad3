// `mode = generate`: the prompt in one call, then one call for each new token.
#pragma once

#include "Eval/PropagateShapes.h"

namespace willfit {

void generate(Specialization &run, const Settings &settings, ArrayRef<Argument> prompt);

} // namespace willfit
