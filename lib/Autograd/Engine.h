// The backward pass, in the order and with the reuse of buffers that PyTorch's engine has.
#pragma once

#include "Autograd/Tape.h"

namespace willfit::autograd {

/// Each parameter's `.grad`; undefined where it is None.
using Gradients = IdVector<WeightId, Tensor>;

/// The arguments that `backward` and `grad` share.
struct BackwardCall {
  Tape::Variables roots;
  /// Each root's own gradient. One that is null or absent is made of ones.
  Tape::Variables seeds = {};
  /// If there are any, only the nodes that lead to them run.
  Tape::Variables inputs = {};
  /// In PyTorch, this is as `createsGraph` unless it is given.
  bool retainsGraph = false;
  bool createsGraph = false;
};

// Both throw a `Failure` where PyTorch raises, as on a second pass through what the first freed.

/// `loss.backward()`: adds to `gradients`, and to the `.grad` of other leaves (`Tape::gradOf`).
void runBackward(Builder &builder, Tape &tape, const BackwardCall &call, Gradients &gradients,
                 Hooks &hooks);

/// `torch.autograd.grad`: a gradient for each input, to give to `Tape::bind`. It is null if the
/// roots do not depend on that input.
Tape::Variables runGrad(Builder &builder, Tape &tape, const BackwardCall &call, Hooks &hooks);

} // namespace willfit::autograd
