// The autograd functions of Liger, cut cross-entropy, TRL, torchtune and axolotl, reduced to what
// their Python allocates. No model calls them: the `kernels` setting puts them in a layer's place.
#pragma once

#include "Ops/Operators.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit::fused {

/// A language model's head, with what the model does to its logits before the loss.
struct Head {
  /// `[batch, seq, width]`.
  Tensor hidden;
  Tensor weight;
  Tensor bias;
  bool isScaled = false;
  bool isCapped = false;

  Size tokens() const { return hidden.size(0) * hidden.size(1); }
};

/// Runs a head's layer on some of its input.
using Projection = function_ref<Tensor(const Tensor &)>;

/// A frozen dense layer with its adapter.
struct Adapted {
  Tensor weight;
  Tensor down;
  Tensor up;
};

// HeadLosses.cpp
Tensor ligerCrossEntropy(const Tensor &logits);
Tensor ligerLinearCrossEntropy(const Head &head);
Tensor cutCrossEntropy(const Head &head);
inline bool runsCutCrossEntropy(const Target &target) { return target.capability >= 80; }

// ChunkedLosses.cpp. `labelled` is the share of the tokens that have a label.
struct Chunking {
  int64_t chunks;
  /// Each chunk is a compiled graph of its own.
  bool isCompiled;
};
Tensor chunkedHeadLoss(const Tensor &hidden, Projection project, Chunking chunking,
                       double labelled);
Tensor chunkedLogitsLoss(const Tensor &hidden, Projection project, Chunking chunking);
Tensor checkpointedChunksLoss(const Head &head, int64_t chunkTokens, double labelled);

// LigerLayers.cpp
Tensor ligerRmsNorm(const Tensor &input, const Tensor &weight, bool reusesGradient);
Tensor ligerLayerNorm(const Tensor &input, const Tensor &weight, const Tensor &bias);
Tensor ligerGate(const Tensor &gate, const Tensor &up);
/// `input` is `[batch, heads, seq, size]`.
Tensor ligerRotate(const Tensor &input, const Tensor &cos, const Tensor &sin);
/// `shares` is `[tokens, top_k]`, and the weights are stacked, with their outputs first.
Tensor ligerExperts(const Tensor &input, const Tensor &gateUp, const Tensor &down,
                    const Tensor &shares);

// LoraKernels.cpp. `dropped` is the input after the adapters' dropout, if they have any.
SmallVector<Tensor, 3> loraProjections(const Tensor &input, const Tensor &dropped,
                                       ArrayRef<Adapted> layers);
/// `layers` are the gate, up and down projections.
Tensor loraMlp(const Tensor &input, const Tensor &dropped, ArrayRef<Adapted> layers);

/// Autograd is off inside an autograd function's `forward`.
inline llvm::SaveAndRestore<bool> withoutAutograd(Builder &builder) {
  return {builder.modes.gradEnabled, false};
}

/// The multiply-adds of operand 0, which is `[tokens, width]`, with the weight in operand 1.
inline int64_t headCost(const OperationTypes &types) {
  return saturatedProduct(types.operand(0), types.operand(1).front());
}

} // namespace willfit::fused
