// The passes that a trainer makes over a model, each written in the zoo as a model that calls it.
//
// The training pass comes first in the typed IR. Any generation and any evaluation follow it, each
// after the mark of its phase, and the step's program runs them where they belong.
#pragma once

#include "Eval/PropagateShapes.h"

namespace willfit {

/// Gives the loss of one micro-batch, or an unknown value after an error.
Object runTrainerPass(Specialization &run, const Settings &settings, ArgumentList &inputs);

/// `inputs` are those of the training pass.
void runOtherPasses(Specialization &run, const Settings &settings, ArgumentList &inputs);

} // namespace willfit
