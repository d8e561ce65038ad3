#include "Scenario/Records/Records.h"

namespace willfit {

constexpr int64_t LargestRank = 1 << 20;

/// A dict from names to what `count` makes of their values.
static std::vector<std::pair<std::string, int64_t>>
countsByName(const Arguments &a, StringRef parameter, function_ref<int64_t(const Object &)> count) {
  std::vector<std::pair<std::string, int64_t>> counts;
  const Dict *dict = a[parameter].shared<Dict>();
  if (!dict && a.has(parameter))
    a.reject(parameter,
             fmt::format("`{}` must be a dict, not {}", parameter, a[parameter].describe()));
  for (size_t i = 0; dict && i < dict->items.size(); i += 2)
    counts.emplace_back(dict->items[i].string("a layer's name"), count(dict->items[i + 1]));
  return counts;
}

static int64_t rankIn(const Object &value) {
  int64_t rank = value.size("a rank").value();
  if (rank < 1 || rank > LargestRank)
    fail(Diag::InvalidArgument, "a rank must be from 1 to {}, not {}", LargestRank, rank);
  return rank;
}

static int64_t tokensIn(const Object &value) {
  const Sequence *tokens = value.shared<Sequence>();
  if (!tokens)
    value.reject("`trainable_token_indices`", "a list of tokens, or a dict of such lists");
  return std::ssize(tokens->items);
}

static bool isSwitchedOn(const Object &value) {
  if (const Dict *dict = value.shared<Dict>())
    return !dict->items.empty();
  if (const Sequence *sequence = value.shared<Sequence>())
    return !sequence->items.empty();
  return value.is<bool>() ? *value.get<bool>() : !value.is<None>();
}

/// The keys that peft saves, beyond those that people write.
static void readRareKeys(const Arguments &a, LoraSettings &lora) {
  if (a.string("peft_type") != "LORA")
    a.reject("peft_type", "`peft_type` must be `LORA`");
  lora.ranks = countsByName(a, "rank_pattern", rankIn);
  lora.blockLists = namesIn(a, "layers_pattern");
  if (constexpr StringRef Key = "trainable_token_indices"; a[Key].shared<Dict>())
    lora.trainedTokens = countsByName(a, Key, tokensIn);
  else if (a.has(Key))
    lora.trainedTokens = {{"", tokensIn(a[Key])}};
  lora.keepsTies = a.flag("ensure_weight_tying");
  lora.hasAdapterBias = a.flag("lora_bias");
  lora.uncounted = namesIn(a, "unknown_keys");
  for (StringRef key : {"layer_replication", "alora_invocation_tokens", "use_qalora",
                        "arrow_config", "eva_config", "megatron_config"})
    if (isSwitchedOn(a[key]))
      lora.uncounted.push_back(key.str());
}

LoraSettings readLora(const SettingValue &given) {
  const Arguments &a = requireRecord(given.value, given.name, LoraCalls, "LoRA(r=8)");
  LoraSettings lora{a.str(), given.range, countIn(a, "r", LargestRank),
                    a.probability(a.has("dropout") ? "dropout" : "lora_dropout")};
  StringRef bias = a.string("bias");
  lora.bias = bias == "all"    ? LoraSettings::Bias::All
              : bias == "none" ? LoraSettings::Bias::None
                               : LoraSettings::Bias::OfTargets;
  lora.usesDora = a.flag("use_dora");
  lora.dtype = floatingIn(a, "dtype").value_or(DType::F32);
  if (a.has("targets") && a.has("target_modules"))
    a.reject("target_modules", "`targets` and `target_modules` are one argument; give it once");
  StringRef targets = a.has("targets") ? "targets" : "target_modules";
  lora.targets = namesIn(a, targets);
  std::vector<std::string> parameters = namesIn(a, "target_parameters");
  if (!parameters.empty() && (lora.usesDora || lora.dropout > 0))
    a.reject("target_parameters", "as in peft, `target_parameters` takes neither dropout nor DoRA");
  if (a.has(targets) && lora.targets.empty() && parameters.empty())
    a.reject(targets, fmt::format("`{}` is empty", targets));
  if (a[targets].is<StringRef>() || lora.targets == std::vector<std::string>{"all-linear"})
    lora.pattern = std::exchange(lora.targets, {}).front();
  // An empty list asks for no layers, where `None` asks for the default ones.
  if (a.has(targets) && lora.targets.empty() && lora.pattern.empty())
    lora.pattern = "^$";
  lora.parameters = parameters;
  lora.excluded = namesIn(a, "exclude_modules");
  if (a["exclude_modules"].is<StringRef>())
    lora.excludedPattern = lora.excluded.front();
  lora.modulesToSave = namesIn(a, "modules_to_save");
  for (Size block : a.has("layers_to_transform") ? a.sizes("layers_to_transform") : Shape())
    lora.blocks.push_back(block.value());
  lora.trainsHead =
      a.has("task_type") &&
      llvm::is_contained({"SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS"}, a.string("task_type"));
  readRareKeys(a, lora);
  return lora;
}

} // namespace willfit
