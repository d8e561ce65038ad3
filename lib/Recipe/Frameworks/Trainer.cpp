// `TrainingArguments`, with the defaults of transformers 5.17.
#include "Recipe/Frameworks/Trainer.h"

#include "Recipe/Call.h"
#include "Recipe/Frameworks/Compiling.h"
#include "Recipe/Launch/Launch.h"

namespace willfit::recipe {

void readOptimizerName(const Key &name, Reading &run, const std::map<StringRef, StringRef> &own) {
  std::map<StringRef, StringRef> optimizers{{"adamw_torch", "AdamW()"},
                                            {"adamw_hf", "AdamW(foreach=False)"},
                                            {"adamw_torch_fused", "AdamW(fused=True)"},
                                            {"adamw_apex_fused", "AdamW(fused=True)"},
                                            {"adamw_torch_4bit", "TorchaoAdamW4bit()"},
                                            {"adamw_torch_8bit", "TorchaoAdamW8bit()"},
                                            {"adafactor", "HfAdafactor()"},
                                            {"sgd", "SGD()"},
                                            {"adagrad", "Adagrad()"},
                                            {"rmsprop", "RMSprop()"},
                                            {"adamw_bnb_8bit", "AdamW8bit()"},
                                            {"adamw_8bit", "AdamW8bit()"},
                                            {"paged_adamw_8bit", "PagedAdamW8bit()"},
                                            {"paged_adamw_32bit", "PagedAdamW32bit()"},
                                            {"lion_32bit", "Lion()"},
                                            {"lion_8bit", "Lion8bit()"},
                                            {"paged_lion_32bit", "PagedLion()"},
                                            {"paged_lion_8bit", "PagedLion8bit()"},
                                            {"ademamix", "AdEMAMix()"},
                                            {"ademamix_8bit", "AdEMAMix8bit()"},
                                            {"paged_ademamix_32bit", "PagedAdEMAMix()"},
                                            {"paged_ademamix_8bit", "PagedAdEMAMix8bit()"},
                                            {"rmsprop_bnb", "RMSprop32bit()"},
                                            {"rmsprop_bnb_32bit", "RMSprop32bit()"},
                                            {"rmsprop_bnb_8bit", "RMSprop8bit()"}};
  optimizers.insert(own.begin(), own.end());
  std::string chosen = StringRef(name.text("adamw_torch_fused")).lower();
  auto found = optimizers.find(chosen);
  if (found == optimizers.end())
    run.doubt(name, "optimizer");
  run.set("optimizer", found == optimizers.end() ? "AdamW()" : found->second.str(), name);
  if (chosen == "adamw_torch" || chosen == "adamw_hf")
    run.offer(Saving::FusedOptimizer, {{name.path, "adamw_torch_fused"}});
  if (StringRef(chosen).starts_with("adamw") && !StringRef(chosen).ends_with("bit"))
    run.offer(Saving::EightBitOptimizer, {{name.path, "adamw_bnb_8bit"}});
}

void readAttentionName(const Key &name, Reading &run) {
  std::string chosen = StringRef(name.text()).lower();
  if (chosen == "sdpa" || chosen == "eager")
    run.set("attention", chosen, name);
  else if (StringRef(chosen).contains("flash"))
    run.set("attention", "flash", name);
  else if (name)
    run.doubt(name, "attention");
}

StringRef readDTypeName(const Key &name, StringRef byDefault) {
  if (!name || name.is("auto"))
    return name ? "" : byDefault;
  std::string written = name.text();
  StringRef spelling = written;
  spelling.consume_front("torch.");
  std::optional<DType> dtype =
      findDType(spelling.consume_front("fp") ? "f" + spelling.str() : spelling.str());
  if (!dtype || (!isHalf(*dtype) && dtype != DType::F32))
    name.reject("`bfloat16`, `float16`, `float32` or `auto`");
  return info(*dtype).name;
}

static void readPrecision(const Key &top, Reading &run, const TrainerDefaults &defaults) {
  bool isF16 = top["fp16"].flag();
  bool isBf16 = top["bf16"].flag(defaults.bf16 && !isF16);
  if (isF16 && isBf16)
    top["fp16"].refuse("at most one of `fp16` and `bf16` can be true");
  if (isF16 || isBf16)
    run.set("autocast", isF16 ? "f16" : "bf16", top[isF16 ? "fp16" : "bf16"]);
  else
    run.offer(Saving::HalfPrecision, {{"bf16", true}});
}

static void readCheckpointing(const Key &top, Reading &run, const TrainerDefaults &defaults) {
  Key key = top["gradient_checkpointing"];
  if (!key.flag(defaults.checkpoints)) {
    run.turn("use_cache", top["use_cache"].flag(), top["use_cache"]);
    return run.offer(Saving::Checkpointing, {{key.path, true}});
  }
  run.set("checkpoint", "blocks", key);
  Key options = top["gradient_checkpointing_kwargs"];
  // A command line gives them as JSON in a string.
  if (options && !options.isMapping())
    return run.turn("reentrant", StringRef(options.text()).contains_insensitive("true"), options);
  run.turn("reentrant", options["use_reentrant"].flag(defaults.isReentrant),
           options["use_reentrant"]);
  run.doubtEach(options, {"every_n_layers", "offload", "context_fn"});
}

static void readLiger(const Key &top, Reading &run) {
  Key key = top["use_liger_kernel"];
  if (!key.flag())
    return run.offer(Saving::FusedLoss, {{key.path, true}});
  Key parts = top["liger_kernel_config"];
  if (!parts.isOn())
    return run.addKernel("liger", key);
  Call liger("Liger");
  for (StringRef part : {"rope", "rms_norm", "layer_norm", "fused_linear_cross_entropy"})
    liger.flag(part, parts[part].flag(true), true);
  liger.flag("glu", parts.anyOf({"swiglu", "geglu"}).flag(true), true);
  run.addKernel(liger.flag("cross_entropy", parts["cross_entropy"].flag()).str(), key);
}

static void readEvaluation(const Key &top, Reading &run) {
  if (!top.anyOf({"eval_strategy", "evaluation_strategy"}).isOn() && !top["do_eval"].flag() &&
      !top["eval_on_start"].flag())
    return;
  Key batch = top["per_device_eval_batch_size"];
  run.set("eval_batch", batch.integer(8), batch);
  if (batch.integer(8) > 1)
    run.offer(Saving::SmallerEvaluation, {{batch.path, 1}});
  run.doubtEach(top, {"predict_with_generate", "bf16_full_eval", "fp16_full_eval"});
}

static void readLayout(const Key &top, Reading &run) {
  Layout &layout = run.layout;
  layout.deepspeed = top["deepspeed"];
  layout.ddpBucketMiB = top["ddp_bucket_cap_mb"];
  if (top["fsdp"].isOn())
    layout.fsdpConfig = {top["fsdp_config"], top["fsdp"]};
  if (Key sizes = top["parallelism_config"]; sizes.isMapping())
    readParallelismConfig(sizes, "", run);
  else if (sizes)
    run.doubt(sizes, "parallel");
}

void readTrainingArguments(const Key &top, Reading &run, const TrainerDefaults &defaults) {
  run.set("trainer", "transformers");
  run.setBatch(top["per_device_train_batch_size"], 8, top["gradient_accumulation_steps"]);
  run.turn("padding", true);
  readOptimizerName(top["optim"], run);
  run.turn("clip_grad_norm", top["max_grad_norm"].real(1) > 0, top["max_grad_norm"]);
  readPrecision(top, run, defaults);
  readCheckpointing(top, run, defaults);
  readLiger(top, run);
  readEvaluation(top, run);
  readLayout(top, run);
  readTorchCompile(top, run);
  run.doubtEach(top, {"label_smoothing_factor", "neftune_noise_alpha", "optim_args",
                      "optim_target_modules", "tp_size", "fp8"});
  if (Key options = top["accelerator_config"]; options.isMapping())
    run.doubtEach(options, {"split_batches", "dispatch_batches"});
  if (top["auto_find_batch_size"].flag())
    run.note("`auto_find_batch_size` lowers the batch until it fits; this is its first try.");
}

/// The model's keys are those of transformers' example scripts.
static void readTrainer(const Key &top, Reading &run) {
  readTrainingArguments(top, run);
  Key dtype = top.anyOf({"dtype", "torch_dtype"});
  run.set("dtype", readDTypeName(dtype, "").str(), dtype);
  readAttentionName(top["attn_implementation"], run);
  Key length = top.anyOf({"block_size", "max_source_length"});
  run.setLength(length ? length : Key(), 0);
}

const Framework &frameworkTrainer() {
  static const Framework Trainer{
      "transformers",
      {"per_device_train_batch_size", "gradient_accumulation_steps", "gradient_checkpointing",
       "num_train_epochs", "learning_rate", "max_steps", "max_grad_norm", "optim", "output_dir",
       "model_name_or_path", "use_liger_kernel", "deepspeed", "fsdp", "bf16", "fp16"},
      [](const Key &top) { return modelAt(top["model_name_or_path"], top["model_revision"]); },
      readTrainer};
  return Trainer;
}

} // namespace willfit::recipe
