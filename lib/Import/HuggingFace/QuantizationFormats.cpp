#include "Import/HuggingFace/QuantizationFormats.h"

#include <llvm/ADT/StringSwitch.h>

namespace willfit::huggingface {

constexpr int64_t LargestGroup = 1 << 20;

Format bitsAndBytesFormat(const Config &keys) {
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

Format groupedFormat(StringRef name, const Config &keys, int64_t usualBits, int64_t usualGroup) {
  int64_t bits = keys.size(keys.either(keys.either("bits", "w_bit"), "num_bits"), usualBits);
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
static Format fp8(const Config &keys, StringRef blockKey, bool hasBlocks, bool scalesInput) {
  auto [rows, columns] =
      keys.has(blockKey) ? keys.extent(blockKey, 1) : std::array<int64_t, 2>{128, 128};
  if (rows != columns || rows > LargestGroup)
    return {};
  Construction format{"FP8"};
  format.setText("block", hasBlocks ? literal(rows) : "None");
  if (scalesInput)
    format.set("input_scale", true);
  return format;
}

Format blockFp8Format(const Config &keys) {
  return fp8(keys, "weight_block_size", !keys.isNull("weight_block_size"),
             keys.word("activation_scheme", "") == "static");
}

Format rowFp8Format() { return Construction{"FP8", {{"per_row", "True"}}}; }

static Format nvfp4(const Config &keys) {
  Construction format{"NVFP4"};
  format.set("group", keys.has("group_size") ? keys.size("group_size", 1, 1, LargestGroup) : 16);
  return format;
}

Format modelOptFormat(const Config &keys) {
  std::string algorithm = keys.word("quant_algo", "").upper();
  if (algorithm == "FP8")
    return fp8(keys, "", false, true);
  if (algorithm == "FP8_PB_WO")
    return fp8(keys, "", true, false);
  if (algorithm == "FP8_PER_CHANNEL_PER_TOKEN")
    return rowFp8Format();
  if (algorithm == "NVFP4" || algorithm == "NVFP4_AWQ" || algorithm == "W4A16_NVFP4")
    return nvfp4(keys);
  return {};
}

Format compressedFormat(const Config &group) {
  if (!group.has("weights"))
    return {};
  Config weights = group.section("weights");
  int64_t bits = weights.size("num_bits", 8);
  if (weights.word("type", "int") != "float")
    return bits == 8 && group.has("input_activations") ? Construction{"Int8", {{"upcast", "False"}}}
                                                       : groupedFormat("AWQ", weights, 8, -1);
  if (bits == 8 && weights.word("strategy", "") == "channel")
    return rowFp8Format();
  if (bits == 8 && !weights.has("group_size"))
    return fp8(weights, "block_structure", weights.has("block_structure"), false);
  if (bits == 4)
    return weights.optionalSize("group_size") == 32 ? Construction{"MXFP4"} : nvfp4(weights);
  return {};
}

} // namespace willfit::huggingface
