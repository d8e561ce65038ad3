// axolotl's `rl`, which it hands to one of TRL's trainers.
#include "Recipe/Call.h"
#include "Recipe/Frameworks/Axolotl/Axolotl.h"

namespace willfit::recipe::axolotl {

static std::string grpoCall(const Key &top, Reading &run) {
  Key trl = top["trl"];
  Call grpo("GRPO");
  grpo.integer("generations", trl["num_generations"].integer(8, 2))
      .integer("completion", trl["max_completion_length"].integer(256))
      .real("beta", trl["beta"].real(top["rl_beta"].real(0)));
  if (Key iterations = trl["num_iterations"])
    grpo.integer("iterations", iterations.integer(1));
  if (trl["use_vllm"].flag()) {
    StringRef mode = trl["vllm_mode"].choice({"server", "colocate"}, "server");
    grpo.text("vllm", mode);
    if (mode == "colocate")
      grpo.real("vllm_memory", top["vllm"]["gpu_memory_utilization"].real(0.9));
  }
  // A function's name has dots, and a model's a slash.
  if (Key rewards = trl["reward_funcs"];
      llvm::any_of(rewards.words(), [](StringRef name) { return name.contains('/'); }))
    run.doubt(rewards);
  run.doubtEach(trl, {"generation_batch_size", "generation_kwargs", "use_liger_loss",
                      "vllm_enable_sleep_mode", "rollout_func", "use_data_producer",
                      "async_prefetch", "replay_buffer_size"});
  return grpo.str();
}

void readObjective(const Key &top, Reading &run) {
  Key key = top["rl"];
  if (!key.isOn())
    return;
  StringRef kind = key.choice({"dpo", "ipo", "kto", "orpo", "simpo", "grpo", "gdpo", "ebft"}, "");
  if (kind == "simpo" || kind == "ebft")
    run.doubt(key, "objective");
  if (kind == "dpo" || kind == "ipo")
    run.set("objective", top["precompute_ref_log_probs"].flag() ? "DPO(precompute=True)" : "dpo",
            key);
  else if (kind == "grpo" || kind == "gdpo")
    run.set("objective", grpoCall(top, run), key);
  else if (kind != "ebft")
    run.set("objective", kind == "kto" ? "kto" : "orpo", key);
  if (Key losses = top["dpo_loss_type"]; llvm::is_contained(losses.words(), "sft"))
    run.doubt(losses);
  run.doubtEach(top, {"dpo_use_liger_kernel", "dpo_use_weighting", "dpo_generate_during_eval",
                      "dpo_use_logits_to_keep", "rpo_alpha", "rl_adapter_ref_model"});
}

} // namespace willfit::recipe::axolotl
