// What an objective keeps on the GPU beside the model that it trains.
#pragma once

#include "IR/Builder.h"
#include "IR/Stage.h"
#include "Scenario/Settings.h"

namespace willfit {

/// A reference model's weights, and the share of a vLLM that runs in the same process.
std::vector<Tensor> makeCompanions(Builder &builder, const Settings &settings);

/// Every weight, whole, as ZeRO's third stage gathers them to generate.
Tensor gatherAllWeights(Builder &builder);

} // namespace willfit
