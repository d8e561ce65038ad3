// The files that `trl sft --config` and its like read, with the defaults of TRL 1.9. The file does
// not say which trainer it is for.
#include "Recipe/Call.h"
#include "Recipe/Frameworks/Trainer.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Path.h>

namespace willfit::recipe {

/// The objective, and what tells of it.
static std::pair<StringRef, std::string> guessObjective(const Key &top) {
  static const std::vector<std::pair<StringRef, std::vector<StringRef>>> OwnKeys{
      {"grpo", {"num_generations", "use_vllm", "reward_funcs", "reward_weights", "temperature"}},
      {"kto", {"desirable_weight", "undesirable_weight"}},
      {"sft", {"packing", "dataset_text_field", "completion_only_loss", "assistant_only_loss"}}};
  for (const auto &[objective, names] : OwnKeys)
    if (Key key = top.anyOf(names))
      return {objective, key.describe()};
  Key preference = top.anyOf({"beta", "max_prompt_length", "precompute_ref_log_probs"});
  Key loss = top["loss_type"];
  if (loss.is("kto") || loss.is("apo_zero_unpaired"))
    return {"kto", loss.describe()};
  if (loss.is("nll") || loss.is("chunked_nll") || loss.is("dft"))
    return {"sft", loss.describe()};
  std::string folder = top["output_dir"].text();
  for (StringRef name : {llvm::sys::path::filename(top.file->source.name), StringRef(folder)})
    for (StringRef objective : {"grpo", "kto", "orpo", "dpo"})
      if (name.contains_insensitive(objective))
        return {objective, name == folder ? "`output_dir`" : "name"};
  if (preference || loss)
    return {"dpo", (preference ? preference : loss).describe()};
  return {"sft", "lack of any other trainer's keys"};
}

static void readTrlAdapter(const Key &top, Reading &run) {
  Key targets = top["lora_target_modules"];
  if (!top["use_peft"].flag()) {
    std::vector<KeyChange> lora{{"use_peft", true}};
    if (!targets)
      lora.push_back({targets.path, "all-linear"});
    if (run.valueOf("dtype") == "f32")
      lora.push_back({top.anyOf({"dtype", "torch_dtype"}).path, "bfloat16"});
    return run.offer(Saving::Lora, lora);
  }
  if (Key task = top["lora_task_type"]; task && !task.is("CAUSAL_LM"))
    run.doubt(task);
  Call lora("LoRA");
  lora.integer("r", top["lora_r"].integer(16));
  std::vector<std::string> names = targets.words();
  // TRL takes a list of one for the string in it.
  if (names.size() == 1 && StringRef(names.front()).find_first_of("-*^$(\\") != StringRef::npos)
    lora.text("targets", targets.isList() ? names.front() : targets.text());
  else
    lora.texts("targets", names);
  lora.real("dropout", top["lora_dropout"].real(0.05))
      .texts("target_parameters", top["lora_target_parameters"].words())
      .texts("modules_to_save", top["lora_modules_to_save"].words())
      .flag("use_dora", top["use_dora"].flag());
  run.set("lora", lora.str(), targets ? targets : top["use_peft"]);
}

/// TRL does not call peft's `prepare_model_for_kbit_training`, so nothing is upcast.
static void readTrlQuantization(const Key &top, Reading &run) {
  Key fourBits = top["load_in_4bit"];
  Key eightBits = top["load_in_8bit"];
  if (fourBits.flag() && eightBits.flag())
    eightBits.refuse("at most one of `load_in_4bit` and `load_in_8bit` can be true");
  if (eightBits.flag()) {
    run.set("quantize", "Int8(upcast=False)", eightBits);
  } else if (fourBits.flag()) {
    Call format(top["bnb_4bit_quant_type"].choice({"nf4", "fp4"}, "nf4").upper());
    format.flag("double_quant", top["use_bnb_nested_quant"].flag()).code("upcast", "False");
    run.set("quantize", format.str(), fourBits);
  } else {
    std::vector<KeyChange> qlora =
        run.offers.contains(Saving::Lora) ? run.offers[Saving::Lora] : std::vector<KeyChange>();
    if (qlora.empty() && run.valueOf("dtype") == "f32")
      qlora.push_back({top.anyOf({"dtype", "torch_dtype"}).path, "bfloat16"});
    qlora.push_back({fourBits.path, true});
    run.offer(Saving::Qlora, qlora);
  }
}

/// A script passes `model_init_kwargs` itself, and the command line builds them from other keys.
static void readTrlModel(const Key &top, Reading &run) {
  Key options = top["model_init_kwargs"].isMapping() ? top["model_init_kwargs"] : top;
  Key dtype = options.anyOf({"dtype", "torch_dtype"});
  // The releases that said `torch_dtype` loaded f32 if it was null.
  run.set("dtype", readDTypeName(dtype, dtype.isWritten() ? "" : "f32").str(), dtype);
  Key attention = options["attn_implementation"];
  readAttentionName(attention, run);
  if (run.valueOf("attention") != "flash")
    run.offer(Saving::FlashAttention, {{attention.path, "flash_attention_2"}});
  readTrlAdapter(top, run);
  readTrlQuantization(top, run);
  run.doubtEach(options, {"quantization_config", "device_map", "output_router_logits"});
}

static void readSft(const Key &top, Reading &run) {
  run.set("objective", "sft");
  Key packing = top["packing"];
  bool isFlattened =
      top["padding_free"].flag() || (packing.flag() && !top["packing_strategy"].is("wrapped"));
  if (isFlattened || packing.flag())
    run.set("padding", "");
  run.turn("packing", isFlattened, packing.flag() ? packing : top["padding_free"]);
  if (isFlattened && run.valueOf("attention") != "flash" && !run.isGiven("attention"))
    run.doubts.emplace_back("TRL makes one row of a packed batch, whose mask is not counted "
                            "without flash attention");
  Key loss = top["loss_type"];
  bool usesLiger = top["use_liger_kernel"].flag();
  StringRef kind = loss.choice({"nll", "chunked_nll", "dft"}, usesLiger ? "nll" : "chunked_nll");
  if (kind == "dft")
    run.doubt(loss);
  if (kind != "chunked_nll")
    return;
  if (usesLiger)
    loss.refuse("`loss_type: chunked_nll` does not go with `use_liger_kernel`");
  run.addKernel("ChunkedLoss(tokens=256)", loss);
  if (!loss && top.hasAny({"max_seq_length", "torch_dtype"}))
    run.note("The recipe has keys of an older TRL, which took more: it did not chunk its loss. "
             "`loss_type: nll` counts that.");
}

static void readPreference(const Key &top, StringRef objective, Reading &run) {
  Key loss = top["loss_type"];
  Call call(objective.upper());
  if (objective != "orpo")
    call.flag("precompute", top["precompute_ref_log_probs"].flag());
  if (objective == "kto")
    call.flag("kl", !loss.is("apo_zero_unpaired"), true);
  run.set("objective", call.str() == objective.upper() + "()" ? objective.str() : call.str());
  if (objective == "dpo" && llvm::is_contained(loss.words(), "sft"))
    run.doubt(loss);
  if (Key batch = top["precompute_ref_batch_size"];
      batch.integer(1) > top["per_device_train_batch_size"].integer(8))
    run.doubt(batch);
  if (Key dropout = top["disable_dropout"]; !dropout.flag(true))
    run.doubt(dropout);
  run.doubtEach(top, {"use_weighting", "rpo_alpha", "generate_during_eval", "force_use_ref_model"});
}

static void readGrpo(const Key &top, Reading &run) {
  Key completion = top["max_completion_length"];
  if (completion.isWritten() && !completion)
    run.doubts.emplace_back("nothing limits a completion's length; give `max_completion_length`");
  Call grpo("GRPO");
  grpo.integer("generations", top["num_generations"].integer(8, 2))
      .integer("completion", completion.integer(256))
      .real("beta", top["beta"].real(0));
  if (Key steps = top["steps_per_generation"])
    grpo.integer("steps_per_generation", steps.integer(1));
  if (Key iterations = top["num_iterations"])
    grpo.integer("iterations", iterations.integer(1));
  if (top["use_vllm"].flag())
    grpo.text("vllm", top["vllm_mode"].choice({"colocate", "server"}, "colocate"))
        .real("vllm_memory", top["vllm_gpu_memory_utilization"].real(0.3), 0.3);
  run.set("objective", grpo.str());
  run.doubtEach(top, {"generation_batch_size", "cast_lm_head_to_fp32", "cache_implementation",
                      "generation_kwargs", "reward_model_name_or_path", "entropy_coef",
                      "use_adaptive_entropy", "use_transformers_paged",
                      "use_transformers_continuous_batching"});
}

static void readTrlLength(const Key &top, StringRef objective, Reading &run) {
  constexpr int64_t UsualLength = 1024;
  if (objective == "grpo") {
    Key prompt = top["max_prompt_length"];
    return run.setLength(prompt ? prompt : Key(), 0);
  }
  Key length = top.anyOf({"max_length", "max_seq_length"});
  run.setLength(length, length.isWritten() ? 0 : UsualLength);
  int64_t unit = top["pad_to_multiple_of"].integer(1);
  if (int64_t tokens = length.integer(UsualLength); tokens % unit != 0 && run.lengthDoubt.empty())
    run.set("seq", llvm::alignTo(tokens, unit), length);
}

/// TRL has more trainers than there are objectives, and their files look like these.
static void doubtOtherTrainers(const Key &top, Reading &run) {
  run.doubtEach(top, {"center_rewards_coefficient", "teacher_model_name_or_path", "lmbda", "seq_kd",
                      "cpo_alpha", "simpo_gamma", "reward_model_path", "num_ppo_epochs",
                      "normalize_advantages", "reward_clip_range"});
  if (run.isGiven("objective"))
    return;
  SmallVector<StringRef> words;
  llvm::SplitString(llvm::sys::path::stem(top.file->source.name), words, "_-. ");
  for (StringRef word : words)
    if (llvm::is_contained({"reward", "rm", "prm", "rloo", "ppo", "gkd", "cpo", "simpo", "online"},
                           word.lower()))
      run.doubts.push_back(fmt::format(
          "`{}` in the recipe's name tells of a trainer that is not modelled; give `objective`",
          word));
}

static void readTrl(const Key &top, Reading &run) {
  readTrainingArguments(top, run, {.bf16 = true, .checkpoints = true});
  run.set("trainer", "trl");
  readTrlModel(top, run);
  std::string objective = run.givenObjective();
  if (objective.empty()) {
    auto [guess, evidence] = guessObjective(top);
    objective = guess;
    run.note(fmt::format("The recipe is taken for TRL's {} trainer, by its {}; `objective` names "
                         "another.",
                         guess.upper(), evidence));
  }
  doubtOtherTrainers(top, run);
  readTrlLength(top, objective, run);
  if (objective == "sft")
    readSft(top, run);
  else if (objective == "grpo")
    readGrpo(top, run);
  else
    readPreference(top, objective, run);
  if (Key offloading = top["activation_offloading"]; offloading.flag())
    run.set("offload", "Offload(min_bytes=1024, lag=5)", offloading);
  else if (objective != "grpo" && objective != "orpo")
    run.offer(Saving::Offloading, {{offloading.path, true}});
  run.reentersUnderZero3 = !run.valueOf("lora").empty();
}

const Framework &frameworkTrl() {
  static const Framework Trl{"TRL",
                             {"use_peft",
                              "lora_r",
                              "load_in_4bit",
                              "load_in_8bit",
                              "max_length",
                              "max_seq_length",
                              "max_prompt_length",
                              "max_completion_length",
                              "packing",
                              "padding_free",
                              "loss_type",
                              "beta",
                              "num_generations",
                              "use_vllm",
                              "dataset_text_field",
                              "dataset_mixture",
                              "dataset_mixer",
                              "dataset_num_proc",
                              "datasets",
                              "model_init_kwargs",
                              "activation_offloading",
                              "precompute_ref_log_probs",
                              "desirable_weight",
                              "assistant_only_loss",
                              "completion_only_loss"},
                             frameworkTrainer().findModel,
                             readTrl};
  return Trl;
}

} // namespace willfit::recipe
