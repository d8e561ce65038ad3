// llama-server's options, checked, and what differs between its releases.
#pragma once

#include "Scenario/Settings.h"
#include "Support/GgmlTypes.h"

namespace willfit::llamacpp {

struct Release {
  /// `b9222`, `v0.9.0`.
  std::string name;
  /// The graph has an input for embeddings, even when it is given tokens.
  bool hasEmbeddingInput = true;
  /// Keys and values are turned by a Hadamard matrix before they are quantized.
  bool turnsQuantizedCaches = true;
  /// The server reserves logits for each sequence, not for each token of a ubatch; the mask of
  /// flash attention is made in f16; and CUDA's attention takes any cache types, keeping its f16
  /// copies of them in the compute buffer.
  bool isLean = false;
  /// It is not known whether it is lean.
  bool isUncertain = false;
  /// Its defaults, and the layers that `n_gpu_layers` counts, are not those followed here.
  bool isTooOld = false;
};

enum class SplitMode : uint8_t { None, Layer, Row, Tensor };

struct TensorOverride {
  std::string pattern;
  /// Unset for the host.
  std::optional<int> gpu;
};

constexpr int64_t CellPadding = 256;
constexpr int64_t MostSequences = 256;
constexpr int64_t MostGpus = 16;
constexpr int64_t LongestContext = INT32_MAX;

/// What is unset depends on the model or on the card.
struct Options {
  Release release;
  bool isOllama = false;
  /// 0 is the trained context.
  std::optional<int64_t> context;
  int64_t batch = 2048;
  int64_t ubatch = 512;
  int64_t sequences = 4;
  bool isUnified = true;
  std::optional<bool> flashAttention;
  const GgmlType *keyType = nullptr;
  const GgmlType *valueType = nullptr;
  bool keepsWholeWindows = false;
  bool offloadsCaches = true;
  bool offloadsOperations = true;
  bool givesEmbeddings = false;

  std::optional<int64_t> gpuLayers;
  /// The first blocks, whose experts stay on the host.
  int64_t hostExpertBlocks = 0;
  std::vector<TensorOverride> overrides;
  /// Each GPU's part of the model. They add up to 1, and there are none under `runtime = cpu`.
  std::vector<double> shares;
  SplitMode splitMode = SplitMode::Layer;

  bool fitsItself = true;
  int64_t fitMarginBytes = 0;
  int64_t fitLeastContext = 4096;
  bool loadsProjector = true;
  bool offloadsProjector = true;
  /// The server's copies of prompts, and of each sequence's windows and states, on the host.
  int64_t promptCacheBytes = 0;
  int64_t checkpoints = 32;

  int gpuCount() const { return static_cast<int>(shares.size()); }
  int64_t streams() const { return isUnified ? 1 : sequences; }
};

Options readOptions(const Settings &asked);
/// The length of a request, if the scenario sets one.
std::optional<int64_t> askedLength(const Settings &asked);

} // namespace willfit::llamacpp
