// Which layers the `kernels` setting replaces. The head is known only from the loss that follows
// it, so this is planned from one run of shape propagation and applied in another.
#pragma once

#include "Adapt/BlockDigests.h"
#include "Scenario/Settings.h"

#include <llvm/ADT/StringMap.h>

namespace willfit {

/// A dense layer whose result, scaled or capped at most, is the input of a cross-entropy.
struct ScoredHead {
  LayerId layer;
  /// Which of the module's `scoredLogits` it gives.
  size_t loss = 0;
  bool isScaled = false;
  bool isCapped = false;
};

/// Nothing if there is none, or if the loss also reads its logits in another way.
std::optional<ScoredHead> findScoredHead(const Module &module);

enum class FusedLayer : uint8_t {
  RmsNorm,
  LayerNorm,
  Rotation,
  /// Of `gate_proj`, `up_proj` and `down_proj`, or with the first two as `gate_up_proj`.
  Mlp,
  JoinedMlp,
  Experts,
  /// One of `q_proj`, `k_proj` and `v_proj`, which read the same tensor.
  Qkv,
  AttentionOutput,
  Head,
};

constexpr auto QkvNames = std::to_array<StringRef>({"q_proj", "k_proj", "v_proj"});
constexpr auto MlpNames = std::to_array<StringRef>({"gate_proj", "up_proj", "down_proj"});

class Fusion {
public:
  struct Match {
    FusedLayer kind;
    /// Whether Liger is to replace it. LoRA's kernels depend on the adapters, which come later.
    bool isLigers = false;
    /// Those of the layer, which its body would have stated.
    int64_t experts = 0;
    int64_t chosenExperts = 0;
  };

  Fusion(const Module &plain, const SourceFile &rootFile, const Settings &settings);

  const KernelSettings &kernels;
  /// The setting's, unless it does not apply, or Liger has another for this family.
  KernelSettings::Loss loss = KernelSettings::Loss::Plain;
  ScoredHead head;
  bool normsReuseGradients = true;
  /// Why a part of the setting does nothing. Each is a whole message.
  std::vector<std::string> idle;

  /// Null if no kernel fits the layer at this path.
  const Match *find(StringRef path) const;
  void addTo(BlockDigests &digests) const;

private:
  void planLoss(const Module &plain, StringRef family, unsigned patches);

  llvm::StringMap<Match> matches;
};

} // namespace willfit
