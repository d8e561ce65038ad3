// DeepSpeed's config, with the defaults of DeepSpeed 0.19. An `auto` is filled from the training
// recipe, as transformers fills it.
#include "Recipe/Call.h"
#include "Recipe/Launch/Launch.h"

namespace willfit::recipe {

static bool isStated(const Key &key) { return key && !key.is("auto"); }

static int64_t presentInteger(const Reading &run, StringRef setting, int64_t fallback) {
  int64_t value = 0;
  return run.valueOf(setting).getAsInteger(10, value) ? fallback : value;
}

/// transformers refuses to start if DeepSpeed's config and its own arguments disagree.
static void settle(Reading &run, StringRef setting, const Key &key, int64_t value, Key &own) {
  if (run.valueOf("trainer").empty()) {
    run.set(setting, value, key);
    own = key;
  } else if (int64_t present = presentInteger(run, setting, 1);
             present != value && !run.isGiven(setting)) {
    key.refuse(fmt::format("{} does not agree with the training recipe, whose `{}` is {}; make it "
                           "`auto`",
                           key.describe(), own.path, present));
  }
}

static void readDeepSpeedBatch(const Key &config, int64_t gpus, Reading &run) {
  Key micro = config["train_micro_batch_size_per_gpu"];
  Key steps = config["gradient_accumulation_steps"];
  Key whole = config["train_batch_size"];
  if (isStated(micro))
    settle(run, "batch", micro, micro.integer(1), run.batchKey);
  if (isStated(steps))
    settle(run, "accumulate", steps, steps.integer(1), run.accumulateKey);
  if (!isStated(whole) || run.isGiven("batch") || run.isGiven("accumulate"))
    return;
  int64_t batch = presentInteger(run, "batch", 0);
  int64_t accumulate = presentInteger(run, "accumulate", 0);
  int64_t each = whole.integer(1) / gpus;
  if (accumulate == 0)
    run.set("accumulate", accumulate = batch ? std::max<int64_t>(each / batch, 1) : 1, whole);
  if (batch == 0)
    run.set("batch", batch = each / accumulate, run.batchKey = whole);
  if (whole.integer(1) % gpus != 0 || each % accumulate != 0 || each / accumulate != batch)
    whole.refuse(fmt::format("{} is not the micro-batch times the accumulation steps times the {}",
                             whole.describe(), counted(gpus, "GPU")));
}

/// DeepSpeed casts the whole model, and so accelerate opens no autocast.
static void readDeepSpeedPrecision(const Key &config, Reading &run) {
  std::string asked = run.valueOf("autocast").str();
  run.set("autocast", "");
  run.set("upcast", "");
  run.set("dtype", "f32");
  for (const auto &[section, dtype] :
       {std::pair{config["fp16"], "f16"}, {config.anyOf({"bf16", "bfloat16"}), "bf16"}}) {
    Key enabled = section["enabled"];
    if (isStated(enabled) ? enabled.flag() : asked == dtype)
      run.set("dtype", dtype, enabled);
    run.doubtEach(section, {"fp16_master_weights_and_grads", "bf16_master_weights_and_grads",
                            "bf16_optimizer_states"});
  }
  for (StringRef name : {"amp", "torch_autocast", "hybrid_engine"})
    if (isStated(config[name]["enabled"]) && config[name]["enabled"].flag())
      run.doubt(config[name]);
}

static void readDeepSpeedOptimizer(const Key &optimizer, Reading &run) {
  Key type = optimizer["type"];
  if (!type)
    return;
  run.offers.erase(Saving::FusedOptimizer);
  run.offers.erase(Saving::EightBitOptimizer);
  bool isAdam = type.is("Adam") || type.is("AdamW") || type.is("FusedAdam");
  if (isAdam)
    run.set("optimizer", optimizer["params"]["torch_adam"].flag() ? "AdamW()" : "AdamW(fused=True)",
            type);
  else if (type.is("SGD"))
    run.set("optimizer", optimizer["params"]["momentum"].isOn() ? "SGD(momentum=0.9)" : "SGD()",
            type);
  else
    run.doubt(type, "optimizer");
}

static void addZeroSizes(const Key &zero, Call &call) {
  struct ZeroSize {
    StringRef name;
    bool mayBeAuto = false;
  };
  for (auto [name, mayBeAuto] : std::to_array<ZeroSize>({{"reduce_bucket_size", true},
                                                         {"allgather_bucket_size"},
                                                         {"prefetch_bucket_size", true},
                                                         {"param_persistence_threshold", true},
                                                         {"model_persistence_threshold"},
                                                         {"max_live_parameters"},
                                                         {"max_reuse_distance"},
                                                         {"sub_group_size"}})) {
    Key key = zero.anyOf({"stage3_" + name.str(), name});
    if (mayBeAuto && key.is("auto"))
      call.text(name, "auto");
    else if (key)
      call.integer(name, key.integer(0, 0));
  }
}

static StringRef deepSpeedDType(const Key &key) {
  if (!isStated(key))
    return "";
  StringRef name = key.choice({"fp32", "fp16", "bf16", "bfp16"}, "");
  return name == "fp32" ? "f32" : name == "fp16" ? "f16" : "bf16";
}

std::string readDeepSpeed(const Key &config, int64_t gpus, Reading &run) {
  const Key &summary = run.layout.deepspeedSummary;
  Key zero = config["zero_optimization"];
  // accelerate's summary fills what the config leaves to it.
  auto either = [&](const Key &own, StringRef name) { return isStated(own) ? own : summary[name]; };
  auto offloads = [&](StringRef section) {
    return either(zero[section]["device"], section.str() + "_device").isOn();
  };
  readDeepSpeedBatch(config, gpus, run);
  if (Key steps = summary["gradient_accumulation_steps"];
      isStated(steps) && run.valueOf("accumulate").empty())
    run.set("accumulate", steps.integer(1), steps);
  readDeepSpeedPrecision(config, run);
  readDeepSpeedOptimizer(config["optimizer"], run);
  if (Key norm = either(config["gradient_clipping"], "gradient_clipping"); isStated(norm))
    run.turn("clip_grad_norm", norm.real(1) > 0, norm);
  else if (config && !config["gradient_clipping"])
    run.turn("clip_grad_norm", true);

  Key stageKey = either(zero["stage"], "zero_stage");
  int64_t stage = stageKey.integer(summary ? 2 : 0, 0);
  if (stage > 3)
    stageKey.reject("0, 1, 2 or 3");
  if (stage == 3 && run.reentersUnderZero3 && !run.valueOf("checkpoint").empty())
    run.turn("reentrant", true);
  Call call("ZeRO");
  call.integer("", gpus)
      .integer("stage", stage)
      .flag("offload_optimizer", offloads("offload_optimizer") || zero["cpu_offload"].flag())
      .flag("offload_param",
            stage == 3 && (offloads("offload_param") || zero["cpu_offload_param"].flag()));
  addZeroSizes(zero, call);
  call.flag("overlap_comm", zero["overlap_comm"].flag(stage == 3), stage == 3)
      .flag("contiguous_gradients", zero["contiguous_gradients"].flag(true), true)
      .flag("reduce_scatter", zero["reduce_scatter"].flag(true), true)
      .code("grad_accum_dtype", deepSpeedDType(config["data_types"]["grad_accum_dtype"]))
      .code("communication_dtype", deepSpeedDType(config["communication_data_type"]))
      .flag("zero_init", stage < 3 || summary["zero3_init_flag"].flag(true), true);
  if (int64_t group = zero["zero_hpz_partition_size"].integer(1, 0); group > 1)
    call.integer("hpz_partition_size", group);
  run.doubtEach(zero, {"zero_quantized_weights", "zero_quantized_nontrainable_weights",
                       "zero_quantized_gradients", "zenflow", "legacy_stage1", "leaf_module",
                       "stage3_module_granularity_threshold"});
  if (Key share = zero["offload_optimizer"]["ratio"]; share.real(1) < 1)
    run.doubt(share);
  if (Key group = zero["mics_shard_size"]; group.integer(-1, -1) > 0)
    run.doubt(group);
  run.doubtEach(config, {"tensor_parallel", "compile", "compression_training", "sparse_attention",
                         "sparse_gradients"});
  return call.str();
}

} // namespace willfit::recipe
