// torchtune's config. Its models are its own code, which transformers' of the same shape stand for.
// The config does not name its recipe, so more than one GPU means the distributed one.
#include "Ops/Networks/Optimizers.h"
#include "Recipe/Call.h"
#include "Recipe/Frameworks/Torchtune/Builders.h"
#include "Recipe/Frameworks/Trainer.h"

#include <llvm/Support/Path.h>

namespace willfit::recipe::torchtune {

static Key modelSection(const Key &top) { return top.anyOf({"model", "policy_model"}); }

static ModelName findModel(const Key &top) {
  Key model = modelSection(top);
  Key folder = top["checkpointer"]["checkpoint_dir"];
  std::vector<std::string> names = hubNamesOf(componentOf(model));
  ModelName found{names.empty() ? folder : model["_component_"], names};
  if (!folder)
    return found;
  std::string path = folder.text();
  // `tune download` names the folder after the model.
  StringRef downloaded = llvm::sys::path::filename(StringRef(path).rtrim('/'));
  std::ranges::stable_partition(
      found.candidates, [&](StringRef name) { return name.split('/').second == downloaded; });
  found.candidates.insert(found.candidates.begin(), path);
  return found;
}

static void readLora(const Key &model, StringRef builder, Reading &run) {
  int64_t rank = model["lora_rank"].integer(8);
  // transformers fuses Phi's projections, and one wider adapter stands for theirs.
  bool isFused = builder.contains("phi");
  std::vector<std::string> targets;
  int64_t fusedRank = 0;
  Key attention = model["lora_attn_modules"];
  for (const Key &item : attention.items())
    if (StringRef name = item.choice({"q_proj", "k_proj", "v_proj", "output_proj"}, "");
        name == "output_proj")
      targets.emplace_back("o_proj");
    else if (isFused)
      fusedRank += rank;
    else
      targets.push_back(name.str());
  std::vector<std::string> ranks;
  auto addFused = [&](StringRef name, int64_t wider) {
    targets.push_back(name.str());
    ranks.push_back(fmt::format("{}: {}", stringLiteral(name), wider));
  };
  if (fusedRank > 0)
    addFused("qkv_proj", fusedRank);
  if (model["apply_lora_to_mlp"].flag()) {
    if (isFused)
      addFused("gate_up_proj", 2 * rank);
    else
      targets.insert(targets.end(), {"gate_proj", "up_proj"});
    targets.emplace_back("down_proj");
  }
  if (model["apply_lora_to_output"].flag())
    targets.emplace_back("lm_head");
  if (targets.empty())
    (attention ? attention : model).refuse("the model adapts no layer; give `lora_attn_modules`");
  Call lora("LoRA");
  lora.integer("r", rank)
      .texts("targets", targets)
      .real("dropout", model["lora_dropout"].real(0))
      .code("dtype", run.valueOf("dtype"))
      .code("rank_pattern", ranks.empty() ? "" : "{" + joinMapped(ranks, std::identity()) + "}")
      .flag("use_dora", model["use_dora"].flag());
  run.set("lora", lora.str(), attention);

  Key quantizes = model["quantize_base"];
  if (quantizes.flag(builder.starts_with("qlora_")))
    run.set("quantize", "NF4(double_quant=True, upcast=False, torchao=True)",
            quantizes ? quantizes : model["_component_"]);
  // Qwen's builders leave whole the layers that have no adapter.
  else if (!builder.contains("qwen"))
    run.offer(Saving::Qlora, {{quantizes.path, true}});
  if (builder.contains("qwen") && quantizes.flag())
    run.doubt(quantizes, "quantize");
}

static void readModel(const Key &top, Reading &run) {
  Key dtype = top["dtype"];
  bool isHalf = dtype.choice({"bf16", "fp32"}, "fp32") == "bf16";
  run.set("dtype", isHalf ? "bf16" : "f32", dtype);
  if (!isHalf)
    run.offer(Saving::HalfPrecision, {{dtype.path, "bf16"}});
  if (Key device = top["device"]; device.is("cpu"))
    run.set("runtime", "cpu", device);
  else if (!StringRef(device.text("cuda")).starts_with("cuda"))
    run.doubt(device, "runtime");
  Key model = modelSection(top);
  std::string builder = componentOf(model);
  if (hubNamesOf(builder).empty())
    run.doubts.push_back(fmt::format("the recipe's builder `{}` may make another model than this",
                                     printable(builder)));
  if (StringRef(builder).contains("lora_") || model["lora_attn_modules"])
    readLora(model, builder, run);
  // Gemma 2's own attention makes its scores whole, to cap them.
  if (StringRef(builder).contains("gemma2"))
    run.set("attention", "eager", model["_component_"]);
  if (StringRef(builder).contains("vision") || StringRef(builder).contains("llama4"))
    run.doubt(model["_component_"]);
}

/// torchtune always repeats the KV heads, as transformers does only under a mask. So the mask of
/// `padding` or `packing` is counted, though torchtune builds none.
static void readRows(const Key &top, Reading &run) {
  run.setBatch(top["batch_size"], 1, top["gradient_accumulation_steps"]);
  Key length = top["tokenizer"]["max_seq_len"];
  Key packed;
  Key datasets = top["dataset"];
  for (const Key &dataset : datasets.isList() ? datasets.items() : std::vector{datasets}) {
    if (dataset["packed"].flag())
      packed = dataset["packed"];
    // The limit was once the dataset's.
    if (Key old = dataset["max_seq_len"]; old && !length)
      length = old;
  }
  if (packed && !length && !run.isGiven("seq"))
    packed.refuse("a packed dataset needs `tokenizer.max_seq_len`");
  run.setLength(length, 0);
  run.turn(packed ? "packing" : "padding", true, packed);
  if (!top["run_val_every_n_steps"].isOn())
    return;
  Key batch = top["batch_size_val"];
  int64_t rows = batch.integer(top["batch_size"].integer(1));
  run.set("eval_batch", rows, batch);
  if (rows > 1)
    run.offer(Saving::SmallerEvaluation, {{batch.path, 1}});
}

static void readLoss(const Key &top, Reading &run) {
  Key loss = top["loss"];
  Key key = loss["_component_"];
  std::string name = componentOf(loss);
  if (name == "LinearCrossEntropyLoss" || name == "CEWithChunkedOutputLoss")
    run.addKernel(Call("ChunkedLoss")
                      .integer("", loss["num_output_chunks"].integer(8))
                      .flag("logits", name == "CEWithChunkedOutputLoss")
                      .str(),
                  key);
  else if (name == "DPOLoss" || name == "RSOLoss" || name == "IPOLoss" || name == "SimPOLoss")
    run.set("objective", name == "SimPOLoss" ? "DPO(reference=False)" : "dpo", key);
  else if (name == "CrossEntropyLoss")
    run.offer(Saving::FusedLoss, {{key.path, "torchtune.modules.loss.LinearCrossEntropyLoss"}});
  else if (key)
    run.doubt(key);
}

/// The name that `optimizer` knows the class by.
static std::string optimizerName(const Key &section) {
  std::string path = section["_component_"].text();
  std::string name = componentOf(section);
  StringRef package = StringRef(path).split('.').first;
  if (package == "torchao")
    return "Torchao" + name;
  if (package == "bitsandbytes")
    return StringRef(name).ends_with("bit") ? name : name + "32bit";
  return package == "torch" ? name : "";
}

static void readOptimizer(const Key &top, Reading &run) {
  Key section = top["optimizer"];
  Key key = section["_component_"];
  std::string name = optimizerName(section);
  const OptimizerKind *kind = findOptimizer(name);
  if (!kind)
    return run.doubt(key, "optimizer");
  Call call(name);
  for (StringRef option : {"fused", "foreach", "amsgrad", "nesterov", "centered"})
    if (Key given = section[option]; given && kind->parameters.contains(option))
      call.code(option, given.flag() ? "True" : "False");
  for (StringRef option : {"momentum", "weight_decay"})
    if (Key given = section[option]; given && kind->parameters.contains(option))
      call.code(option, fmt::format("{}", given.real(0)));
  run.set("optimizer", call.str(), key);
  if (name != "AdamW")
    return;
  if (!section["fused"].flag() && !section["foreach"].flag())
    run.offer(Saving::FusedOptimizer, {{section["fused"].path, true}});
  // The section is the class's arguments, so those that it lacks must go.
  llvm::json::Object eightBits{{"_component_", run.given.gpus > 1
                                                   ? "torchao.optim.AdamW8bit"
                                                   : "bitsandbytes.optim.AdamW8bit"}};
  for (StringRef option : {"lr", "weight_decay", "eps"})
    if (Key given = section[option])
      eightBits[option] = given.real(0);
  if (section["fused"].isWritten() || section["foreach"].isWritten()) {
    if (!section["betas"])
      run.offer(Saving::EightBitOptimizer, {{section.path, std::move(eightBits)}});
  } else {
    run.offer(Saving::EightBitOptimizer, {{key.path, eightBits["_component_"]}});
  }
}

static void readStep(const Key &top, Reading &run) {
  Key clipping = top["clip_grad_norm"];
  // An infinite norm is a way to have the gradients' norm logged.
  run.turn("clip_grad_norm", clipping.isOn(), clipping);
  Key inBackward = top["optimizer_in_bwd"];
  if (inBackward.flag() && (clipping || top["gradient_accumulation_steps"].integer(1) > 1))
    inBackward.refuse("`optimizer_in_bwd` goes with neither `clip_grad_norm` nor "
                      "`gradient_accumulation_steps` above 1");
  run.turn("optimizer_in_backward", inBackward.flag(), inBackward);
  if (inBackward.flag())
    run.accumulateKey = {};
}

static void readCheckpoints(const Key &top, Reading &run) {
  Key key = top["enable_activation_checkpointing"];
  Key offloading = top["enable_activation_offloading"];
  Key mode = top["ac_mode"];
  if (offloading.flag() && !key.flag())
    offloading.refuse("`enable_activation_offloading` needs `enable_activation_checkpointing`");
  // With both keys, the recipe does neither.
  if (key.flag() && !mode) {
    run.set("checkpoint", "blocks", key);
  } else if (!key.flag() && (mode.is("full") || mode.is("selective"))) {
    int64_t every = mode.is("full") ? 1 : top["ac_option"].integer(1, 0);
    run.set("checkpoint", every > 1 ? fmt::format("blocks[{}::{}]", every - 1, every) : "blocks",
            mode);
  } else if (!mode) {
    run.offer(Saving::Checkpointing, {{key.path, true}});
  }
  if (offloading.flag())
    run.set("offload", OffloadedCheckpoints.str(), offloading);
  else if (key.flag())
    run.offer(Saving::Offloading, {{offloading.path, true}});
  else if (!mode)
    run.offer(Saving::Offloading, {{key.path, true}, {offloading.path, true}});
}

static void readLayout(const Key &top, Reading &run) {
  Layout &layout = run.layout;
  layout.tensor = top["tensor_parallel_dim"];
  layout.context = top["context_parallel_dim"];
  layout.contextStyle = top["context_parallel_rotate_method"].is("alltoall") ? "ring" : "allgather";
  layout.replicas = top["data_parallel_replicate_dim"];
  if (Key shards = top["data_parallel_shard_dim"]; shards.integer(-1, -1) > 0)
    layout.shards = shards;
  std::vector<std::string> units{"blocks"};
  Key apart = top["custom_sharded_layers"];
  for (StringRef name : apart.words())
    if (name.ends_with("tok_embeddings") || name.ends_with("output"))
      units.emplace_back(name.ends_with("output") ? "lm_head" : "Embedding");
    else
      run.doubt(apart, "parallel");
  layout.fsdp = FsdpOptions{.key = apart,
                            .reshardsAfterForward = top["fsdp_reshard_after_forward"].flag(true),
                            .offloads = top["fsdp_cpu_offload"].flag(),
                            .isOfAccelerate = false,
                            .isImplied = true};
  if (units.size() > 1)
    layout.fsdp->wrap = selectorList(units);
}

/// The distributed recipes take a mapping too, with a switch for each part.
static void readCompile(const Key &key, Reading &run) {
  bool isMapping = key.isMapping();
  if (isMapping ? key["model"].flag(true) : key.flag())
    run.set("compile",
            Call("Compile")
                .text("layers", "blocks")
                .flag("loss", !isMapping || key["loss"].flag(true))
                .flag("optimizer", isMapping && key["optimizer_step"].flag())
                .str(),
            key);
  else if (!isMapping)
    run.offer(Saving::Compiling, {{key.path, true}});
  else if (key["loss"].flag(true))
    run.doubt(key["loss"] ? key["loss"] : key, "compile");
}

static void read(const Key &top, Reading &run) {
  if (!top["optimizer"])
    modelSection(top).refuse("without an `optimizer`, this recipe trains nothing");
  run.set("trainer", "torchtune");
  readModel(top, run);
  readRows(top, run);
  readLoss(top, run);
  readOptimizer(top, run);
  readStep(top, run);
  readCheckpoints(top, run);
  readLayout(top, run);
  readCompile(top["compile"], run);
  run.doubtEach(top, {"quantizer", "enable_fp8_training", "teacher_model", "reward_and_value_model",
                      "grpo_samples", "memory_efficient_fsdp_wrap"});
}

} // namespace willfit::recipe::torchtune

namespace willfit::recipe {

const Framework &frameworkTorchtune() {
  static const Framework Torchtune{
      "torchtune",
      {"checkpointer", "enable_activation_checkpointing", "optimizer_in_bwd", "metric_logger"},
      torchtune::findModel,
      torchtune::read};
  return Torchtune;
}

} // namespace willfit::recipe
