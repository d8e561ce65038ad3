// The types that llama-quantize gives a model's weights. It spends more bits on the head, on the
// values and on the feed-forward layers' outputs, most of all in the first and last blocks.
#pragma once

#include "Adapt/Gguf/Roles.h"
#include "Scenario/GgufTypes.h"

namespace willfit::gguf {

/// One for each of the model's weights.
std::vector<const GgmlType *> mixTypes(const RoledModel &model, const GgufMix &mix,
                                       bool hasImatrix);

} // namespace willfit::gguf
