// What a model needs to put another tower's features among a language model's embeddings.
#pragma once

#include "Ops/Core/Instance.h"

namespace willfit {

/// What `substitute` left for this call of the layer to give; undefined if it left nothing.
Tensor takeSubstitute(Instance &layer);

/// The input as a leaf that gets a gradient, unless it already gets one or cannot.
Tensor requireGradient(const Tensor &input);

} // namespace willfit
