#include "Scenario/Records/Records.h"
#include "Support/Text.h"

#include <llvm/ADT/StringSet.h>

namespace willfit {

static constexpr int64_t MostGpus = 1 << 24;

/// DeepSpeed's sizes are written as reals, such as 5e8.
static int64_t elementsIn(const Arguments &a, StringRef parameter, int64_t least = 0) {
  constexpr double MoreThanAnyModel = 1e15;
  double elements = a.real(parameter);
  if (!(elements >= static_cast<double>(least)))
    a.reject(parameter,
             fmt::format("`{}` must {}", parameter, least > 0 ? "be positive" : "not be negative"));
  return static_cast<int64_t>(std::min(elements, MoreThanAnyModel));
}

static std::optional<int64_t> elementsOrAuto(const Arguments &a, StringRef parameter) {
  return a[parameter].is<StringRef>() ? std::nullopt : std::optional(elementsIn(a, parameter));
}

static void readZero(const Arguments &a, ParallelSettings &parallel) {
  ZeroSettings &zero = parallel.zero;
  zero.stage = a.integer("stage");
  if (zero.stage < 0 || zero.stage > 3)
    a.reject("stage", "`stage` must be 0, 1, 2 or 3");
  parallel.offloadsOptimizer = a.flag("offload") || a.flag("offload_optimizer");
  parallel.offloadsParameters = a.flag("offload_param") || (a.flag("offload") && zero.stage == 3);
  if (parallel.offloadsParameters && zero.stage != 3)
    a.reject("offload_param", "only stage 3 can offload the parameters");
  zero.reduceBucket = elementsOrAuto(a, "reduce_bucket_size");
  // The updated weights are gathered in place, so this one is only checked.
  elementsIn(a, "allgather_bucket_size");
  zero.prefetchBucket = elementsOrAuto(a, "prefetch_bucket_size");
  zero.persistentWeight = elementsOrAuto(a, "param_persistence_threshold");
  if (a.has("model_persistence_threshold"))
    zero.persistentModel = elementsIn(a, "model_persistence_threshold");
  zero.mostLive = elementsIn(a, "max_live_parameters");
  zero.reuseDistance = elementsIn(a, "max_reuse_distance");
  zero.subGroup = elementsIn(a, "sub_group_size");
  zero.secondaryGpus = std::max<int64_t>(elementsIn(a, "hpz_partition_size"), 1);
  zero.overlaps = a.has("overlap_comm") ? a.flag("overlap_comm") : zero.stage == 3;
  zero.hasContiguousGradients = a.flag("contiguous_gradients");
  zero.scatters = a.flag("reduce_scatter");
  zero.shardsAtInit = a.flag("zero_init");
  zero.accumulationDType = floatingIn(a, "grad_accum_dtype");
  zero.communicationDType = floatingIn(a, "communication_dtype");
}

static void readFsdp(const Arguments &a, ParallelSettings &parallel) {
  using enum FsdpSettings::Prefetch;
  FsdpSettings &fsdp = parallel.fsdp;
  fsdp.version = countIn(a, "version", 2);
  if (a["wrap"].isNumber() && !a["wrap"].is<bool>())
    fsdp.leastWrapped = elementsIn(a, "wrap");
  fsdp.wrapped = fsdp.leastWrapped ? std::vector<std::string>() : namesIn(a, "wrap");
  fsdp.wrapsEnds = a.flag("wrap_ends");
  fsdp.shardsQuantized = a.flag("shard_quantized");
  fsdp.reshardsAfterForward = a.flag("reshard_after_forward");
  fsdp.keepsOriginalParameters = a.flag("use_orig_params");
  fsdp.backwardPrefetch = !a.has("backward_prefetch")              ? None
                          : a.string("backward_prefetch") == "pre" ? Before
                                                                   : After;
  fsdp.prefetchesForward = a.flag("forward_prefetch");
  fsdp.limitsAllGathers = a.flag("limit_all_gathers");
  fsdp.upcasts = a.flag("upcast");
  fsdp.syncsEachBatch = a.flag("sync_each_batch");
  fsdp.reduceDType = floatingIn(a, "reduce_dtype");
  parallel.parameterDType = floatingIn(a, "param_dtype");
  parallel.offloadsOptimizer = parallel.offloadsParameters = a.flag("offload");
}

static void readContext(const Arguments &a, int64_t gpus, ParallelSettings &parallel) {
  using enum ParallelSettings::ContextStyle;
  StringRef style = a.string("style");
  parallel.context = gpus;
  parallel.contextStyle = style == "ring" ? Ring : style == "ulysses" ? Ulysses : AllGather;
}

static void addDataParallelism(const Arguments &a, int64_t gpus, ParallelSettings &parallel) {
  using enum ParallelSettings::Sharding;
  StringRef name = a.signature->name;
  if (name == "DDP" && parallel.sharding != None) {
    parallel.replicas = gpus;
    return;
  }
  if (parallel.sharding > Ddp)
    fail(Diag::InvalidSetting, "`ZeRO` and `FSDP` both shard the weights; choose one");
  // Beside sharding, DDP only says how many sharded groups there are.
  parallel.replicas = std::exchange(parallel.data, gpus);
  parallel.sharding = name == "DDP" ? Ddp : name == "ZeRO" ? Zero : Fsdp;
  if (name == "DDP") {
    parallel.gradientsViewBuckets = a.flag("gradient_as_bucket_view");
    parallel.bucketBytes = countIn(a, "bucket_cap_mb", 1 << 20) << 20;
  } else if (name == "ZeRO") {
    readZero(a, parallel);
  } else {
    readFsdp(a, parallel);
  }
}

/// The layouts of a repeated flag. A later one replaces one of its kind, and joins the others.
static std::vector<const Arguments *> layoutsIn(const SettingValue &given) {
  auto kindOf = [](const Arguments *layout) {
    StringRef name = layout->signature->name;
    return name == "ZeRO" ? "FSDP" : name;
  };
  std::vector<const Arguments *> layouts;
  for (const Object &value : llvm::concat<const Object>(given.earlier, ArrayRef(given.value))) {
    std::vector<const Arguments *> added;
    value.forEachLeaf([&](const Object &part) {
      added.push_back(&requireRecord(part, given.name, ParallelCalls, "[Tensor(8), FSDP(4)]"));
    });
    if (added.empty())
      fail(Diag::InvalidSetting, "`parallel` lists nothing; `None` turns it off");
    llvm::erase_if(layouts, [&](const Arguments *earlier) {
      return llvm::is_contained(llvm::map_range(added, kindOf), kindOf(earlier));
    });
    llvm::append_range(layouts, added);
  }
  return layouts;
}

ParallelSettings readParallel(const SettingValue &given) {
  constexpr int64_t MostStages = 256;
  ParallelSettings parallel{"", given.range};
  std::vector<std::string> parts;
  llvm::StringSet<> seen;
  std::vector<const Arguments *> layouts = layoutsIn(given);
  for (const Arguments &a : llvm::make_pointee_range(layouts)) {
    StringRef name = a.signature->name;
    if (!seen.insert(name).second)
      fail(Diag::InvalidSetting, "`{}` is given twice", name);
    // The count reads better without its keyword.
    StringRef counter = a.signature->parameters.front().name;
    std::string &text = parts.emplace_back(a.str());
    if (StringRef(text).substr(name.size() + 1).starts_with(counter.str() + "="))
      text.erase(name.size() + 1, counter.size() + 1);
    int64_t count = countIn(a, counter, name == "Pipeline" ? MostStages : MostGpus);
    if (name == "Tensor") {
      parallel.tensor = count;
      parallel.splitsSequence = a.flag("sequence") || a.flag("sequence_parallel");
    } else if (name == "Pipeline" || name == "ExpertParallel") {
      (name == "Pipeline" ? parallel.stages : parallel.expert) = count;
    } else if (name == "Context") {
      readContext(a, count, parallel);
    } else {
      addDataParallelism(a, count, parallel);
    }
    if (parallel.gpus() > MostGpus)
      fail(Diag::InvalidSetting, "a layout can have {} GPUs at most", MostGpus);
  }
  parallel.text =
      parts.size() == 1 ? parts.front() : "[" + joinMapped(parts, std::identity()) + "]";
  return parallel;
}

} // namespace willfit
