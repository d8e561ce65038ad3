// What differs between vLLM's releases, and the memory that only its logs can tell.
#pragma once

#include "Scenario/EngineSettings.h"
#include "Support/Units.h"

namespace willfit::vllm {

constexpr int64_t GiB = 1024 * MiB;

enum class Sampler : uint8_t {
  /// Top-k and top-p sort the whole vocabulary.
  Sorting,
  /// A Triton kernel finds their thresholds.
  Pivoting,
  /// The second model runner's, which draws inside one kernel.
  Gumbel,
};

/// A release, as the 19 of 0.19.1.
struct Release {
  static constexpr int Oldest = 6;
  static constexpr int Newest = 33;
  /// The newest of which there are logs.
  static constexpr int Usual = 32;

  int minor = Usual;
  std::string name = fmt::format("0.{}", Usual);

  /// The engine that compiles the model, and always prefills in chunks.
  bool isV1() const { return minor >= 8; }
  bool groupsLayers() const { return minor >= 9; }
  bool keepsExpertWorkspace() const { return minor >= 11; }
  /// Inductor times its first kernel on a random table of the embedding's size.
  bool benchmarksEmbedding() const { return minor >= 12; }
  bool needsStateForEachSequence() const { return minor >= 20; }
  bool chargesGraphs() const { return minor >= 21; }
  bool countsTokensByConcurrency() const { return minor >= 21; }
  /// It also keeps two batches in flight, holds a block back, and caches recurrent prefixes.
  bool hasSecondRunner() const { return minor >= 31; }
  double utilization() const { return minor >= 20 ? 0.92 : 0.9; }
  /// Groups take the size of the commonest kind of layer if it is under this many times the rarest.
  double paddingRatio() const { return minor >= 18 ? 1.5 : minor >= 12 ? 1.25 : 1; }
  Sampler sampler() const {
    return hasSecondRunner() ? Sampler::Gumbel : minor >= 17 ? Sampler::Pivoting : Sampler::Sorting;
  }
};

Release readRelease(const EngineSettings &engine);

struct Estimate {
  int64_t lower = 0;
  int64_t expected = 0;
  int64_t upper = 0;

  static Estimate exactly(int64_t bytes) { return {bytes, bytes, bytes}; }
};

Estimate operator+(const Estimate &a, const Estimate &b);

struct Options;

/// The CUDA context and what NCCL takes first. vLLM measures from after them.
Estimate contextMemory(const Options &options);
/// What grows outside PyTorch while the model loads and is profiled.
Estimate nonTorchMemory(const Options &options);
/// Of a GPU that runs so many blocks.
Estimate graphMemory(const Options &options, int64_t blocks);

} // namespace willfit::vllm
