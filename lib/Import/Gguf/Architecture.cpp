#include "Import/Gguf/Architecture.h"

#include "Import/Import.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::gguf {
namespace {

constexpr int64_t MostBlocks = 1024;

constexpr StringRef KnownNames =
    "afmoe apertus arcee arctic baichuan bailingmoe bailingmoe2 bitnet bloom chatglm codeshell "
    "cohere2 command-r dbrx deci deepseek deepseek2 dots1 ernie4_5 ernie4_5-moe exaone exaone-moe "
    "exaone4 falcon falcon-h1 gemma gemma2 gemma3 gemma3n gemma4 glm4 glm4moe gpt-oss gpt2 gptneox "
    "gptoss granite granitehybrid granitemoe hunyuan-dense hunyuan-moe internlm2 jais jais2 "
    "jamba kimi-linear lfm2 lfm2moe llama llama4 maincoder mamba mamba2 mimo2 minicpm minicpm3 "
    "minimax-m2 mistral3 mistral4 mpt nemotron nemotron_h nemotron_h_moe olmo olmo2 olmoe openelm "
    "orion phi2 phi3 phimoe plamo plamo3 qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe "
    "qwen3moe qwen3next qwen3vl qwen3vlmoe refact seed_oss smallthinker smollm3 stablelm starcoder "
    "starcoder2 step35 xverse";
constexpr StringRef NamesWithoutRotation =
    "bert bloom gpt2 jais jamba kimi-linear mpt nemotron_h nemotron_h_moe refact starcoder";

bool lists(StringRef names, StringRef name) {
  return llvm::is_contained(llvm::split(names, ' '), name);
}

/// llama.cpp ignores the window of any other architecture, such as Mistral's or Phi-3's.
struct Windowing {
  StringRef name;
  /// One block in this many attends to every token, unless the file has a pattern; 0 for none.
  int64_t period;
  /// Where the file gives none.
  int64_t window = 0;
  /// It holds whatever the file gives, unless that is 0.
  int64_t fixedWindow = 0;
  /// That block is the first of its period, and not the last.
  bool startsFull = false;
};

constexpr auto Windowings = std::to_array<Windowing>({
    {"afmoe", 4},
    {"cohere2", 4},
    {"exaone-moe", 4, 128},
    {"exaone4", 4, 4096},
    {"gemma2", 2, 4096},
    {"gemma3", 6},
    {"gemma3n", 5},
    {"gemma4", 0},
    {"gpt-oss", 2},
    {"gptoss", 2},
    {"lfm2", 0},
    {"llama4", 4, 8192, 8192},
    {"mimo2", 0},
    {"olmo2", 4},
    {"plamo3", 8},
    {"smallthinker", 4, 0, 4096, true},
    {"step35", 0},
});

} // namespace

Architecture::Architecture(const Header &header)
    : name(header.text("general.architecture")), isKnown(lists(KnownNames, name)), header(header) {
  if (name.empty())
    refuse("it names no `general.architecture`");
  blocks = size("block_count");
  if (blocks == 0)
    refuse("it has no `{}`, so it is not a model that llama.cpp runs",
           printable(qualified("block_count")));
  if (blocks > MostBlocks)
    refuse("it has {} blocks, and the limit is {}", blocks, MostBlocks);
  blocks -= size("nextn_predict_layers");
  firstSharingBlock = name == "gemma3n" ? 20 : blocks - size("attention.shared_kv_layers");
  if (blocks <= 0 || firstSharingBlock <= 0)
    refuse("its keys leave it no block with a cache of its own");
}

int64_t Architecture::size(StringRef key, int64_t block) const {
  int64_t value = header.integer(qualified(key), block).value_or(0);
  if (value < 0 || value > INT32_MAX)
    refuse("its `{}` is {}", printable(qualified(key)), value);
  return value;
}

bool Architecture::usesLayerNorm() const {
  return has("attention.layer_norm_epsilon") && !has("attention.layer_norm_rms_epsilon");
}

bool Architecture::loadsPredictionBlocks() const {
  return !lists("bailingmoe2 deepseek2 exaone-moe glm-dsa glm4 glm4moe mimo2", name);
}

int64_t Architecture::kvHeads(int64_t block) const {
  return has("attention.head_count_kv") ? size("attention.head_count_kv", block) : heads(block);
}

int64_t Architecture::headSize(StringRef side, int64_t block) const {
  std::string key = fmt::format("attention.{}_length", side);
  if (window(block) > 0 && has(key + "_swa"))
    key += "_swa";
  return has(key) ? size(key, block)
                  : size("embedding_length") / std::max<int64_t>(heads(block), 1);
}

int64_t Architecture::window(int64_t block) const {
  constexpr StringRef Window = "attention.sliding_window";
  constexpr StringRef Pattern = "attention.sliding_window_pattern";
  const Windowing *rule =
      llvm::find_if(Windowings, [&](const Windowing &each) { return each.name == name; });
  bool isListed = has(Pattern) && header.keys.at(qualified(Pattern)).isArray;
  if (rule == Windowings.end())
    return !isKnown && isListed && size(Pattern, block) != 0 ? size(Window, block) : 0;
  // Only its larger model has windows.
  if (name == "exaone4" && blocks != 64)
    return 0;
  int64_t width = has(Window) ? size(Window, block) : rule->window;
  if (width > 0 && rule->fixedWindow > 0)
    width = rule->fixedWindow;
  if (isListed && size(Pattern, block) == 0)
    return 0;
  int64_t period = has(Pattern) && !isListed ? size(Pattern) : rule->period;
  return period > 0 && block % period == (rule->startsFull ? 0 : period - 1) ? 0 : width;
}

bool Architecture::isRotary(int64_t block) const {
  if (lists("afmoe cohere2 exaone-moe", name))
    return window(block) > 0;
  if (name == "smollm3" || (name == "llama4" && window(0) > 0))
    return block % 4 != 3;
  return !lists(NamesWithoutRotation, name) &&
         !(name == "granitehybrid" && header.integer(qualified("rope.scaling.finetuned")) == 0);
}

} // namespace willfit::gguf
