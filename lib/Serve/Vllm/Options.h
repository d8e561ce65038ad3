// vLLM's options, with the defaults that `vllm serve` would give them on the scenario's card.
#pragma once

#include "Scenario/Settings.h"
#include "Serve/Vllm/Releases.h"

namespace willfit::vllm {

constexpr int64_t MostTokens = int64_t{1} << 30;
constexpr int64_t MostSequences = 1 << 20;

struct Card {
  /// As CUDA reports it; 0 with no device and no budget.
  int64_t totalBytes = 0;
  /// What vLLM may take of that.
  int64_t freeBytes = 0;
  int capability = 0;
  bool isA100 = false;

  /// The H100 and the data-centre cards after it.
  bool isHopperClass() const { return capability >= 90 && capability < 120; }
  bool isAmpereClass() const { return capability == 80; }
  bool hasNvlink() const { return isHopperClass() || isAmpereClass(); }
};

struct Layout {
  int64_t tensor = 1;
  int64_t stages = 1;
  int64_t data = 1;
  /// Among how many of the `tensor` GPUs a request's cache is divided.
  int64_t context = 1;
  bool splitsByExpert = false;

  int64_t gpus() const { return tensor * stages * data; }
  /// Experts are divided over the replicas too.
  int64_t expertShards() const { return tensor * data; }
};

enum class CacheFormat : uint8_t { Model, Fp8, Fp8Latent };
/// Which of a recurrent layer's states are kept for prefix caching.
enum class StateMode : uint8_t { None, Align, All };

struct Options {
  Release release;
  Card card;
  Layout layout;
  DType dtype = DType::BF16;
  double utilization = 0;
  int64_t length = 0;
  /// `length` is only the most that may be chosen.
  bool fitsLength = false;
  int64_t sequences = 0;
  int64_t tokens = 0;
  /// How many requests of `length` one replica must hold at once.
  int64_t requests = 1;

  CacheFormat cacheFormat = CacheFormat::Model;
  std::optional<int64_t> cacheBytes;
  std::optional<int64_t> blockCount;
  std::optional<int64_t> blockTokens;
  bool keepsWholeWindows = false;
  StateMode stateMode = StateMode::None;
  std::optional<DType> convolutionDType;
  std::optional<DType> stateDType;

  bool compiles = true;
  /// 0 if no CUDA graph is captured.
  int64_t largestGraph = 0;
  int64_t offloadedBytes = 0;
  bool quantizesOnLoad = false;
  /// FP8 weights have a scale for each block, which Marlin repeats for each of its rows.
  bool repeatsScales = false;

  /// In one prompt.
  int64_t images = 0;
  bool profilesImages = true;
  bool copiesEncoder = false;

  /// 0 without LoRA.
  int64_t adapterSlots = 0;
  int64_t adapterRank = 0;
  bool shardsAdapters = false;
};

// The pass is shaped by these, before there is a model to look at.
Layout readLayout(const Settings &asked);
DType readDType(const Settings &asked);
int64_t readImageLimit(const EngineSettings &engine);
std::optional<QuantizeSettings> readQuantization(const Settings &asked);

/// The usual share of what is free, or less if that leaves too little for what lies outside it.
double roomyUtilization(const Options &options);

struct Outline;

/// `written` gains the options that vLLM would not choose by itself.
Options readOptions(const Settings &asked, const Outline &outline, EngineSettings &written);

} // namespace willfit::vllm
