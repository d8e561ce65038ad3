// What llama.cpp makes of its options for one model: the sizes of its context, and where each
// tensor and cache goes. Devices count the GPUs from 0, and the host comes after them.
#pragma once

#include "Serve/LlamaCpp/Network.h"
#include "Serve/LlamaCpp/Options.h"

namespace willfit::llamacpp {

/// What does not depend on the context.
struct Placement {
  int host = 0;
  /// Each block's device, and then the output's.
  std::vector<int> units;
  /// Absent for one that is not loaded.
  std::vector<int> tensors;
  int offloadedUnits = 0;
  /// Several GPUs work on successive ubatches at once.
  bool isPipelined = false;
  /// Of `Options::overrides`.
  std::vector<size_t> unusedOverrides;

  bool isWhollyOffloaded() const { return offloadedUnits == std::ssize(units); }
  int deviceOfBlock(int block) const { return block == Absent ? units.back() : units[block]; }
};

Placement place(const Module &module, const Network &network, const Options &options,
                const EngineSettings &given);
/// With a GPU's padding of the last row.
int64_t bytesOn(const FileTensor &tensor, bool isOnGpu);

struct Plan {
  Plan(const Network &network, const Options &options, const Placement &placement,
       int64_t askedContext);

  const Network &network;
  const Options &options;
  const Placement &placement;

  /// Of all sequences together, and of one.
  int64_t context;
  int64_t sequenceContext;
  int64_t batch;
  int64_t ubatch;
  /// Those of the graph that the compute buffers are sized for.
  int64_t tokens;
  int64_t outputs;
  bool usesFlashAttention;
  /// Whether the usual CUDA build has a kernel of it for these heads and cache types.
  bool hasFlashKernel;
  /// Without flash attention, every layer's values are as wide as the widest.
  int64_t widestValues = 0;

  /// For each stream.
  int64_t cellsOf(const CacheLayer &cache) const;
  int64_t keyBytes(const CacheLayer &cache) const;
  int64_t valueBytes(const CacheLayer &cache) const;
  int64_t bytesOf(const RecurrentState &state) const;
  int cacheDevice(int block) const {
    return options.offloadsCaches ? placement.deviceOfBlock(block) : placement.host;
  }
};

inline int64_t padded(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

} // namespace willfit::llamacpp
