// vLLM's profiling run on one GPU: the encoder, one pass over the most tokens, and the sampler.
#pragma once

#include "Serve/Vllm/Launches.h"
#include "Serve/Vllm/Weights.h"

namespace willfit::vllm {

struct Profile {
  /// It has the weights, but no cache yet.
  Graph graph;
  /// Above the weights, at a first start and once the compiled model is cached.
  int64_t coldBytes = 0;
  int64_t warmBytes = 0;
  /// What it leaves allocated, which the second runner logs with the weights.
  int64_t lastingBytes = 0;
  /// One f32 copy of the logits.
  int64_t logitBytes = 0;
  /// What a real batch borrows, and the profile does not.
  int64_t unprofiledBytes = 0;
};

/// How many of the largest images the encoder is profiled with; 0 if it is not.
int64_t profiledImages(const Launches &launches, const Options &options);

Profile runProfile(Module &module, const Outline &outline, const Pipeline &pipeline, size_t stage,
                   const Options &options, const Launches &launches, const StageWeights &weights);

/// Makes a resident of the graph, placed where `at` is.
void addResident(Module &module, Graph &graph, const Storage &at, StringRef name, Role role,
                 int64_t bytes);

} // namespace willfit::vllm
