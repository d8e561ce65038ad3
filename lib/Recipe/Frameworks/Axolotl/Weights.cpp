// What axolotl's `ModelLoader` makes of the weights: their dtypes, adapters and quantization.
#include "Recipe/Call.h"
#include "Recipe/Frameworks/Axolotl/Axolotl.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::recipe::axolotl {

constexpr StringRef NormsAndEnds = "re:.*(norm|embed_tokens|embed_in|lm_head|embed_out)";

/// The model is loaded in half precision, and trained so: there is no f32 copy.
static void readPrecision(const Key &top, Reading &run) {
  Key bf16 = top["bf16"];
  Key fp16 = top["fp16"];
  // An empty `bf16` is not its default, `auto`.
  bool isBf16 = !bf16.isWritten() || bf16.is("auto") ? !fp16.flag() : bf16.flag();
  if (isBf16 || top["bfloat16"].flag()) {
    run.set("dtype", "bf16", bf16);
    return run.set("autocast", "bf16", bf16);
  }
  bool isF16 = fp16.flag() || top["float16"].flag() || top["load_in_8bit"].flag();
  run.set("dtype", isF16 ? "f16" : "f32", fp16 ? fp16 : bf16);
  run.set("autocast", fp16.flag() ? "f16" : "", fp16);
  if (!isF16)
    run.offer(Saving::HalfPrecision, {{bf16.path, true}});
}

static void addTargets(const Key &top, Call &lora) {
  Key modules = top["lora_target_modules"];
  if (top["lora_target_linear"].flag()) {
    std::vector<std::string> names =
        modules.isList() ? modules.words() : std::vector<std::string>();
    names.insert(names.begin(), "all-linear");
    lora.texts("targets", names);
  } else if (modules && !modules.isList()) {
    lora.text("targets", modules.text());
  } else if (modules.isOn() || !top["lora_target_parameters"].isOn()) {
    lora.texts("targets", modules.words());
  } else {
    lora.code("targets", "[]");
  }
  lora.texts("target_parameters", top["lora_target_parameters"].words());
}

/// A list of integers, or a mapping of names to integers or to such lists.
static std::string integersAsCode(const Key &key, bool isTop = true) {
  if (!key.isOn() && isTop)
    return "";
  if (key.isMapping() && isTop)
    return "{" +
           joinMapped(key.items(),
                      [&](const Key &item) {
                        return stringLiteral(StringRef(item.path).drop_front(key.path.size() + 1)) +
                               ": " + integersAsCode(item, false);
                      }) +
           "}";
  auto spell = [](const Key &item) { return std::to_string(item.integer(0, 0)); };
  return key.isList() ? "[" + joinMapped(key.items(), spell) + "]" : spell(key);
}

static void readLora(const Key &top, Reading &run) {
  Key adapter = top["adapter"];
  Key rank = top["lora_r"];
  if (Key saved = top["lora_model_dir"])
    run.doubt(saved, "lora");
  else if (!rank && !run.isGiven("lora") && (adapter.is("lora") || adapter.is("qlora")))
    adapter.refuse("axolotl has no default for `lora_r`, which an adapter needs");
  Key objective = top["rl"];
  Call lora("LoRA");
  lora.integer("r", rank.integer(8));
  addTargets(top, lora);
  Key dropout = top["lora_dropout"];
  if (dropout.isOn() && top["lora_target_parameters"].isOn())
    dropout.refuse("with `lora_target_parameters`, `lora_dropout` must be 0");
  // TRL's preference trainers turn dropout off.
  if (!objective.isOn() || objective.is("grpo") || objective.is("gdpo"))
    lora.real("dropout", dropout.real(0));
  Key blocks = top["peft_layers_to_transform"];
  lora.texts("modules_to_save", top["lora_modules_to_save"].words())
      .code("layers_to_transform", blocks ? integersAsCode(blocks, false) : "")
      .texts("layers_pattern", top["peft_layers_pattern"].words())
      .code("rank_pattern", integersAsCode(top["lora_rank_pattern"]))
      .code("trainable_token_indices", integersAsCode(top["peft_trainable_token_indices"]))
      .flag("ensure_weight_tying", top["peft_ensure_weight_tying"].flag())
      .flag("use_dora", top["peft_use_dora"].flag());
  // TRL casts a quantized model's adapters down, and under FSDP axolotl casts any for it.
  bool isCastDown = objective.isOn() && !objective.is("orpo") && !objective.is("simpo") &&
                    !run.valueOf("quantize").empty();
  if (isCastDown || (objective.isOn() && usesFsdp(top)) ||
      !top["peft_autocast_adapter_dtype"].flag(true))
    lora.code("dtype", isCastDown ? "bf16" : run.valueOf("dtype"));
  run.set("lora", lora.str(), top.anyOf({"lora_target_modules", "lora_target_linear", "adapter"}));
  // Their patterns meet the names that peft has given, which no setting knows.
  run.doubtEach(top, {"unfrozen_parameters", "peft_layer_replication", "lora_on_cpu"});
  run.doubtEach(top["peft"], {"loftq_config"});
}

static void readQuantization(const Key &top, Reading &run) {
  Key adapter = top["adapter"];
  Key fourBits = top["load_in_4bit"];
  Key eightBits = top["load_in_8bit"];
  if (adapter.is("qlora") && (!fourBits.flag() || eightBits.flag()))
    adapter.refuse("`adapter: qlora` needs `load_in_4bit: true`, and no `load_in_8bit`");
  if (!fourBits.flag() && !eightBits.flag())
    return;
  if (!adapter.isOn())
    (fourBits.flag() ? fourBits : eightBits)
        .refuse("axolotl trains a quantized model only through an `adapter`");
  Key experts = top["quantize_moe_experts"];
  // peft makes f32 of all that is not quantized, and axolotl casts some of it back.
  bool isUpcast = !usesFsdp(top) && !top["deepspeed"] && !experts.flag();
  if (!adapter.is("qlora") && !eightBits.flag()) {
    run.note("axolotl quantizes to 4 bits only for `adapter: qlora`, so the weights count whole.");
    if (isUpcast)
      run.set("upcast", selectorList({"re:.*", "!" + NormsAndEnds.str()}), fourBits);
    return;
  }
  Key options = eightBits.flag() ? Key() : top["bnb_config_kwargs"];
  Call format(eightBits.flag()
                  ? "Int8"
                  : options["bnb_4bit_quant_type"].choice({"nf4", "fp4"}, "nf4").upper());
  if (!eightBits.flag())
    format.flag("double_quant", options["bnb_4bit_use_double_quant"].flag(true))
        .code("compute_dtype",
              readDTypeName(options["bnb_4bit_compute_dtype"], run.valueOf("dtype")));
  std::vector<std::string> skipped = options["llm_int8_skip_modules"].words();
  format.code("upcast", isUpcast ? "\"inner\"" : "False")
      .texts("skip", skipped)
      .flag("experts", experts.flag());
  run.set("quantize", format.str(), eightBits.flag() ? eightBits : fourBits);
}

/// axolotl takes each dot literally, unless `+` follows it. A range of rows still has the whole
/// weight's gradient.
static std::string unfrozenSelector(StringRef pattern) {
  if (auto [name, range] = pattern.rsplit('[');
      range.consume_back("]") && range.find_first_not_of("0123456789:") == StringRef::npos)
    pattern = name;
  std::string selector = "!re:";
  for (size_t at = 0; at < pattern.size(); ++at)
    selector +=
        pattern[at] == '.' && !pattern.substr(at).starts_with(".+") ? "\\." : pattern.substr(at, 1);
  return selector;
}

static void readFullTuning(const Key &top, Reading &run) {
  std::vector<std::string> frozen;
  Key unfrozen = top["unfrozen_parameters"];
  if (unfrozen.isOn())
    frozen.emplace_back("re:.*");
  for (const Key &pattern : unfrozen.items())
    frozen.push_back(unfrozenSelector(pattern.text()));
  if (top["freeze_mm_modules"].flag())
    frozen.emplace_back("re:(.*\\.)?(vision_(tower|model|encoder)|visual|audio_(tower|model)|"
                        "embed_(vision|audio)|multi_modal_projector)\\.");
  run.set("freeze", selectorList(frozen), unfrozen ? unfrozen : top["freeze_mm_modules"]);
  // It casts these to f32, and back only where something needs half precision.
  StringRef attention = run.valueOf("attention");
  if (run.valueOf("dtype") != "f32" && !usesFsdp(top) && !cutsCrossEntropy(top) &&
      (attention.empty() || attention == "sdpa" || attention == "eager"))
    run.set("upcast", selectorList({NormsAndEnds.str()}));
}

static void offerAdapters(const Key &top, Reading &run) {
  std::vector<KeyChange> changes;
  if (!top["adapter"].isOn()) {
    changes = {
        {"adapter", "lora"}, {"lora_r", 16}, {"lora_alpha", 32}, {"lora_target_linear", true}};
    if (top["unfrozen_parameters"].isOn())
      changes.push_back({"unfrozen_parameters", nullptr});
    run.offer(Saving::Lora, changes);
    changes.erase(changes.begin());
  }
  if (top["adapter"].is("qlora") || top["model_quantization_config"] || top["gptq"].flag())
    return;
  changes.insert(changes.begin(), {{"adapter", "qlora"}, {"load_in_4bit", true}});
  if (top["load_in_8bit"].flag())
    changes.push_back({"load_in_8bit", false});
  run.offer(Saving::Qlora, changes);
}

void readWeights(const Key &top, Reading &run) {
  readPrecision(top, run);
  readQuantization(top, run);
  Key adapter = top["adapter"];
  if (adapter.isOn())
    readLora(top, run);
  else
    readFullTuning(top, run);
  if (adapter.isOn() && !adapter.is("lora") && !adapter.is("qlora"))
    run.doubt(adapter, "lora");
  // A checkpoint's own MXFP4 is unpacked for training in any case.
  if (Key format = top["model_quantization_config"];
      format && !top["model_quantization_config_kwargs"]["dequantize"].flag())
    run.doubt(format, "quantize");
  run.doubtEach(top, {"fp32_norms", "use_onebitllms", "llama4_linearized_experts"});
  offerAdapters(top, run);
}

} // namespace willfit::recipe::axolotl
