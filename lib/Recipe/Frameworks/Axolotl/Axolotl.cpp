// axolotl's config: its batches, checkpoints, optimizer and layout. The defaults are those of its
// schema and of `normalize_config`.
#include "Recipe/Frameworks/Axolotl/Axolotl.h"

#include "Recipe/Call.h"
#include "Recipe/Frameworks/Compiling.h"
#include "Recipe/Launch/Launch.h"

namespace willfit::recipe::axolotl {

constexpr int64_t UsualSequenceLength = 512;

static void readBatch(const Key &top, Reading &run) {
  Key micro = top["micro_batch_size"];
  Key steps = top["gradient_accumulation_steps"];
  run.setBatch(micro, 1, steps);
  Key whole = top["batch_size"];
  if (!whole)
    return;
  if (steps)
    whole.refuse("axolotl takes only one of `batch_size` and `gradient_accumulation_steps`");
  run.set("accumulate", whole.integer(1, micro.integer(1)) / micro.integer(1), whole);
  // The steps follow from the micro-batch, so a remedy has only that to change.
  run.accumulateKey = {};
}

/// With flash attention a packed batch is one long row, which takes what its rows would.
static void readRows(const Key &top, Reading &run) {
  Key length = top["sequence_len"];
  run.setLength(length, UsualSequenceLength);
  Key packing = top["sample_packing"];
  bool isPreference = top["rl"].isOn();
  if (packing.flag() && isPreference)
    packing.refuse("axolotl's `sample_packing` does not work with `rl`");
  int64_t unit = !isPreference && !top["pad_to_sequence_len"].flag(true)
                     ? 1
                     : top["pad_to_multiple_of"].integer(isPreference ? 1 : 64);
  run.set("seq", llvm::divideCeilSigned(length.integer(UsualSequenceLength), unit) * unit, length);

  bool isFlash = run.valueOf("attention") == "flash";
  Key flattening = top["batch_flattening"];
  bool isFlattened =
      flattening.is("auto") ? isFlash && top["micro_batch_size"].integer(1) > 1 : flattening.flag();
  if (isFlattened && !flattening.is("auto") && (packing.flag() || !isFlash))
    flattening.refuse("`batch_flattening` needs flash attention, and no `sample_packing`");
  bool packs = packing.flag() || (isFlattened && !isPreference);
  run.turn("packing", packs, packing.flag() ? packing : flattening);
  run.turn("padding", !packs);
  if (Key rows = top["multipack_real_batches"]; packs && !isFlash && !rows.flag(true))
    run.doubt(rows);
}

static void readEvaluation(const Key &top, Reading &run) {
  if (!(top["val_set_size"].isOn() || top["test_datasets"].isOn()) ||
      llvm::none_of(std::to_array<StringRef>(
                        {"evals_per_epoch", "eval_steps", "eval_strategy", "evaluation_strategy"}),
                    [&](StringRef name) { return top[name].isOn(); }))
    return;
  Key batch = top["eval_batch_size"];
  int64_t rows =
      batch.integer(run.isGiven("batch") ? run.given.batch : top["micro_batch_size"].integer(1));
  run.set("eval_batch", rows, batch);
  if (rows > 1)
    run.offer(Saving::SmallerEvaluation, {{batch.path, 1}});
  if (Key length = top["eval_sequence_len"];
      length && length.integer(1) != top["sequence_len"].integer(UsualSequenceLength))
    run.doubt(length);
  run.doubtEach(top, {"do_causal_lm_eval", "do_bench_eval", "eval_table_size"});
}

static void readCheckpoints(const Key &top, Reading &run) {
  Key key = top["gradient_checkpointing"];
  bool hasOldOffloading = key.is("offload") || key.is("offload_disk");
  Key offloading = hasOldOffloading ? key : top["activation_offloading"];
  bool offloads = hasOldOffloading || offloading.is("legacy") || offloading.is("disk") ||
                  offloading.is("hidden_states") || offloading.flag();
  if (!hasOldOffloading && !key.flag()) {
    if (offloads)
      offloading.refuse("`activation_offloading` needs `gradient_checkpointing`");
    run.offer(Saving::Checkpointing, {{key.path, true}});
    return run.offer(Saving::Offloading, {{key.path, true}, {offloading.path, true}});
  }
  run.set("checkpoint", "blocks", key);
  Key options = top["gradient_checkpointing_kwargs"];
  Key reentrant = options["use_reentrant"];
  bool isPartlyFrozen = top["unfrozen_parameters"].isOn();
  if (isPartlyFrozen && reentrant.flag())
    reentrant.refuse("with `unfrozen_parameters`, axolotl needs `use_reentrant: false`");
  bool sendsHiddenStates = offloading.is("hidden_states");
  // To offload a model that has no adapter, axolotl wraps the blocks itself.
  bool isWrapped = offloads && !sendsHiddenStates && !top["adapter"].isOn();
  run.turn("reentrant",
           !isWrapped && reentrant.flag(!isPartlyFrozen && !top["rl"].isOn() && !sendsHiddenStates),
           reentrant);
  if (offloads)
    run.set("offload", OffloadedCheckpoints.str(), offloading);
  else
    run.offer(Saving::Offloading, {{offloading.path, true}});
}

static void readLayout(const Key &top, Reading &run) {
  Layout &layout = run.layout;
  if (top["use_ray"].flag())
    layout.processes = top["ray_num_workers"].integer(1);
  layout.deepspeed = top["deepspeed"];
  layout.ddpBucketMiB = top["ddp_bucket_cap_mb"];
  layout.tensor = top["tensor_parallel_size"];
  layout.context = top.anyOf({"context_parallel_size", "sequence_parallel_degree"});
  layout.replicas = top["dp_replicate_size"];
  Key ring = top["ring_attn_func"];
  if (ring ? ring.is("varlen_llama3") : top["sample_packing"].flag())
    layout.contextStyle = "allgather";
  if (Key experts = top["expert_parallel_size"]; experts.integer(1) > 1)
    run.doubt(experts, "parallel");
  Key shards = top["dp_shard_size"];
  if (!usesFsdp(top)) {
    if (shards.integer(1) > 1)
      shards.refuse("`dp_shard_size` needs an `fsdp_config`");
    return;
  }
  layout.shards = shards;
  Key version = top["fsdp_version"];
  if (version.integer(1) > 2)
    version.reject("1 or 2");
  readFsdp(top["fsdp_config"], top["fsdp"].isOn() ? top["fsdp"] : Key(),
           {.version = version.integer(1)}, run);
  // axolotl's own preparation for FSDP2 leaves out accelerate's cast to f32.
  layout.fsdp->upcasts = layout.fsdp->version == 1;
}

static void readOptimizer(const Key &top, Reading &run) {
  Key name = top["optimizer"];
  readOptimizerName(name, run,
                    {{"ao_adamw_4bit", "TorchaoAdamW4bit()"},
                     {"ao_adamw_8bit", "TorchaoAdamW8bit()"},
                     {"ao_adamw_fp8", "TorchaoAdamWFp8()"}});
  run.turn("clip_grad_norm", top["max_grad_norm"].real(1) > 0, top["max_grad_norm"]);
  const std::optional<FsdpOptions> &fsdp = run.layout.fsdp;
  bool isFsdp2 = fsdp && fsdp->version == 2;
  bool splitsWeights = isFsdp2 || run.layout.tensor.integer(1) > 1;
  if (splitsWeights && (name.is("adamw_8bit") || name.is("adamw_bnb_8bit")))
    name.refuse(fmt::format("axolotl does not take {} with {}; use `adamw_torch_8bit`",
                            name.describe(), isFsdp2 ? "FSDP2" : "`tensor_parallel_size`"));
  if (fsdp && !isFsdp2 && fsdp->offloads) {
    if (StringRef(name.text()).contains("8bit"))
      name.refuse(
          fmt::format("axolotl does not take {} with FSDP1's `offload_params`", name.describe()));
    run.offers.erase(Saving::EightBitOptimizer);
  }
  if (splitsWeights && run.offers.contains(Saving::EightBitOptimizer))
    run.offer(Saving::EightBitOptimizer, {{name.path, "adamw_torch_8bit"}});
}

static void doubtTheRest(const Key &top, Reading &run) {
  run.doubtEach(top, {"trainer_cls",
                      "reward_model",
                      "process_reward_model",
                      "num_labels",
                      "deepcompile",
                      "fp8",
                      "qat",
                      "selective_checkpointing",
                      "layer_offloading",
                      "generate_samples",
                      "neftune_noise_alpha",
                      "noisy_embedding_alpha",
                      "optim_args",
                      "optim_target_modules",
                      "lisa_n_layers",
                      "relora",
                      "relora_steps",
                      "max_memory",
                      "gpu_memory_limit",
                      "max_packed_sequence_len",
                      "model_config",
                      "overrides_of_model_config",
                      "model_kwargs",
                      "overrides_of_model_kwargs"});
  run.doubtEach(top["accelerator_config"], {"split_batches"});
  if (Key map = top["device_map"]; map && !map.is("auto"))
    run.doubt(map);
  if (Key type = top.anyOf({"model_type", "type_of_model"});
      StringRef(type.text()).ends_with("Classification"))
    run.doubt(type);
  // A processor brings images or sound, of which the recipe says nothing.
  if (Key processor = top["processor_type"])
    run.doubt(processor, "images");
}

static void read(const Key &top, Reading &run) {
  run.set("trainer", "axolotl");
  readBatch(top, run);
  readAttention(top, run);
  readRows(top, run);
  readEvaluation(top, run);
  readCheckpoints(top, run);
  readLayout(top, run);
  readOptimizer(top, run);
  readWeights(top, run);
  readKernels(top, run);
  readObjective(top, run);
  readTorchCompile(top, run, /*needsSwitch=*/true);
  doubtTheRest(top, run);
}

} // namespace willfit::recipe::axolotl

namespace willfit::recipe {

const Framework &frameworkAxolotl() {
  static const Framework Axolotl{"axolotl",
                                 {"base_model", "sequence_len", "sample_packing", "adapter"},
                                 [](const Key &top) {
                                   return modelAt(
                                       top.anyOf({"base_model", "base_model_config"}),
                                       top.anyOf({"revision_of_model", "model_revision"}));
                                 },
                                 axolotl::read};
  return Axolotl;
}

} // namespace willfit::recipe
