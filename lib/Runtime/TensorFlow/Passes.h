// What turns a step, which is made of PyTorch's operators, into the kernels that TensorFlow runs.
// docs/tensorflow.md has the rules and where each comes from.
#pragma once

#include "IR/Module.h"

namespace willfit::tensorflow {

/// Changes the derivatives that read other tensors in TensorFlow.
void chooseDerivatives(Graph &forward);

/// Gives each operation the scratch of the kernels that it stands for, and makes what their
/// gradients keep.
void lowerToKernels(const Module &module, Graph &step);

/// Runs the gradient of a convolution's filter beside what follows the gradient of its input.
void overlapFilterGradients(Module &module, Graph &step);

/// Makes the optimizer's state first, and updates each weight as soon as its gradient is whole.
void scheduleUpdates(Graph &step);

/// Lets an elementwise kernel write over an operand that nothing reads afterwards.
void forwardBuffers(Graph &step);

/// The name of the operation that this is the backward kernel of; empty if it is none.
inline StringRef forwardName(const Operation &operation) {
  StringRef name = operation.info.name;
  return name.consume_back("_backward") ? name : StringRef();
}

/// Its operands are a weight, its gradient, its step and then its state.
inline bool isUpdate(const Operation &operation) {
  return operation.effect == Effect::Overwrite && operation.info.name == "update";
}

} // namespace willfit::tensorflow
