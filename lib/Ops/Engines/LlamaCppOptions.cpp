// The options that `LlamaCpp(...)` takes. Each default is `None`, which leaves it to the engine.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerLlamaCppOptions(Registry &registry) {
  registry.describe("Serving", "A value for the `engine` setting, with llama.cpp's own options.");
  registry.record(
      Python,
      "LlamaCpp(*, version=None, preset=None, ctx_size=None, batch_size=None, ubatch_size=None, "
      "parallel=None, kv_unified=None, flash_attn=None, cache_type_k=None, cache_type_v=None, "
      "swa_full=None, no_kv_offload=None, no_op_offload=None, n_gpu_layers=None, cpu_moe=None, "
      "n_cpu_moe=None, override_tensor=None, gpus=None, split_mode=None, tensor_split=None, "
      "main_gpu=None, fit=None, fit_target=None, fit_ctx=None, mmproj=None, no_mmproj=None, "
      "no_mmproj_offload=None, model_draft=None, lora=None, embeddings=None, cache_ram=None, "
      "ctx_checkpoints=None, other_args=None)");
}

} // namespace willfit
