#include "Recipe/Call.h"
#include "Recipe/Launch/Launch.h"

namespace willfit::recipe {

static std::string writeFsdp(const FsdpOptions &fsdp, int64_t gpus, Reading &run) {
  Call call("FSDP");
  call.integer("", gpus)
      .flag("reshard_after_forward", fsdp.reshardsAfterForward, true)
      .flag("offload", fsdp.offloads)
      .code("wrap", fsdp.wrap == FsdpOptions().wrap ? "" : fsdp.wrap);
  if (fsdp.isOfAccelerate) {
    StringRef half = run.valueOf("autocast");
    call.code("param_dtype", half)
        .code("reduce_dtype", half)
        .flag("upcast", fsdp.upcasts && !half.empty());
    call.flag("sync_each_batch", fsdp.syncsEachBatch, true);
  }
  if (fsdp.version == 2 && !run.reentersUnderFsdp2)
    run.turn("reentrant", false);
  if (fsdp.version == 1)
    call.integer("version", 1)
        .flag("use_orig_params", fsdp.usesOriginalParameters)
        .code("backward_prefetch",
              fsdp.backwardPrefetch.empty() ? "None" : stringLiteral(fsdp.backwardPrefetch))
        .flag("forward_prefetch", fsdp.prefetchesForward)
        .flag("limit_all_gathers", fsdp.limitsAllGathers, true);
  return call.str();
}

/// The processes in all, and how many of them the layout leaves for data parallelism.
static std::pair<int64_t, int64_t> countProcesses(const Reading &run) {
  constexpr int64_t MostProcesses = 1 << 24;
  const Layout &layout = run.layout;
  int64_t implied = 1;
  for (const Key *size : {&layout.tensor, &layout.context, &layout.replicas, &layout.shards})
    if (size->integer(1) > MostProcesses / implied)
      size->refuse(fmt::format("a layout can have {} GPUs at most", MostProcesses));
    else
      implied *= size->integer(1);
  int64_t all = run.given.gpus > 0     ? run.given.gpus
                : layout.processes > 0 ? layout.processes
                                       : implied;
  for (const Key *size : {&layout.shards, &layout.tensor, &layout.context, &layout.replicas})
    if (all % implied != 0 && size->integer(1) > 1)
      size->refuse(fmt::format("with {} the layout needs a multiple of {} GPUs, not {}",
                               size->describe(), implied, all));
  return {all, all / layout.tensor.integer(1) / layout.context.integer(1)};
}

void layOut(const Key &deepspeed, Reading &run) {
  const Layout &layout = run.layout;
  auto [all, data] = countProcesses(run);
  bool usesDeepSpeed = deepspeed || layout.deepspeedSummary;
  if (usesDeepSpeed && layout.fsdp)
    layout.fsdp->key.refuse("the run cannot use both FSDP and DeepSpeed");
  if (all == 1 && run.given.gpus == 0 && layout.processes < 1 &&
      (usesDeepSpeed || (layout.fsdp && !layout.fsdp->isImplied)))
    run.note("The recipe shards, but does not say over how many GPUs, so this is for one; `gpus` "
             "sets that.");
  std::vector<std::string> parts;
  if (usesDeepSpeed) {
    parts.push_back(readDeepSpeed(deepspeed, data, run));
  } else if (all > 1 && layout.fsdp && layout.fsdp->shards) {
    int64_t replicas = layout.shards
                           ? data / layout.shards.integer(1)
                           : layout.replicas.integer(layout.fsdp->isHybrid ? layout.machines : 1);
    if (data % replicas != 0)
      layout.fsdp->key.refuse(
          fmt::format("{} do not divide among {} machines", counted(data, "GPU"), replicas));
    if (replicas > 1)
      parts.push_back(Call("DDP").integer("", replicas).str());
    parts.push_back(writeFsdp(*layout.fsdp, data / replicas, run));
  } else if (data > 1) {
    Call ddp("DDP");
    ddp.integer("", data);
    if (layout.ddpBucketMiB)
      ddp.integer("bucket_cap_mb", layout.ddpBucketMiB.integer(1));
    parts.push_back(ddp.str());
  }
  if (int64_t gpus = layout.tensor.integer(1); gpus > 1)
    parts.push_back(Call("Tensor").integer("", gpus).str());
  if (int64_t gpus = layout.context.integer(1); gpus > 1)
    parts.push_back(Call("Context").integer("", gpus).text("style", layout.contextStyle).str());
  if (!parts.empty())
    run.set("parallel", "[" + joinMapped(parts, std::identity()) + "]",
            deepspeed     ? deepspeed["zero_optimization"]
            : layout.fsdp ? layout.fsdp->key
                          : Key());
  if (!run.isGiven("parallel"))
    run.set("gpus", all);
}

} // namespace willfit::recipe
