#include "Serve/Vllm/Family.h"

namespace willfit::vllm {

Family familyOf(const Module &module) {
  Family family;
  for (const Layer &layer : module.layers) {
    StringRef type = layer.type;
    if (type == "Gemma3TextModel") {
      // All but the smallest scale their positions linearly, and the table grows by the factor.
      family.usualLength = 131'072;
      family.globalStretch = 8;
    } else if (type == "QwenVLRotaryEmbedding" || type == "Qwen3_5TextRotaryEmbedding") {
      // A video's positions may run past the length.
      family.rotaryStretch = 4;
      family.hasF32State = true;
    } else if (type == "NemotronHModel") {
      family.hasF32State = true;
    } else if (type == "GptOssModel") {
      family.largestGraph = 1024;
      family.hasOwnExpertKernels = true;
    } else if (type == "DeepseekV4Model") {
      family.doubt = "vLLM packs DeepSeek-V4's compressed caches in a way of its own";
    } else if (type == "T5Stack") {
      family.doubt = "vLLM does not run T5 without a plug-in";
    }
    family.hasChunks |= type == "Llama4TextModel";
    family.isSparse |= type == "DeepseekV32Indexer";
    family.scansInChunks |= type == "Mamba2Mixer";
  }
  return family;
}

} // namespace willfit::vllm
