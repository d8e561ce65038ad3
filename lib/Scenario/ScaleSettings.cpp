#include "Scenario/ScaleSettings.h"

#include "Ops/Core/Registry.h"
#include "Support/Text.h"

#include <llvm/ADT/StringSet.h>

namespace willfit {

static const Arguments &requireRecord(const Object &value, StringRef setting,
                                      ArrayRef<StringRef> names, StringRef example) {
  const Record *record = value.shared<Record>();
  if (value.hasUnknown() || (record && record->arguments.hasUnknown()))
    throw UnknownValue();
  if (!record || !llvm::is_contained(names, record->name()))
    fail(Diag::InvalidSetting, "`{}` must be {}, as in `{}`, not {}", setting, alternatives(names),
         example, value.describe());
  return record->arguments;
}

static std::vector<std::string> namesIn(const Arguments &a, StringRef parameter) {
  std::vector<std::string> names;
  a[parameter].forEachLeaf([&](const Object &leaf) {
    if (leaf.is<StringRef>())
      names.push_back(leaf.string("").str());
    else if (!leaf.is<None>())
      a.reject(parameter,
               fmt::format("`{}` lists names in quotes, not {}", parameter, leaf.describe()));
  });
  return names;
}

static int64_t countIn(const Arguments &a, StringRef parameter, int64_t most) {
  int64_t count = a.positive(parameter).value();
  if (count > most)
    a.reject(parameter, fmt::format("`{}` can be {} at most", parameter, most));
  return count;
}

static std::optional<DType> floatingIn(const Arguments &a, StringRef parameter) {
  std::optional<DType> dtype = a.dtype(parameter);
  if (dtype && !isHalf(*dtype) && dtype != DType::F32)
    a.reject(parameter, fmt::format("`{}` must be `f32`, `bf16` or `f16`", parameter));
  return dtype;
}

LoraSettings readLora(const Object &value, SourceRange range) {
  const Arguments &a = requireRecord(value, "lora", {"LoRA", "LoraConfig"}, "LoRA(r=8)");
  LoraSettings lora{a.str(), range, countIn(a, "r", 1 << 20),
                    a.probability(a.has("dropout") ? "dropout" : "lora_dropout")};
  StringRef bias = a.string("bias");
  lora.bias = bias == "all"    ? LoraSettings::Bias::All
              : bias == "none" ? LoraSettings::Bias::None
                               : LoraSettings::Bias::OfTargets;
  lora.usesDora = a.flag("use_dora");
  if (a.has("targets") && a.has("target_modules"))
    a.reject("target_modules", "`targets` and `target_modules` are one argument; give it once");
  StringRef targets = a.has("targets") ? "targets" : "target_modules";
  lora.targets = namesIn(a, targets);
  std::vector<std::string> parameters = namesIn(a, "target_parameters");
  if (!parameters.empty() && (lora.usesDora || lora.dropout > 0))
    a.reject("target_parameters", "as in peft, `target_parameters` takes neither dropout nor DoRA");
  if (a.has(targets) && lora.targets.empty() && parameters.empty())
    a.reject(targets, fmt::format("`{}` is empty", targets));
  if (a[targets].is<StringRef>() || lora.targets == std::vector<std::string>{"all-linear"})
    lora.pattern = std::exchange(lora.targets, {}).front();
  // An empty list asks for no layers, where `None` asks for the default ones.
  if (a.has(targets) && lora.targets.empty() && lora.pattern.empty())
    lora.pattern = "^$";
  lora.parameters = parameters;
  lora.excluded = namesIn(a, "exclude_modules");
  lora.modulesToSave = namesIn(a, "modules_to_save");
  for (Size block : a.has("layers_to_transform") ? a.sizes("layers_to_transform") : Shape())
    lora.blocks.push_back(block.value());
  lora.trainsHead =
      a.has("task_type") &&
      llvm::is_contained({"SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS"}, a.string("task_type"));
  return lora;
}

QuantizeSettings readQuantize(const Object &value, SourceRange range) {
  using enum QuantizeSettings::Format;
  const Arguments &a = requireRecord(
      value, "quantize", {"NF4", "FP4", "Int8", "GPTQ", "AWQ", "FP8", "MXFP4"}, "NF4()");
  StringRef name = a.signature->name;
  QuantizeSettings quantize{a.str(), range};
  quantize.format = name == "Int8"    ? Int8
                    : name == "GPTQ"  ? GPTQ
                    : name == "AWQ"   ? AWQ
                    : name == "FP8"   ? FP8
                    : name == "MXFP4" ? MXFP4
                                      : NF4;
  if (a.takes("bits")) {
    quantize.bits = a.integer("bits");
    if (!llvm::is_contained({2, 3, 4, 8}, quantize.bits))
      a.reject("bits", "`bits` must be 2, 3, 4 or 8");
  }
  // Their own configurations write -1 for no groups.
  for (StringRef parameter : {"group", "block"})
    if (a.has(parameter) && (quantize.format == NF4 || a.size(parameter) != -1))
      quantize.group = countIn(a, parameter, 1 << 20);
  if (quantize.format == NF4 && quantize.group == 0)
    a.reject("block", "`block` must be a positive integer");
  quantize.quantizesScales = a.flag("double_quant");
  quantize.upcasts = a.flag("upcast");
  if (a.takes("compute_dtype"))
    quantize.computeDType = floatingIn(a, "compute_dtype");
  quantize.skipped = namesIn(a, "skip");
  return quantize;
}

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

ParallelSettings readParallel(const Object &value, SourceRange range) {
  constexpr int64_t MostStages = 256;
  ParallelSettings parallel{"", range};
  std::vector<std::string> parts;
  llvm::StringSet<> seen;
  value.forEachLeaf([&](const Object &part) {
    const Arguments &a = requireRecord(
        part, "parallel", {"DDP", "ZeRO", "FSDP", "Tensor", "Pipeline", "ExpertParallel"},
        "[Tensor(8), FSDP(4)]");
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
  });
  if (parts.empty())
    fail(Diag::InvalidSetting, "`parallel` lists nothing; `None` turns it off");
  parallel.text =
      parts.size() == 1 ? parts.front() : "[" + joinMapped(parts, std::identity()) + "]";
  return parallel;
}

} // namespace willfit
