// One call of a convolution's kernels, as a runtime needs it to size a workspace.
#pragma once

#include "IR/TensorType.h"

namespace willfit {

struct ConvolutionCall {
  const TensorType &input;
  const TensorType &weight;
  const TensorType &output;
};

} // namespace willfit
