// FSDP's keys, which accelerate, `Trainer` and axolotl each spell a little differently.
#include "Recipe/Launch/Launch.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::recipe {

/// False if the word names no strategy. accelerate also numbers them from 1.
static bool applyStrategy(StringRef word, FsdpOptions &fsdp) {
  static constexpr auto Strategies = std::to_array<StringRef>(
      {"full_shard", "shard_grad_op", "no_shard", "hybrid_shard", "hybrid_shard_zero2"});
  std::string lower = word.lower();
  if (unsigned number = 0; !word.getAsInteger(10, number) && number - 1 < Strategies.size())
    lower = Strategies[number - 1];
  if (!llvm::is_contained(Strategies, lower))
    return false;
  fsdp.shards = lower != "no_shard";
  fsdp.isHybrid = StringRef(lower).starts_with("hybrid");
  fsdp.reshardsAfterForward = lower == "full_shard" || lower == "hybrid_shard";
  return true;
}

static void readFsdpWords(const Key &words, FsdpOptions &fsdp) {
  for (const std::string &item : words.isMapping() ? std::vector<std::string>() : words.words())
    for (StringRef word : llvm::split(item, ' '))
      if (word == "offload")
        fsdp.offloads = true;
      else if (!applyStrategy(word, fsdp) && !word.empty() && word != "auto_wrap" &&
               !llvm::is_contained({"true", "yes", "on"}, word.lower()))
        words.reject("`true`, or a sharding strategy with `auto_wrap` or `offload`");
}

void readFsdp(const Key &config, const Key &words, FsdpOptions fsdp, Reading &run) {
  auto option = [&](StringRef name) { return config.anyOf({"fsdp_" + name.str(), name}); };
  fsdp.key = config ? config : words;
  readFsdpWords(words, fsdp);
  fsdp.version = option("version").integer(fsdp.version);
  if (fsdp.version > 2)
    option("version").reject("1 or 2");
  if (Key strategy = option("sharding_strategy"); strategy && !applyStrategy(strategy.text(), fsdp))
    strategy.reject("a strategy such as `FULL_SHARD` or `SHARD_GRAD_OP`");
  if (Key reshards = option("reshard_after_forward"); !applyStrategy(reshards.text(), fsdp))
    fsdp.reshardsAfterForward = reshards.flag(fsdp.reshardsAfterForward);
  fsdp.offloads |= option("offload_params").flag() || option("cpu_offload").flag();
  StringRef policy = option("auto_wrap_policy")
                         .choice({"TRANSFORMER_BASED_WRAP", "SIZE_BASED_WRAP", "NO_WRAP"}, "");
  if (policy == "SIZE_BASED_WRAP")
    fsdp.wrap = std::to_string(option("min_num_params").integer(100'000'000, 0));
  else if (!policy.empty())
    fsdp.wrap = policy == "NO_WRAP" ? "None" : FsdpOptions().wrap;
  if (Key prefetch = option("backward_prefetch")) {
    StringRef when = prefetch.choice({"BACKWARD_PRE", "BACKWARD_POST", "NO_PREFETCH"}, "");
    fsdp.backwardPrefetch = when == "BACKWARD_PRE" ? "pre" : when == "BACKWARD_POST" ? "post" : "";
  }
  fsdp.prefetchesForward = option("forward_prefetch").flag(fsdp.prefetchesForward);
  fsdp.limitsAllGathers = option("limit_all_gathers").flag(fsdp.limitsAllGathers);
  fsdp.usesOriginalParameters = option("use_orig_params").flag(fsdp.usesOriginalParameters);
  if (Key checkpoints = option("activation_checkpointing"); checkpoints.flag()) {
    run.set("checkpoint", "blocks", checkpoints);
    run.offers.erase(Saving::Checkpointing);
  }
  for (StringRef name : {"ignored_modules", "mixed_precision_policy", "xla"})
    if (option(name).isOn())
      run.doubt(option(name), "parallel");
  run.layout.fsdp = std::move(fsdp);
}

} // namespace willfit::recipe
