// LLaMA-Factory's config, which is `TrainingArguments` and its own dataclasses in one mapping.
#include "Recipe/Call.h"
#include "Recipe/Frameworks/Trainer.h"

namespace willfit::recipe::llamafactory {

static void refuseAllButTraining(const Key &top) {
  if (Key dataset = top["train_dataset"]; dataset && top["model"])
    dataset.refuse("this is a config of LLaMA-Factory's `v1` launcher, which is not read");
  Key other = top.anyOf({"export_dir", "infer_backend", "do_predict", "do_eval", "task"});
  if (Key trains = top["do_train"]; !trains.flag(!other.isOn()))
    (trains ? trains : other).refuse("without `do_train: true`, this recipe trains nothing");
}

static StringRef readStage(const Key &top, Reading &run) {
  Key key = top["stage"];
  StringRef stage = key.choice({"pt", "sft", "rm", "ppo", "dpo", "kto"}, "sft");
  StringRef loss =
      top["pref_loss"].choice({"sigmoid", "hinge", "ipo", "kto_pair", "orpo", "simpo"}, "");
  if (stage == "kto")
    run.set("objective", "kto", key);
  else if (stage == "dpo" || stage == "rm")
    run.set("objective",
            loss == "orpo"                     ? "orpo"
            : loss == "simpo" || stage == "rm" ? "DPO(reference=False)"
                                               : "dpo",
            key);
  if (stage == "rm" || stage == "ppo")
    run.doubt(key);
  run.doubtEach(top, {"ref_model", "use_dft_loss", "use_asft_loss", "use_eaft_loss"});
  return stage;
}

static void readAttention(const Key &top, Reading &run) {
  Key key = top["flash_attn"];
  // It was once a switch.
  StringRef kind =
      key.choice({"auto", "disabled", "sdpa", "fa2", "fa3", "true", "false", "off"}, "");
  if (kind == "fa2" || kind == "fa3" || kind == "true")
    return run.set("attention", "flash", key);
  run.set("attention",
          kind == "disabled" || kind == "off" ? "eager"
          : kind == "sdpa"                    ? "sdpa"
                                              : "",
          key);
  run.offer(Saving::FlashAttention, {{key.path, "fa2"}});
}

static void readRows(const Key &top, StringRef stage, Reading &run) {
  constexpr int64_t UsualCutoff = 2048;
  Key length = top["cutoff_len"];
  run.setLength(length, UsualCutoff);
  Key neat = top["neat_packing"];
  if (neat.flag() && stage != "sft")
    neat.refuse("`neat_packing` is only for `stage: sft`");
  // Pretraining cuts a stream of text into full rows.
  if (stage == "pt")
    return run.turn("padding", !top["packing"].flag(true), top["packing"]);
  run.set("seq", llvm::divideCeilSigned(length.integer(UsualCutoff), 8) * 8, length);
  // Plain `packing` hides no sample from the next, and pads each row under a mask.
  if (!neat.flag())
    return;
  if (run.valueOf("attention") == "flash" && run.valueOf("batch") != "1" && !run.isGiven("batch"))
    neat.refuse("with flash attention, `neat_packing` needs `per_device_train_batch_size: 1`");
  run.turn("padding", false);
  run.turn("packing", true, neat);
}

/// LLaMA-Factory checkpoints by itself, and only the blocks that train: those in `trained`.
static void readCheckpoints(const Key &top, StringRef trained, Reading &run) {
  Key disabled = top["disable_gradient_checkpointing"];
  run.turn("use_cache", false);
  if (!run.valueOf("checkpoint").empty() && disabled.flag())
    return;
  if (disabled.flag())
    return run.offer(Saving::Checkpointing, {{disabled.path, false}});
  run.offers.erase(Saving::Checkpointing);
  // `Trainer` sets them up again if it is asked to.
  if (run.valueOf("checkpoint").empty())
    run.turn("reentrant", top["use_reentrant_gc"].flag(true), top["use_reentrant_gc"]);
  run.set("checkpoint", trained.str(), disabled);
  if (Key offloading = top["use_unsloth_gc"]; offloading.flag()) {
    run.set("offload", OffloadedCheckpoints.str(), offloading);
    run.turn("reentrant", true, offloading);
  } else {
    run.offer(Saving::Offloading, {{offloading.path, true}});
  }
}

static void readLiger(const Key &top, StringRef stage, Reading &run) {
  Key key = top["enable_liger_kernel"];
  bool needsLogits = stage != "pt" && stage != "sft";
  run.offers.erase(Saving::FusedLoss);
  if (!run.valueOf("kernels").empty())
    return;
  if (key.flag())
    run.addKernel(Call("Liger")
                      .flag("before_load", true)
                      .flag("fused_linear_cross_entropy", !needsLogits, true)
                      .str(),
                  key);
  else if (!needsLogits)
    run.offer(Saving::FusedLoss, {{key.path, true}});
}

/// Nothing is upcast, as peft's `prepare_model_for_kbit_training` is not called.
static void readQuantization(const Key &top, bool hasAdapter, Reading &run) {
  Key bits = top["quantization_bit"];
  if (!bits.isOn()) {
    std::vector<KeyChange> qlora{{bits.path, 4}};
    if (!hasAdapter)
      qlora.insert(qlora.begin(), {"finetuning_type", "lora"});
    return run.offer(Saving::Qlora, qlora);
  }
  if (!hasAdapter)
    bits.refuse(
        "LLaMA-Factory trains a quantized model only with `finetuning_type: lora` or `oft`");
  if (Key method = top["quantization_method"];
      method && !method.is("bnb") && !method.is("bitsandbytes"))
    run.doubt(method, "quantize");
  else if (bits.integer(4) != 4 && bits.integer(4) != 8)
    bits.reject("4 or 8 for bitsandbytes");
  if (bits.integer(4) > 4)
    return run.set("quantize", "Int8(upcast=False)", bits);
  Call format(top["quantization_type"].choice({"nf4", "fp4"}, "nf4").upper());
  format.flag("double_quant", top["double_quantization"].flag(true))
      .code("compute_dtype", run.valueOf("autocast"))
      .code("upcast", "False");
  run.set("quantize", format.str(), bits);
}

/// New tokens resize the vocabulary, and then its embedding and head train unless others are named.
static std::vector<std::string> modulesTrainedWhole(const Key &top) {
  std::vector<std::string> names = top["additional_target"].words();
  if (names.empty() &&
      (top["resize_vocab"].flag() ||
       top.hasAny({"add_tokens", "add_special_tokens", "new_special_tokens_config"})))
    return {"embed_tokens", "lm_head"};
  return names;
}

static void readLora(const Key &top, StringRef stage, Reading &run) {
  Key targets = top["lora_target"];
  std::vector<std::string> names = targets.words();
  if (names.empty() || names == std::vector<std::string>{"all"})
    names = {"all-linear"};
  Call lora("LoRA");
  lora.integer("r", top["lora_rank"].integer(8))
      .texts("targets", names)
      // These two trainers turn dropout off.
      .real("dropout", stage == "dpo" || stage == "kto" ? 0 : top["lora_dropout"].real(0))
      .texts("modules_to_save", modulesTrainedWhole(top))
      .flag("use_dora", top["use_dora"].flag());
  run.set("lora", lora.str(), targets ? targets : top["finetuning_type"]);
  if (Key adapter = top["adapter_name_or_path"]; adapter && !top["create_new_adapter"].flag())
    run.doubt(adapter, "lora");
}

static std::string trainedBlocks(const Key &top) {
  Key key = top["freeze_trainable_layers"];
  constexpr int64_t MostBlocks = 1 << 20;
  int64_t count = std::min(key.integer(2, -MostBlocks), MostBlocks);
  if (count == 0)
    key.reject("a count of the last blocks, or if negative of the first");
  return count > 0 ? fmt::format("blocks[{}:]", -count) : fmt::format("blocks[:{}]", -count);
}

/// Selectors for what `finetuning_type: freeze` trains.
static std::vector<std::string> unfrozenParts(const Key &top) {
  std::vector<std::string> parts;
  for (const std::string &name : top["freeze_trainable_modules"].words())
    parts.push_back(trainedBlocks(top) + (name == "all" ? "" : "." + name));
  if (parts.empty())
    parts.push_back(trainedBlocks(top));
  for (const std::string &name : top["freeze_extra_modules"].words())
    parts.push_back("re:.*" + name);
  return parts;
}

/// The templates of models that are seldom trained on text alone.
static bool isForMedia(StringRef name) {
  return llvm::any_of(
      std::to_array<StringRef>({"_vl", "llava", "omni", "audio", "vision", "ocr", "paligemma",
                                "pixtral", "mllama", "minicpm_v", "minicpm_o", "glm4v", "glm4_5v"}),
      [&](StringRef part) { return name.contains(part); });
}

/// Doubts the images of a multimodal model, and gives selectors for its frozen parts.
static std::vector<std::string> readMedia(const Key &top, Reading &run) {
  Key name = top["template"];
  Key pixels = top.anyOf({"image_max_pixels", "video_max_pixels", "media_dir"});
  if (!pixels && !isForMedia(name.text()))
    return {};
  run.doubt(pixels ? pixels : name, "images");
  std::vector<std::string> frozen;
  if (top["freeze_vision_tower"].flag(true))
    frozen.emplace_back(
        "re:.*(vision_tower|vision_model|audio_tower|visual\\.(blocks|p|deepstack))");
  if (top["freeze_multi_modal_projector"].flag(true))
    frozen.emplace_back("re:.*(multi_modal_projector|visual\\.merger|embed_vision|embed_audio)");
  if (top["freeze_language_model"].flag())
    frozen.emplace_back("re:.*(language_model|lm_head)");
  return frozen;
}

/// The model is loaded in its checkpoint's dtype, and then whatever trains is cast to f32.
static void readWeights(const Key &top, StringRef stage, StringRef type, Reading &run) {
  bool hasAdapter = type == "lora" || type == "oft";
  if (hasAdapter)
    readLora(top, stage, run);
  else
    run.offer(Saving::Lora, {{"finetuning_type", "lora"}});
  if (type == "oft")
    run.doubt(top["finetuning_type"], "lora");
  readQuantization(top, hasAdapter, run);

  std::vector<std::string> trained =
      type == "freeze" ? unfrozenParts(top) : std::vector<std::string>();
  std::vector<std::string> frozen(type == "freeze", "re:.*");
  for (const std::string &part : trained)
    frozen.push_back("!" + part);
  llvm::append_range(frozen, readMedia(top, run));
  run.set("freeze", selectorList(frozen), top["finetuning_type"]);

  Key pure = top["pure_bf16"];
  if (pure.flag() || top["use_badam"].flag()) {
    trained.clear();
  } else if (type == "full") {
    run.set("dtype", "f32", top["finetuning_type"]);
    if (!top["deepspeed"] && !top["fp16"].flag())
      run.offer(Saving::HalfPrecision, {{pure.path, true}});
  } else if (hasAdapter) {
    for (const std::string &name : modulesTrainedWhole(top))
      trained.push_back(fmt::format("re:.*{}\\.(weight|bias)", name));
  }
  if (top["upcast_layernorm"].flag())
    trained.emplace_back("re:.*(norm|ln)");
  run.set("upcast", selectorList(trained), top["finetuning_type"]);
}

static void read(const Key &top, Reading &run) {
  refuseAllButTraining(top);
  readTrainingArguments(top, run, {.isReentrant = true});
  run.reentersUnderFsdp2 = false;
  run.set("trainer", "llamafactory");
  StringRef stage = readStage(top, run);
  StringRef type = top["finetuning_type"].choice({"lora", "oft", "freeze", "full"}, "lora");
  readAttention(top, run);
  readRows(top, stage, run);
  readCheckpoints(top, type == "freeze" ? trainedBlocks(top) : "blocks", run);
  readLiger(top, stage, run);
  run.layout.processes = top["ray_num_workers"].integer(0);
  readWeights(top, stage, type, run);
  run.doubtEach(top, {"use_unsloth",
                      "shift_attn",
                      "mixture_of_depths",
                      "moe_aux_loss_coef",
                      "upcast_lmhead_output",
                      "use_v1_kernels",
                      "use_kt",
                      "use_galore",
                      "use_apollo",
                      "use_badam",
                      "use_adam_mini",
                      "use_muon",
                      "use_llama_pro",
                      "compute_accuracy",
                      "use_mca",
                      "use_megatron_bridge",
                      "use_hyper_parallel",
                      "use_distributed_optimizer",
                      "recompute_granularity",
                      "tensor_model_parallel_size",
                      "pipeline_model_parallel_size",
                      "expert_model_parallel_size",
                      "context_parallel_size",
                      "sequence_parallel_size"});
}

} // namespace willfit::recipe::llamafactory

namespace willfit::recipe {

const Framework &frameworkLlamaFactory() {
  static const Framework LlamaFactory{"LLaMA-Factory",
                                      {"finetuning_type", "cutoff_len", "stage", "template",
                                       "lora_target", "lora_rank", "quantization_bit"},
                                      frameworkTrainer().findModel,
                                      llamafactory::read};
  return LlamaFactory;
}

} // namespace willfit::recipe
