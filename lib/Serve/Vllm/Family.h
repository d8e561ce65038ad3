// Where vLLM's own code for a family departs from what the family's graph shows.
#pragma once

#include "IR/Module.h"

namespace willfit::vllm {

struct Family {
  /// The length of a config that states none.
  int64_t usualLength = 0;
  /// The rotary table has this many rows for each position.
  int64_t rotaryStretch = 1;
  /// The same for the layers without a window, once the model is as long as `usualLength`.
  int64_t globalStretch = 1;
  int64_t largestGraph = 0;
  /// Its windows are chunks, which do not slide.
  bool hasChunks = false;
  /// An indexer picks the keys, so the kernels are FlashMLA's sparse ones.
  bool isSparse = false;
  bool scansInChunks = false;
  bool hasF32State = false;
  bool hasOwnExpertKernels = false;
  StringRef doubt = {};
};

/// By the types of its layers.
Family familyOf(const Module &module);

} // namespace willfit::vllm
