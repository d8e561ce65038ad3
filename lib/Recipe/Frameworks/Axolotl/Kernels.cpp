// The attention, plugins and fused kernels that an axolotl config asks for.
#include "Recipe/Call.h"
#include "Recipe/Frameworks/Axolotl/Axolotl.h"

namespace willfit::recipe::axolotl {

static std::string pluginClass(const Key &plugin) {
  std::string path = plugin.text();
  return path.substr(path.rfind('.') + 1);
}

bool hasPlugin(const Key &top, StringRef name) {
  return llvm::any_of(top["plugins"].items(),
                      [&](const Key &plugin) { return pluginClass(plugin) == name; });
}

bool cutsCrossEntropy(const Key &top) {
  return hasPlugin(top, "CutCrossEntropyPlugin") && top["cut_cross_entropy"].flag(true);
}

/// Kernels that keep no matrix of scores are counted as flash attention, and named.
void readAttention(const Key &top, Reading &run) {
  // In the order in which axolotl prefers them.
  static constexpr auto OldSwitches =
      std::to_array<std::pair<StringRef, StringRef>>({{"xformers_attention", "xformers"},
                                                      {"sage_attention", "sage"},
                                                      {"flex_attention", "flex_attention"},
                                                      {"flash_attention", "flash"},
                                                      {"sdp_attention", "sdpa"},
                                                      {"eager_attention", "eager"}});
  Key name = top["attn_implementation"];
  Key from = name;
  std::string chosen = StringRef(name.text()).lower();
  std::vector<KeyChange> toFlash{{name.path, "flash_attention_2"}};
  for (auto [old, meaning] : OldSwitches) {
    Key key = top[old];
    if (!key.flag())
      continue;
    if (name)
      key.refuse(fmt::format("axolotl takes only one of `attn_implementation` and `{}`", old));
    toFlash.push_back({key.path, false});
    if (chosen.empty())
      std::tie(chosen, from) = std::pair(meaning.str(), key);
  }
  bool isTorchs = chosen.empty() || chosen == "sdpa" || chosen == "eager";
  run.set("attention", isTorchs ? chosen : "flash", from);
  if (isTorchs)
    run.offer(Saving::FlashAttention, toFlash);
  else if (!StringRef(chosen).contains("flash"))
    run.doubt(from, "attention");
}

/// The key that fuses the loss, if one does.
static Key readLigerPlugin(const Key &top, Reading &run) {
  Key fused = top["liger_fused_linear_cross_entropy"];
  Key plain = top["liger_cross_entropy"];
  Key first;
  for (const Key &key : top.items())
    if (key.name().starts_with("liger_") && key.isOn() && !first)
      first = key;
  if (!first)
    return {};
  if (!hasPlugin(top, "LigerPlugin")) {
    run.note(
        fmt::format("{} does nothing, since `plugins` lacks `LigerPlugin`.", first.describe()));
    return {};
  }
  if (fused.flag() && plain.flag())
    plain.refuse("axolotl takes only one of Liger's two losses");
  // The preference trainers compute their losses from the logits.
  bool hasLoss = !top["rl"].isOn();
  Call liger("Liger");
  liger.flag("before_load", true)
      .flag("rope", top["liger_rope"].flag(), true)
      .flag("rms_norm", top["liger_rms_norm"].flag(), true)
      .flag("glu", top.anyOf({"liger_glu_activation", "liger_swiglu"}).flag(), true)
      .flag("layer_norm", top["liger_layer_norm"].flag(), true)
      .flag("cross_entropy", hasLoss && plain.flag())
      .flag("fused_linear_cross_entropy", hasLoss && fused.flag(), true);
  run.addKernel(liger.str(), first);
  run.doubtEach(top, {"liger_rms_norm_gated", "liger_use_token_scaling"});
  return fused.flag() ? fused : plain.flag() ? plain : Key();
}

static void readLoss(const Key &top, const Key &liger, Reading &run) {
  Key cut = top["cut_cross_entropy"];
  Key chunked = top["chunked_cross_entropy"];
  bool cuts = cutsCrossEntropy(top);
  if (cuts ? liger || chunked.flag() : liger && chunked.flag())
    (liger ? liger : chunked).refuse("axolotl takes only one kernel for the cross-entropy");
  if (cut.flag() && !cuts)
    run.note(fmt::format("{} does nothing, since `plugins` lacks `CutCrossEntropyPlugin`.",
                         cut.describe()));
  if (top["rl"].isOn() || liger)
    return;
  if (cuts)
    run.addKernel("cut_cross_entropy", top["plugins"]);
  else if (chunked.flag())
    run.addKernel(fmt::format("ChunkedLoss({}, logits=True)",
                              top["chunked_cross_entropy_num_chunks"].integer(8)),
                  chunked);
  else if (hasPlugin(top, "LigerPlugin"))
    run.offer(Saving::FusedLoss, {{"liger_fused_linear_cross_entropy", true}});
  else if (hasPlugin(top, "CutCrossEntropyPlugin"))
    run.offer(Saving::FusedLoss, {{cut.path, true}});
  else if (!run.valueOf("autocast").empty() && cut.flag(true))
    run.offer(Saving::FusedLoss,
              {{"plugins", "axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin", true}});
}

/// axolotl turns them all on by itself where it can, unless the config mentions one.
static void readLoraKernels(const Key &top, Reading &run) {
  if (run.valueOf("lora").empty())
    return;
  Key stated =
      top.anyOf({"lora_mlp_kernel", "lora_qkv_kernel", "lora_o_kernel", "lora_embedding_kernel"});
  Key obstacle = top["load_in_8bit"].flag()        ? top["load_in_8bit"]
                 : top["trust_remote_code"].flag() ? top["trust_remote_code"]
                                                   : Key();
  bool isFsdp1 = run.layout.fsdp && run.layout.fsdp->version == 1;
  bool byDefault = !stated && !obstacle && !isFsdp1 && !top["rl"].isOn();
  Call kernels("LoRAKernels");
  bool hasAny = false;
  for (StringRef part : {"mlp", "qkv", "o"}) {
    Key key = top[fmt::format("lora_{}_kernel", part)];
    if (key.flag() && (obstacle || (isFsdp1 && run.given.gpus > 1)))
      key.refuse(fmt::format("axolotl does not take `{}` with {}", key.path,
                             obstacle ? obstacle.describe() : "FSDP1"));
    hasAny |= key.flag(byDefault);
    kernels.flag(part, key.flag(byDefault), true);
  }
  if (hasAny)
    run.addKernel(kernels.str(), stated);
}

void readKernels(const Key &top, Reading &run) {
  readLoss(top, readLigerPlugin(top, run), run);
  readLoraKernels(top, run);
  for (const Key &plugin : top["plugins"].items())
    if (!llvm::is_contained({"LigerPlugin", "CutCrossEntropyPlugin", "SwanLabPlugin"},
                            pluginClass(plugin)))
      run.doubts.push_back(
          fmt::format("the recipe's plugin `{}` is not modelled", printable(pluginClass(plugin))));
  if (Key experts = top["experts_implementation"]; experts && !experts.is("grouped_mm"))
    run.doubt(experts);
  run.doubtEach(top, {"use_kernels",
                      "fused_attn_kernel",
                      "gemma4_hybrid_attn_impl",
                      "large_head_attention",
                      "flash_attn_d512",
                      "sdpa_varlen",
                      "scaling_softmax",
                      "s2_attention",
                      "flash_optimum",
                      "flash_attn_cross_entropy",
                      "flash_attn_rms_norm",
                      "flash_attn_fuse_qkv",
                      "flash_attn_fuse_mlp",
                      "tiled_mlp",
                      "use_eaft",
                      "unsloth_cross_entropy_loss",
                      "unsloth_lora_mlp",
                      "unsloth_lora_qkv",
                      "unsloth_lora_o",
                      "unsloth_rms_norm",
                      "unsloth_rope"});
}

} // namespace willfit::recipe::axolotl
