#include "Import/HuggingFace/QuantizationConfig.h"

#include "Import/HuggingFace/Construction.h"
#include "Import/Names.h"
#include "Support/Text.h"

#include <llvm/ADT/StringSwitch.h>

namespace willfit::huggingface {
namespace {

constexpr int64_t LargestGroup = 1 << 20;
constexpr size_t LongestName = 100;

/// Nothing for a variant that `quantize` has no value for.
using Format = std::optional<Construction>;

Format bitsAndBytes(const Config &keys) {
  if (keys.flag(keys.either("load_in_8bit", "_load_in_8bit"), false))
    return keys.flag("llm_int8_has_fp16_weight", false) ? Format() : Construction{"Int8"};
  if (!keys.flag(keys.either("load_in_4bit", "_load_in_4bit"), false))
    return {};
  StringRef type = keys.word("bnb_4bit_quant_type", "fp4");
  if (type != "nf4" && type != "fp4")
    keys.reject("bnb_4bit_quant_type", "`nf4` or `fp4`");
  StringRef dtype = llvm::StringSwitch<StringRef>(keys.word("bnb_4bit_compute_dtype", "float32"))
                        .Case("float32", "f32")
                        .Case("bfloat16", "bf16")
                        .Case("float16", "f16")
                        .Default("");
  if (dtype.empty())
    keys.reject("bnb_4bit_compute_dtype", "`float32`, `bfloat16` or `float16`");
  Construction format{type == "nf4" ? "NF4" : "FP4"};
  format.set("double_quant", keys.flag("bnb_4bit_use_double_quant", false));
  format.setText("compute_dtype", dtype.str());
  return format;
}

/// A group of -1 is a whole row.
Format grouped(StringRef name, const Config &keys, StringRef bitsKey, int64_t usualGroup) {
  int64_t bits = keys.size(bitsKey, 4);
  StringRef groupKey = keys.either("group_size", "q_group_size");
  int64_t group = keys.has(groupKey) ? keys.size(groupKey, 1, -1, LargestGroup) : usualGroup;
  if (group == 0)
    keys.reject(groupKey, "a positive integer, or -1");
  if (!llvm::is_contained({2, 3, 4, 8}, bits))
    return {};
  Construction format{name};
  format.set("bits", bits);
  format.set("group", group);
  return format;
}

/// Without a block, a matrix has one scale.
Format fp8(const Config &keys, StringRef blockKey, bool hasBlocks) {
  auto [rows, columns] =
      keys.has(blockKey) ? keys.extent(blockKey, 1) : std::array<int64_t, 2>{128, 128};
  if (rows != columns || rows > LargestGroup)
    return {};
  Construction format{"FP8"};
  format.setText("block", hasBlocks ? literal(rows) : "None");
  return format;
}

Format compressedTensors(const Config &keys, std::vector<std::string> &notes) {
  Config groups = keys.section("config_groups");
  if (groups.keyCount() != 1)
    return {};
  Config group = groups.section(groups.firstKey());
  if (!group.has("weights") || group.words("targets") != std::vector<StringRef>{"Linear"})
    return {};
  Config weights = group.section("weights");
  int64_t bits = weights.size("num_bits", 8);
  bool isFloat = weights.word("type", "int") == "float";
  Format format;
  if (isFloat && bits == 8)
    format = fp8(weights, "block_structure", weights.has("block_structure"));
  else if (isFloat && bits == 4 && weights.optionalSize("group_size") == 32)
    format = Construction{"MXFP4"};
  else if (!isFloat && bits == 8 && group.has("input_activations"))
    format = Construction{"Int8"};
  else if (!isFloat)
    format = grouped("AWQ", weights, "num_bits", -1);
  if (format)
    notes.push_back(fmt::format("The config's compressed-tensors scheme is counted as `{}`, whose "
                                "scales and zero points may differ a little.",
                                format->type));
  return format;
}

Format readFormat(StringRef method, const Config &keys, std::vector<std::string> &notes) {
  if (method == "bitsandbytes")
    return bitsAndBytes(keys);
  if (method == "gptq" || method == "awq")
    return grouped(method == "gptq" ? "GPTQ" : "AWQ", keys, keys.either("bits", "w_bit"), 128);
  if (method == "fp8")
    return fp8(keys, "weight_block_size", !keys.isNull("weight_block_size"));
  if (method == "mxfp4")
    return Construction{"MXFP4"};
  if (method == "compressed-tensors")
    return compressedTensors(keys, notes);
  return {};
}

} // namespace

std::string readQuantization(const Config &config, std::vector<std::string> &notes) {
  if (!config.has("quantization_config"))
    return config.has("text_config") ? readQuantization(config.section("text_config"), notes) : "";
  Config keys = config.section("quantization_config");
  // The first bitsandbytes checkpoints name no method.
  bool isOld = keys.has("load_in_4bit") || keys.has("load_in_8bit");
  std::string method = keys.word("quant_method", isOld ? "bitsandbytes" : "").lower();
  if (keys.flag("dequantize", false))
    return "";
  Format format = readFormat(method, keys, notes);
  if (!format) {
    notes.push_back(fmt::format("The config's `quantization_config` is not applied: this `{}` "
                                "scheme is unknown. Unless `quantize` is set, the weights count in "
                                "full.",
                                StringRef(method).take_front(LongestName)));
    return "";
  }
  for (StringRef key :
       {"modules_in_block_to_quantize", "modules_to_convert", "dynamic", "kv_cache_scheme"})
    if (keys.has(key))
      notes.push_back(fmt::format("The config's `quantization_config.{}` is not applied.", key));
  if (keys.flag("lm_head", false))
    notes.emplace_back("The config's `quantization_config.lm_head` is not applied.");
  std::vector<StringRef> skipped;
  for (StringRef key :
       {"modules_to_not_convert", "llm_int8_skip_modules", "ignore", "ignored_layers"})
    llvm::append_range(skipped, keys.words(key));
  if (!skipped.empty())
    format->setText("skip", "[" + joinMapped(skipped, stringLiteral) + "]");
  return format->str();
}

} // namespace willfit::huggingface
