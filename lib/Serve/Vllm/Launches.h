// The kernels that vLLM launches for the model's operations, and the buffers between them.
#pragma once

#include "Serve/Vllm/Options.h"
#include "Serve/Vllm/Outline.h"

namespace willfit::vllm {

/// A kernel, with the one buffer that it writes. Sizes are for the tokens of the pass, or for one
/// image.
struct Launch {
  /// The operation that it ends with, and the one before which its buffer is freed.
  size_t operation;
  size_t death;
  StringRef name;
  int64_t bytes;
  bool isEncoder = false;
  /// It is an encoder's result, which waits in the encoder cache, or the input of the head.
  bool isKept = false;
  /// Borrowed while it runs, however many tokens there are.
  int64_t scratchBytes = 0;
  /// Experts' activations, for each token. They share one workspace.
  int64_t workspaceBytes = 0;
};

struct Launches {
  std::vector<Launch> all;
  /// What the encoder gives for one image; 0 without one.
  int64_t imageTokens = 0;
  int64_t pixelBytes = 0;
  /// For each token: what the kernels of recurrent layers borrow. The profile skips them.
  int64_t scanBytes = 0;
};

Launches planLaunches(const Outline &outline, const Options &options);

} // namespace willfit::vllm
