// How a run is spread over GPUs: accelerate's config, DeepSpeed's, and FSDP's keys.
#pragma once

#include "Recipe/Reading.h"

namespace willfit::recipe {

constexpr auto AccelerateSignature =
    std::to_array<StringRef>({"distributed_type", "compute_environment", "num_processes"});
constexpr auto DeepSpeedSignature =
    std::to_array<StringRef>({"zero_optimization", "train_micro_batch_size_per_gpu",
                              "train_batch_size", "gradient_clipping"});

/// Reads an `fsdp_config`, whose keys may begin with `fsdp_`, over `defaults`. `words` is the
/// older `fsdp: full_shard auto_wrap`.
void readFsdp(const Key &config, const Key &words, FsdpOptions defaults, Reading &run);

/// accelerate's `ParallelismConfig`, each of whose keys begins with `prefix`.
void readParallelismConfig(const Key &sizes, StringRef prefix, Reading &run);

/// These follow the training recipe's reader, if there is one.
void readAccelerate(const Key &top, Reading &run);
/// Gives the `ZeRO` of `gpus`. If `config` is absent, accelerate's summary is all there is.
std::string readDeepSpeed(const Key &config, int64_t gpus, Reading &run);
/// Sets `parallel`. `deepspeed` is the config that `run.layout` names, if it names one.
void layOut(const Key &deepspeed, Reading &run);

} // namespace willfit::recipe
