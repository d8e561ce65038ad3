// What large models declare, and the signatures of their settings, which Scenario/Records
// reads.
#include "Ops/Core/Instance.h"

namespace willfit {

static Object routed(Arguments &a) {
  Module &module = a.builder->module;
  SmallVector<LayerId> layers;
  if (a["experts"].isInteger() && a.builder->at.call)
    layers.push_back(module.calls[a.builder->at.call].layer);
  else if (!a["experts"].isInteger())
    a["experts"].forEachLeaf([&](const Object &leaf) {
      if (!leaf.instance())
        leaf.reject("each of `experts`", "a layer");
      layers.push_back(leaf.instance()->id);
    });
  int64_t count = a["experts"].isInteger() ? a.positive("experts").pin() : std::ssize(layers);
  if (a.positive("top_k") > count)
    a.reject("top_k", fmt::format("`top_k` is more than the {} experts", count));
  for (LayerId id : a.builder->isMuted ? ArrayRef<LayerId>() : ArrayRef(layers)) {
    module.layers[id].experts = count;
    module.layers[id].chosenExperts = a.integer("top_k");
  }
  return {};
}

static Object keepInF32(Arguments &a) {
  Builder &builder = *a.builder;
  if (!builder.runningModel)
    fail(Diag::InvalidArgument, "`keep_in_f32` belongs in a model");
  std::vector<KeptInF32> &kept = builder.module.layers[builder.runningModel].keptInF32;
  a["names"].forEachLeaf([&](const Object &name) {
    KeptInF32 entry{builder.module.strings.save(name.string("each of `names`")), a.flag("strict")};
    if (!llvm::is_contained(kept, entry))
      kept.push_back(entry);
  });
  return {};
}

static Object separable(Arguments &a) {
  Builder &builder = *a.builder;
  if (!builder.runningModel)
    fail(Diag::InvalidArgument, "`separable` belongs in a model");
  builder.module.layers[builder.runningModel].separateGroups = a.positive("groups").pin();
  return {};
}

void registerLargeModels(Registry &registry) {
  registry.describe("Large models",
                    "Says that the weights of this model whose paths contain one of `names` stay "
                    "in f32 when it is loaded in f16, or with `strict` in bf16 too, and are never "
                    "quantized. It must come before they are made.");
  registry.function(Python, "keep_in_f32(names, strict=False)", keepInF32);
  registry.describe("Large models",
                    "Says that each token uses `top_k` of some experts: a list of layers, or the "
                    "number that this model's own weights hold. It gives the active parameters, "
                    "and what `quantize` and `ExpertParallel` take for experts.");
  registry.function(Python, "routed(experts, top_k)", routed);
  registry.describe("Large models",
                    "Says that, between its projections in and out, this model works on each of "
                    "some groups of features apart. `Tensor` then splits it by those groups, "
                    "whatever its operators.");
  registry.function(Python, "separable(groups)", separable);
  registry.describe(
      "Large models",
      "The value of the `lora` setting, with peft's arguments. `targets`, `alpha` "
      "and `dropout` are short for three of them, and `dtype` is the adapters', f32 by default.");
  for (StringRef name : {"LoRA", "LoraConfig"})
    registry.record(
        Python,
        name.str() +
            "(r=8, targets=None, *, alpha=None, dropout=None, dtype=None, "
            "target_modules=None, lora_alpha=8, "
            "lora_dropout=0.0, bias='none'|'all'|'lora_only', exclude_modules=None, "
            "target_parameters=None, modules_to_save=None, layers_to_transform=None, "
            "task_type=None, use_dora=False, "
            "use_rslora=False, fan_in_fan_out=False, init_lora_weights=True, "
            "rank_pattern=None, layers_pattern=None, trainable_token_indices=None, "
            "ensure_weight_tying=False, lora_bias=False, layer_replication=None, "
            "alora_invocation_tokens=None, use_qalora=False, qalora_group_size=16, "
            "arrow_config=None, eva_config=None, corda_config=None, loftq_config=None, "
            "megatron_config=None, megatron_core=None, runtime_config=None, alpha_pattern=None, "
            "peft_type='LORA', peft_version=None, base_model_name_or_path=None, revision=None, "
            "auto_mapping=None, inference_mode=False, unknown_keys=None)");
  registry.describe(
      "Large models",
      "Values for the `quantize` setting, alone or in a list. `skip` names layers to "
      "leave alone, and `only` the ones to quantize. `head` and `experts` say whether "
      "the head and stacked experts are. `dequantize` unpacks them once loaded.");
  constexpr StringRef FourBits = "double_quant=False, upcast=True|False|'inner', *, "
                                 "compute_dtype=None, block=64, torchao=False";
  for (auto [name, own, packsExperts] : std::to_array<std::tuple<StringRef, StringRef, bool>>(
           {{"NF4", FourBits, false},
            {"FP4", FourBits, false},
            {"Int8", "upcast=True|False|'inner', *", false},
            {"GPTQ", "bits=4, group=128, *", false},
            {"AWQ", "bits=4, group=128, *", false},
            {"FP8", "block=128, *, per_row=False, input_scale=False", true},
            {"MXFP4", "*", true},
            {"NVFP4", "group=16, *", true}}))
    registry.record(
        Python,
        fmt::format("{}({}, skip=None, only=None, head=False, experts={}, dequantize=False)", name,
                    own, packsExperts ? "True" : "False"));
  registry.describe("Large models",
                    "A value for the `quantize` setting when serving: the types of a GGUF file. "
                    "`mix` is one of llama-quantize's, as `\"Q4_K_M\"` is. `types` gives weights "
                    "their own, by path, with `*` for the number of a block.");
  registry.record(Python, "GGUF(mix=None, *, imatrix=False, types=None)");
  registry.describe("Large models", "Values for the `parallel` setting, alone or in a list.");
  for (StringRef signature :
       {"DDP(gpus, *, gradient_as_bucket_view=False, bucket_cap_mb=25)",
        "ZeRO(gpus, stage=2, *, offload=False, offload_optimizer=False, offload_param=False, "
        "reduce_bucket_size=5e8|'auto', allgather_bucket_size=5e8, overlap_comm=None, "
        "contiguous_gradients=True, reduce_scatter=True, prefetch_bucket_size=5e7|'auto', "
        "param_persistence_threshold=1e5|'auto', model_persistence_threshold=None, "
        "max_live_parameters=1e9, max_reuse_distance=1e9, sub_group_size=1e9, "
        "grad_accum_dtype=None, communication_dtype=None, hpz_partition_size=1, zero_init=True)",
        "FSDP(gpus, *, reshard_after_forward=True, param_dtype=None, reduce_dtype=None, "
        "offload=False, version=2, wrap='blocks', use_orig_params=False, "
        "backward_prefetch='pre'|'post', forward_prefetch=False, limit_all_gathers=True, "
        "upcast=False, sync_each_batch=True, wrap_ends=False, shard_quantized=True)",
        "Tensor(gpus, sequence=False, *, sequence_parallel=False)", "Pipeline(stages)",
        "ExpertParallel(gpus)", "Context(gpus, style='ring'|'allgather'|'ulysses')"})
    registry.record(Python, signature);
}

} // namespace willfit
