// The end of a training forward pass: a loss and a target for each output.
#pragma once

#include "Eval/PropagateShapes.h"

namespace willfit {

/// Gives the scalar that the backward pass starts from. The outputs are dropped on return.
Tensor applyLoss(Specialization &run, const Settings &settings, Object outputs,
                 ArrayRef<Argument> inputs);

} // namespace willfit
