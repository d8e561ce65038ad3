// The backward pass, in the order and with the reuse of buffers that PyTorch's engine has.
#pragma once

#include "Autograd/Tape.h"

namespace willfit::autograd {

/// Each parameter's `.grad`; undefined where it is None.
using Gradients = IdVector<WeightId, Tensor>;

/// `loss.backward()`.
void runBackward(Builder &builder, Tape &tape, const Tape::Variables &roots, Gradients &gradients,
                 Hooks &hooks);

} // namespace willfit::autograd
