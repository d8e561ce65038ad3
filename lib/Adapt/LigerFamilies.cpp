#include "Adapt/LigerFamilies.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

StringRef transformersFamily(const Module &module, const SourceFile &rootFile) {
  StringRef type = module.layers[RootLayer].type;
  for (size_t at = type.find("For", 1); at != StringRef::npos; at = type.find("For", at + 1))
    if (at + 3 < type.size() && llvm::isUpper(type[at + 3]))
      return type.take_front(at);
  if (type.consume_back("LMHeadModel"))
    return type;
  // The zoo's `CausalLM` is any family's.
  if (!StringRef(rootFile.name).starts_with("zoo:") || type.ends_with("CausalLM"))
    return "";
  type.consume_back("Model");
  type.consume_back("Text");
  return type;
}

unsigned ligerPatches(StringRef family) {
  using namespace patch;
  constexpr unsigned Unrotated = RmsNorm | Glu | Head;
  constexpr unsigned Llama = Rope | Unrotated;
  static constexpr auto Families = std::to_array<std::pair<StringRef, unsigned>>({
      {"", Llama | Experts | LayerNorm | AttentionNorms},
      {"DeepseekV4", RmsNorm | Head},
      {"Exaone4", Llama | AttentionNorms | NormsApart},
      {"FalconH1", Llama},
      {"Gemma", Llama},
      {"Gemma2", Llama | NormsApart},
      {"Gemma3", Llama | LayerNorm | AttentionNorms | NormsApart},
      {"Gemma4", Unrotated | AttentionNorms | NormsApart},
      {"Glm4", Unrotated | NormsApart},
      {"Glm4v", Unrotated | NormsApart},
      {"Glm4vMoe", Unrotated | Experts | NormsApart},
      {"GptOss", Rope | RmsNorm | Head},
      {"Granite", Rope | RmsNorm | Glu},
      {"HunYuanDenseV1", Llama},
      {"HunYuanMoEV1", Llama | Experts},
      {"InternVL", Llama | LayerNorm},
      {"Llama", Llama},
      {"Llama4", Unrotated | LayerNorm},
      {"Llava", Llama},
      {"Ministral", Llama},
      {"Mistral", Llama},
      {"Mixtral", Llama | Experts},
      {"Mllama", Llama | LayerNorm},
      {"Nemotron", Head},
      {"Olmo2", Llama | NormsApart},
      {"Olmo3", Llama | NormsApart},
      {"PaliGemma", Llama | LayerNorm},
      {"Phi3", Llama},
      {"Qwen2", Llama},
      {"Qwen2VL", Llama | LayerNorm},
      {"Qwen2_5_VL", Llama},
      {"Qwen3", Llama},
      {"Qwen3Moe", Llama | Experts},
      {"Qwen3Next", Unrotated | Experts | NormsApart},
      {"Qwen3VL", Rope | RmsNorm | Head | AttentionNorms},
      {"Qwen3VLMoe", Rope | RmsNorm | Experts | Head | AttentionNorms},
      {"Qwen3_5", Unrotated | NormsApart},
      {"Qwen3_5Moe", Unrotated | Experts | NormsApart},
      {"SmolLM3", Llama},
      {"SmolVLM", Llama | LayerNorm},
  });
  for (auto [name, patches] : Families)
    if (name == family)
      return patches;
  return 0;
}

} // namespace willfit
