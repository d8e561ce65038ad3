// The `parallel` setting.
#pragma once

#include "IR/DType.h"
#include "Support/Source.h"

namespace willfit {

constexpr int64_t DdpBucketMiB = 25;

/// DeepSpeed's `zero_optimization`, with its defaults. Sizes are in elements.
struct ZeroSettings {
  int64_t stage = 0;
  /// These three are absent for "auto", which follows from the model's width.
  std::optional<int64_t> reduceBucket = 500'000'000;
  std::optional<int64_t> prefetchBucket = 50'000'000;
  std::optional<int64_t> persistentWeight = 100'000;
  std::optional<int64_t> persistentModel = {};
  int64_t mostLive = 1'000'000'000;
  int64_t reuseDistance = 1'000'000'000;
  int64_t subGroup = 1'000'000'000;
  /// The GPUs over which a second copy of the weights is divided; 1 for no such copy.
  int64_t secondaryGpus = 1;
  bool overlaps = false;
  bool hasContiguousGradients = true;
  bool scatters = true;
  /// The model is built under `zero.Init`, and so is never whole.
  bool shardsAtInit = true;
  std::optional<DType> accumulationDType = {};
  std::optional<DType> communicationDType = {};
};

struct FsdpSettings {
  enum class Prefetch : uint8_t { None, Before, After };

  int64_t version = 2;
  /// Selectors for the layers that are units of their own, beside the root.
  std::vector<std::string> wrapped = {"blocks"};
  /// If set, a unit is instead each layer with this many parameters that no unit inside it has.
  std::optional<int64_t> leastWrapped = {};
  /// The token embedding and the head are units too, unless they are tied.
  bool wrapsEnds = false;
  bool shardsQuantized = true;
  bool reshardsAfterForward = true;
  bool keepsOriginalParameters = false;
  Prefetch backwardPrefetch = Prefetch::Before;
  bool prefetchesForward = false;
  bool limitsAllGathers = true;
  /// The trainable shards become f32.
  bool upcasts = false;
  bool syncsEachBatch = true;
  std::optional<DType> reduceDType = {};
};

struct ParallelSettings {
  enum class Sharding : uint8_t { None, Ddp, Zero, Fsdp };
  enum class ContextStyle : uint8_t { Ring, AllGather, Ulysses };

  std::string text;
  SourceRange range;

  Sharding sharding = Sharding::None;
  /// The GPUs that `sharding` is given, and how many such groups there are.
  int64_t data = 1;
  int64_t replicas = 1;
  int64_t tensor = 1;
  int64_t stages = 1;
  int64_t expert = 1;
  int64_t context = 1;

  bool splitsSequence = false;
  ContextStyle contextStyle = ContextStyle::Ring;
  bool gradientsViewBuckets = false;
  int64_t bucketBytes = DdpBucketMiB << 20;
  ZeroSettings zero = {};
  FsdpSettings fsdp = {};
  bool offloadsOptimizer = false;
  bool offloadsParameters = false;
  std::optional<DType> parameterDType = {};
  /// What FSDP's shards are, if the model computes in `parameterDType`.
  std::optional<DType> shardDType = {};

  int64_t gpus() const { return data * replicas * tensor * stages * expert * context; }
  bool shardsWeights() const {
    return sharding == Sharding::Fsdp || (sharding == Sharding::Zero && zero.stage == 3);
  }
  /// The GPUs that share a sequence share the weights too.
  int64_t shards() const { return data * context; }
  /// Whether the last micro-batch before a step is where something else is done to the gradients.
  bool treatsLastBatchApart() const {
    return sharding == Sharding::Zero || (sharding == Sharding::Fsdp && !fsdp.syncsEachBatch);
  }
  /// Whether a model in half precision has every weight so, its adapters too.
  bool castsAllWeights() const { return sharding == Sharding::Zero || parameterDType; }
};

} // namespace willfit
