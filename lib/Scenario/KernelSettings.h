// The `kernels` setting: fused losses, and kernels that replace a model's layers.
#pragma once

#include "Support/Source.h"

namespace willfit {

struct KernelSettings {
  enum class Loss : uint8_t {
    Plain,
    /// Liger's cross-entropy, on the whole logits.
    LigerOnLogits,
    LigerFused,
    CutCrossEntropy,
    /// torchtune's `LinearCrossEntropyLoss` and `CEWithChunkedOutputLoss`, in `chunks` pieces.
    ChunkedHead,
    ChunkedLogits,
    /// TRL's `chunked_nll`, `chunkTokens` at a time.
    ChunkedTokens,
  };

  /// As it could be written.
  std::string text;
  SourceRange range;

  Loss loss = Loss::Plain;
  /// The part of `text` that chose the loss.
  std::string lossText = {};
  int64_t chunks = 0;
  int64_t chunkTokens = 0;
  /// The share of the tokens that have a label.
  double labelled = 1;

  /// The part of `text` that names Liger; empty if none does.
  std::string ligerText = {};
  bool rope = false;
  bool rmsNorm = false;
  bool glu = false;
  bool layerNorm = false;
  /// It replaces the classes before the model is made, and so reaches the norms in attention too.
  bool patchesClasses = false;

  /// Likewise for `LoRAKernels`.
  std::string loraText = {};
  bool loraMlp = false;
  bool loraQkv = false;
  bool loraOutput = false;

  /// Whether the head runs inside the loss, so that a call with labels gives no logits.
  bool hidesLogits() const { return loss > Loss::LigerOnLogits; }
};

} // namespace willfit
