// Writes the code of one block. Its tensors say what it is made of: llama.cpp gives a part the same
// name in every architecture.
#pragma once

#include "Import/Gguf/Architecture.h"
#include "Import/Gguf/Body.h"

namespace willfit::gguf {

/// The code reads `x` and `positions`, and in some models `embedded` and `shared`. Each function
/// that gives a Flow throws Misfit if the tensors are not as it expects.
class BlockWriter {
public:
  BlockWriter(Body &body, const Architecture &model, int64_t index, int64_t width)
      : body(body), model(model), index(index), width(width) {}

  void write();
  /// In place of `write`, if the model has several residual streams. It may throw Misfit.
  void writeWithStreams(int64_t streams);
  /// Of the parts that were written, as in `WindowedMoe`.
  std::string title;

private:
  std::optional<Flow> mixer(const Flow &input);
  void mixAndFeed(const Flow &x);
  /// What Gemma 3n and Gemma 4 add from an embedding of the block's own.
  Flow layerEmbedding(const Flow &x);
  /// The code for the sum of two flows of the block's width.
  Flow add(const Flow &left, const Flow &right) const;

  // Attention.cpp
  struct Heads {
    int64_t queries;
    int64_t keys;
    int64_t keySize;
    int64_t valueSize;
  };
  Heads heads() const;
  Flow attention(const Flow &input);
  Flow latentAttention(const Flow &input);
  /// The cache that the keys describe, for a block whose tensors could not be placed.
  Flow bareAttention(const Flow &input);
  /// Assigns `variable` the projection as heads, normed and rotated.
  void prepareHeads(StringRef variable, Flow projected, int64_t size, StringRef norm);
  std::string rotated(StringRef code);
  /// Of `q`, `k` and `v`.
  Flow attend(int64_t outputWidth, bool isOwnCache = true);
  Flow gateAndProject(Flow attended, const Flow &input);

  // Recurrent.cpp
  Flow convolve(StringRef layer, const Flow &input);
  Flow shortConvolution(const Flow &input);
  Flow mamba(const Flow &input);
  Flow mamba2(const Flow &input);
  Flow deltaNet(const Flow &input);
  Flow kimiDeltaNet(const Flow &input);

  // Streams.cpp
  std::string streamFactors(StringRef layer, int64_t count);

  // FeedForward.cpp
  Flow feedForward(const Flow &input, const Flow &residual);
  /// `suffix` follows the names of its layers: `_shexp` for the shared expert.
  Flow dense(const Flow &input, StringRef suffix);
  Flow experts(const Flow &input, const Flow &routed);
  Flow stack(StringRef layer, const Flow &input);

  Body &body;
  const Architecture &model;
  int64_t index;
  int64_t width;
};

} // namespace willfit::gguf
