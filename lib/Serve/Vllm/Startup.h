// vLLM's start: it loads and profiles the model, and fills the rest of its share with cache.
#pragma once

#include "Serve/Engine.h"
#include "Serve/Vllm/Paging.h"
#include "Serve/Vllm/Profile.h"

namespace willfit::vllm {

/// One stage of the pipeline; the GPUs that share its layers are alike.
struct Worker {
  size_t stage = 0;
  int64_t weightBytes = 0;
  int64_t hostBytes = 0;
  int64_t blockBytes = 0;
  Profile profile;
  Estimate nonTorch = {};
  Estimate graphs = {};
  /// All that is taken from the share before the cache.
  Estimate charged = {};
  /// "Available KV cache memory", which may be negative.
  int64_t availableBytes = 0;
};

struct Startup {
  Startup(Module &module, const Settings &asked, EngineSettings &written);
  Startup(const Startup &) = delete;
  Startup &operator=(const Startup &) = delete;

  Outline outline;
  Options options;
  Pipeline pipeline;
  Paging paging;
  Launches launches;
  /// The share of the card; 0 if there is no card, and the cache is then just what is needed.
  int64_t requestedBytes = 0;
  std::vector<Worker> workers;
  /// In the pool of every worker.
  int64_t blocks = 0;

  /// The fewest blocks with which vLLM starts, and holds so many requests of this length.
  int64_t blocksToServe(int64_t requests, int64_t length) const;
  /// 0 if there is none.
  int64_t longestLength(int64_t requests) const;
  double concurrency() const;
  /// "GPU KV cache size".
  int64_t cacheTokens() const;
  /// Whether full CUDA graphs want a recurrent state for each of `max_num_seqs`.
  bool needsStateForEachSequence() const;

private:
  void addWorkers(Module &module);
  void sizePool();
};

Deployment deploy(Module &module, const Settings &asked);

// Log.cpp
std::vector<LogLine> logOf(const Startup &startup, const Worker &worker, int64_t activationBytes);
/// Empty if it is expected to start. `spareBytes` is what is left of the card once it has.
std::string refusalOf(const Startup &startup, const Worker &worker, int64_t spareBytes);

// Remarks.cpp
void addRemarks(const Startup &startup, const Settings &asked, Deployment &deployment);

// Dials.cpp
std::vector<Dial> dialsOf(const Module &module, const Settings &asked);
std::vector<Saving> savingsOf(const Module &module, const Settings &asked);

} // namespace willfit::vllm
