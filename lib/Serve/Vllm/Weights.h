// What "Model loading took": the weights as vLLM's kernels hold them, and what it builds beside
// them.
#pragma once

#include "Serve/Vllm/Options.h"
#include "Serve/Vllm/Outline.h"

namespace willfit::vllm {

struct HeldWeight {
  /// The weight that it is, or that it is made for.
  ValueId value;
  int64_t bytes;
  /// Empty for the weight itself.
  StringRef name = {};
  Role role = Role::Parameter;
};

struct StageWeights {
  std::vector<HeldWeight> held;
  int64_t bytes = 0;
  int64_t hostBytes = 0;
};

std::vector<StageWeights> loadWeights(const Outline &outline, const Pipeline &pipeline,
                                      const Options &options);

/// Whether it is the product that expands a cached latent vector into keys and values.
bool expandsLatent(const Outline &outline, const Operation &operation);

} // namespace willfit::vllm
