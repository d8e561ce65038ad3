// The options that `VLLM(...)` takes. Each default is `None`, which leaves it to the engine.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerVllmOptions(Registry &registry) {
  registry.describe("Serving", "A value for the `engine` setting, with vLLM's own options.");
  registry.record(
      Python,
      "VLLM(*, version=None, gpu_memory_utilization=None, max_model_len=None, max_num_seqs=None, "
      "max_num_batched_tokens=None, dtype=None, quantization=None, kv_cache_dtype=None, "
      "kv_cache_memory_bytes=None, num_gpu_blocks_override=None, block_size=None, "
      "enable_prefix_caching=None, enable_chunked_prefill=None, disable_sliding_window=None, "
      "disable_hybrid_kv_cache_manager=None, mamba_cache_mode=None, mamba_cache_dtype=None, "
      "mamba_ssm_cache_dtype=None, enforce_eager=None, max_cudagraph_capture_size=None, "
      "cpu_offload_gb=None, tensor_parallel_size=None, pipeline_parallel_size=None, "
      "data_parallel_size=None, decode_context_parallel_size=None, enable_expert_parallel=None, "
      "language_model_only=None, limit_mm_per_prompt=None, skip_mm_profiling=None, "
      "mm_encoder_tp_mode=None, enable_lora=None, max_loras=None, max_lora_rank=None, "
      "fully_sharded_loras=None, speculative_config=None, other_args=None)");
}

} // namespace willfit
