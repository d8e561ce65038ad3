// One call of a convolution's kernels, as a runtime needs it to size a workspace.
#pragma once

#include "IR/Target.h"
#include "IR/TensorType.h"

namespace willfit {

struct ConvolutionCall {
  const TensorType &input;
  const TensorType &weight;
  const TensorType &output;
  Size groups;
  bool isTransposed;
  const Target &target;
};

} // namespace willfit
