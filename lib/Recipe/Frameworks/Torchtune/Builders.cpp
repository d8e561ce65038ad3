#include "Recipe/Frameworks/Torchtune/Builders.h"

#include <llvm/Support/Regex.h>

namespace willfit::recipe::torchtune {

std::string componentOf(const Key &section) {
  std::string path = section["_component_"].text();
  return path.substr(path.rfind('.') + 1);
}

std::vector<std::string> hubNamesOf(StringRef builder) {
  // After the prefix comes a size such as `1_5b`. `{0}` is then `1.5B`, and `{1}` is `1.5b`.
  // A longer prefix stands before one that it begins with.
  static const std::vector<std::pair<StringRef, std::vector<StringRef>>> Families{
      {"llama2_", {"meta-llama/Llama-2-{1}-hf", "meta-llama/Llama-2-{1}-chat-hf"}},
      {"llama3_1_",
       {"meta-llama/Llama-3.1-{0}-Instruct", "meta-llama/Meta-Llama-3.1-{0}-Instruct",
        "meta-llama/Llama-3.1-{0}", "meta-llama/Meta-Llama-3.1-{0}"}},
      {"llama3_2_vision_", {"meta-llama/Llama-3.2-{0}-Vision-Instruct"}},
      {"llama3_2_", {"meta-llama/Llama-3.2-{0}-Instruct", "meta-llama/Llama-3.2-{0}"}},
      {"llama3_3_", {"meta-llama/Llama-3.3-{0}-Instruct"}},
      {"llama3_", {"meta-llama/Meta-Llama-3-{0}-Instruct", "meta-llama/Meta-Llama-3-{0}"}},
      {"llama4_scout_", {"meta-llama/Llama-4-Scout-{0}-16E-Instruct"}},
      {"llama4_maverick_", {"meta-llama/Llama-4-Maverick-{0}-128E-Instruct"}},
      {"gemma_", {"google/gemma-{1}", "google/gemma-{1}-it"}},
      {"gemma2_", {"google/gemma-2-{1}", "google/gemma-2-{1}-it"}},
      {"mistral_", {"mistralai/Mistral-{0}-v0.1", "mistralai/Mistral-{0}-Instruct-v0.2"}},
      {"phi3_", {"microsoft/Phi-3-mini-4k-instruct"}},
      {"phi4_", {"microsoft/phi-4"}},
      {"qwen2_5_", {"Qwen/Qwen2.5-{0}-Instruct", "Qwen/Qwen2.5-{0}"}},
      {"qwen2_", {"Qwen/Qwen2-{0}-Instruct", "Qwen/Qwen2-{0}"}},
      {"qwen3_", {"Qwen/Qwen3-{0}", "Qwen/Qwen3-{0}-Base"}},
      {"smollm2_", {"HuggingFaceTB/SmolLM2-{0}", "HuggingFaceTB/SmolLM2-{0}-Instruct"}}};
  static const llvm::Regex Size("^([0-9]+(_[0-9]+)?[bm]|mini)(_base|_instruct|_[0-9]+e)?$");
  if (!builder.consume_front("lora_"))
    builder.consume_front("qlora_");
  std::vector<std::string> names;
  for (const auto &[prefix, patterns] : Families) {
    SmallVector<StringRef> parts;
    if (!builder.starts_with(prefix) || !Size.match(builder.drop_front(prefix.size()), &parts))
      continue;
    std::string size = parts[1].str();
    llvm::replace(size, '_', '.');
    for (StringRef pattern : patterns)
      names.push_back(fmt::format(fmt::runtime(pattern.str()), StringRef(size).upper(), size));
    break;
  }
  return names;
}

} // namespace willfit::recipe::torchtune
