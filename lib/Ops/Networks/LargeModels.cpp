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

void registerLargeModels(Registry &registry) {
  registry.describe("Large models",
                    "Says that each token uses `top_k` of some experts: a list of layers, or the "
                    "number that this model's own weights hold. It gives the active parameters, "
                    "and what `quantize` and `ExpertParallel` take for experts.");
  registry.function(Python, "routed(experts, top_k)", routed);
  registry.describe("Large models",
                    "The value of the `lora` setting, with peft's arguments. `targets`, `alpha` "
                    "and `dropout` are short for three of them.");
  for (StringRef name : {"LoRA", "LoraConfig"})
    registry.record(
        Python,
        name.str() +
            "(r=8, targets=None, *, alpha=None, dropout=None, target_modules=None, lora_alpha=8, "
            "lora_dropout=0.0, bias='none'|'all'|'lora_only', exclude_modules=None, "
            "target_parameters=None, modules_to_save=None, layers_to_transform=None, "
            "task_type=None, use_dora=False, "
            "use_rslora=False, fan_in_fan_out=False, init_lora_weights=True)");
  registry.describe("Large models",
                    "Values for the `quantize` setting. `skip` names layers to leave alone.");
  for (StringRef signature :
       {"NF4(double_quant=False, upcast=True, *, compute_dtype=None, block=64, skip=None)",
        "FP4(double_quant=False, upcast=True, *, compute_dtype=None, block=64, skip=None)",
        "Int8(upcast=True, *, skip=None)", "GPTQ(bits=4, group=128, *, skip=None)",
        "AWQ(bits=4, group=128, *, skip=None)", "FP8(block=128, *, skip=None)",
        "MXFP4(*, skip=None)"})
    registry.record(Python, signature);
  registry.describe("Large models", "Values for the `parallel` setting, alone or in a list.");
  for (StringRef signature :
       {"DDP(gpus, *, gradient_as_bucket_view=False, bucket_cap_mb=25)",
        "ZeRO(gpus, stage=2, *, offload=False, offload_optimizer=False, offload_param=False, "
        "reduce_bucket_size=500000000)",
        "FSDP(gpus, *, reshard_after_forward=True, param_dtype=None, reduce_dtype=None, "
        "offload=False)",
        "Tensor(gpus, sequence=False, *, sequence_parallel=False)", "Pipeline(stages)",
        "ExpertParallel(gpus)"})
    registry.record(Python, signature);
}

} // namespace willfit
