#include "Scenario/Records/Records.h"
#include "Support/Text.h"

#include <llvm/ADT/StringSet.h>

namespace willfit {

static constexpr int64_t MostGpus = 1 << 24;

static void readZero(const Arguments &a, ParallelSettings &parallel) {
  parallel.zeroStage = a.integer("stage");
  if (parallel.zeroStage < 0 || parallel.zeroStage > 3)
    a.reject("stage", "`stage` must be 0, 1, 2 or 3");
  parallel.offloadsOptimizer = a.flag("offload") || a.flag("offload_optimizer");
  parallel.offloadsParameters =
      a.flag("offload_param") || (a.flag("offload") && parallel.zeroStage == 3);
  if (parallel.offloadsParameters && parallel.zeroStage != 3)
    a.reject("offload_param", "only stage 3 can offload the parameters");
  parallel.bucketSize = static_cast<int64_t>(std::min(a.real("reduce_bucket_size"), 1e15));
  if (parallel.bucketSize <= 0)
    a.reject("reduce_bucket_size", "`reduce_bucket_size` must be positive");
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
    parallel.bucketSize = countIn(a, "bucket_cap_mb", 1 << 20) << 20;
  } else if (name == "ZeRO") {
    readZero(a, parallel);
  } else {
    parallel.reshardsAfterForward = a.flag("reshard_after_forward");
    parallel.parameterDType = floatingIn(a, "param_dtype");
    parallel.reduceDType = floatingIn(a, "reduce_dtype");
    parallel.offloadsOptimizer = parallel.offloadsParameters = a.flag("offload");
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
