#include "Import/HuggingFace/QuantizationConfig.h"

#include "Adapt/Names.h"
#include "Import/HuggingFace/QuantizationFormats.h"
#include "Import/Names.h"
#include "Support/Text.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>

namespace willfit::huggingface {
namespace {

constexpr size_t LongestMethod = 100;

/// A format, and the layers that it is for, by their names in the checkpoint.
struct StoredScheme {
  Format format;
  std::vector<std::string> only = {};
  std::vector<std::string> skipped = {};
  /// More arguments, each `True` or `False`.
  std::vector<std::pair<StringRef, bool>> switches = {};
};

using StoredSchemes = std::vector<StoredScheme>;

/// A part of a path that transformers renames as it loads, in the types that begin so.
struct Renaming {
  StringRef modelType;
  StringRef stored;
  StringRef loaded;
};

constexpr auto Renamings = std::to_array<Renaming>({{"mixtral", "block_sparse_moe", "mlp"},
                                                    {"minimax", "block_sparse_moe", "mlp"},
                                                    {"phimoe", "block_sparse_moe", "mlp"},
                                                    {"deepseek_v4", "attn", "self_attn"},
                                                    {"deepseek_v4", "ffn", "mlp"},
                                                    {"deepseek_v4", "head", "lm_head"}});

/// What a layer of the checkpoint is called in the model. A stack stands for each of its
/// experts, and the wrappers before the blocks, which differ in their order, are left out.
std::string loadedName(StringRef name, StringRef modelType) {
  if (name.starts_with("re:"))
    return name.str();
  for (StringRef wrapper : {"language_model.model.", "language_model.", "backbone."})
    if (name.consume_front(wrapper))
      break;
  if (auto [stack, rest] = name.split("experts."); !rest.empty() && llvm::isDigit(rest.front()))
    name = name.take_front(stack.size() + strlen("experts"));
  auto rename = [&](StringRef part) {
    for (const Renaming &each : Renamings)
      if (part.rtrim('*') == each.stored && modelType.starts_with(each.modelType))
        return (each.loaded + part.drop_front(each.stored.size())).str();
    return part.str();
  };
  return joinMapped(llvm::split(name, '.'), rename, ".");
}

std::string writeNames(ArrayRef<std::string> stored, StringRef modelType) {
  std::vector<std::string> names;
  llvm::StringSet<> seen;
  for (StringRef each : stored)
    if (std::string name = loadedName(each, modelType); seen.insert(name).second)
      names.push_back(stringLiteral(name));
  return "[" + llvm::join(names, ", ") + "]";
}

std::vector<std::string> listed(const Config &keys, ArrayRef<StringRef> lists) {
  std::vector<std::string> names;
  for (StringRef key : lists)
    for (StringRef name : keys.words(key))
      names.push_back(name.str());
  return names;
}

/// transformers reads a name in these lists as a regular expression for the start of a path. And a
/// list takes the place of its own, which is what spares the head.
StoredScheme withTransformersSkips(Format format, const Config &keys, bool sparesHead = false) {
  StringRef key = keys.either("modules_to_not_convert", "llm_int8_skip_modules");
  StoredScheme scheme{std::move(format), {}, listed(keys, {key})};
  for (std::string &name : scheme.skipped)
    if (StringRef(name).starts_with("re:"))
      continue;
    else if (name.find_first_of("\\()[]|^$+?") != std::string::npos || name.starts_with("."))
      name.insert(0, "re:");
    else if (StringRef(name).contains('.') && llvm::isDigit(name.back()))
      name += '*';
  auto namesHead = [](StringRef name) { return name.contains("lm_head"); };
  if (!sparesHead && keys.has(key) && llvm::none_of(scheme.skipped, namesHead))
    scheme.switches.emplace_back("head", true);
  llvm::append_range(scheme.skipped, listed(keys, {"ignored_layers"}));
  if (!keys.has("quantized_layers"))
    llvm::append_range(scheme.skipped, listed(keys, {"ignore"}));
  return scheme;
}

/// `dynamic` maps regular expressions to other sizes, or after `-:` to no quantization.
StoredSchemes gptqSchemes(const Config &keys, const Config &config) {
  StoredScheme usual = withTransformersSkips(groupedFormat("GPTQ", keys, 4, 128), keys, true);
  if (keys.flag("lm_head", false))
    usual.switches.emplace_back("head", true);
  // Only the language model's blocks are calibrated.
  if (config.has("vision_config"))
    llvm::append_values(usual.skipped, "visual", "vision*", "*projector");
  if (constexpr StringRef Key = "modules_in_block_to_quantize"; keys.has(Key)) {
    std::vector<std::vector<std::string>> stages;
    if (llvm::json::Path::Root root; !llvm::json::fromJSON(keys[Key], stages, root))
      keys.reject(Key, "a list of lists of strings");
    for (const std::vector<std::string> &stage : stages)
      llvm::append_range(usual.only, stage);
  }
  StoredSchemes schemes;
  Config overrides = keys.section("dynamic");
  for (StringRef key : overrides.keyNames()) {
    StringRef pattern = key;
    if (pattern.consume_front("-:")) {
      usual.skipped.push_back("re:" + pattern.str());
      continue;
    }
    pattern.consume_front("+:");
    int64_t group = keys.has("group_size") ? keys.size("group_size", 1, -1) : 128;
    schemes.push_back({groupedFormat("GPTQ", overrides.section(key), keys.size("bits", 4), group),
                       {"re:" + pattern.str()}});
  }
  for (StoredScheme &scheme : schemes)
    scheme.skipped = usual.skipped;
  schemes.push_back(usual);
  return schemes;
}

/// Under mixed precision each layer is listed with its own algorithm.
StoredSchemes modelOptSchemes(const Config &keys) {
  std::vector<std::string> skipped = listed(keys, {"ignore", "exclude_modules"});
  if (!keys.has("quantized_layers"))
    return {{modelOptFormat(keys), {}, skipped}};
  llvm::MapVector<std::string, StoredScheme, llvm::StringMap<unsigned>> byFormat;
  Config layers = keys.section("quantized_layers");
  for (StringRef name : layers.keyNames()) {
    Format format = modelOptFormat(layers.section(name));
    StoredScheme &scheme = byFormat[format ? format->str() : ""];
    scheme.format = format;
    scheme.only.push_back(name.str());
  }
  return {llvm::make_second_range(byFormat).begin(), llvm::make_second_range(byFormat).end()};
}

StoredSchemes compressedSchemes(const Config &keys, std::vector<std::string> &notes) {
  StoredSchemes schemes;
  Config groups = keys.section("config_groups");
  bool isUnpacked = false;
  for (StringRef name : groups.keyNames()) {
    // A list here is the targets of a preset, which the library never saves so.
    if (!groups[name].getAsObject())
      return {};
    Config group = groups.section(name);
    StoredScheme scheme{compressedFormat(group), listed(group, {"targets"}),
                        listed(keys, {"ignore"})};
    if (llvm::is_contained(scheme.only, "Linear"))
      scheme.only.clear();
    bool hasKernels = scheme.format && scheme.format->type == "FP8" &&
                      keys.flag("use_optimized_inference", false) &&
                      keys.flag("run_compressed", true);
    scheme.switches.emplace_back(hasKernels ? "experts" : "dequantize", !hasKernels);
    isUnpacked |= !hasKernels;
    // A group that names its layers goes before one for every `Linear`.
    schemes.insert(scheme.only.empty() ? schemes.end() : schemes.begin(), scheme);
  }
  if (isUnpacked && !schemes.empty())
    notes.emplace_back("transformers unpacks a compressed-tensors checkpoint at its first call. To "
                       "count it as a server holds it, give `quantize` the same value with "
                       "`experts=True` in place of `dequantize=True`.");
  return schemes;
}

StoredSchemes readSchemes(StringRef method, const Config &keys, const Config &config,
                          std::vector<std::string> &notes) {
  if (method == "bitsandbytes")
    return {withTransformersSkips(bitsAndBytesFormat(keys), keys)};
  if (method == "gptq")
    return gptqSchemes(keys, config);
  if (method == "awq")
    return {withTransformersSkips(groupedFormat("AWQ", keys, 4, 128), keys, true)};
  if (method == "mxfp4")
    return {withTransformersSkips(Construction{"MXFP4"}, keys, true)};
  if (method == "compressed-tensors")
    return compressedSchemes(keys, notes);
  if (method == "fbgemm_fp8") {
    notes.emplace_back("transformers loads `fbgemm_fp8` only from compute capability 9.0.");
    StoredScheme scheme = withTransformersSkips(rowFp8Format(), keys);
    scheme.switches.emplace_back("experts", config.word("model_type", "").starts_with("llama4"));
    return {scheme};
  }
  if (method == "modelopt") {
    notes.emplace_back("transformers 5.17 cannot load ModelOpt's formats by itself. The weights "
                       "count as they are stored.");
    return modelOptSchemes(keys);
  }
  if (method != "fp8")
    return {};
  StoredSchemes schemes = keys.has("quantized_layers") ? modelOptSchemes(keys) : StoredSchemes();
  StoredScheme rest = withTransformersSkips(blockFp8Format(keys), keys);
  // DeepSeek-V4's experts have four bits, and a scale of one byte for each 32.
  if (schemes.empty() && config.word("expert_dtype", "") == "fp4")
    schemes.push_back({Construction{"MXFP4"}, {"experts"}, rest.skipped});
  schemes.push_back(rest);
  return schemes;
}

bool canBeWritten(const StoredScheme &scheme) {
  auto isReadable = [](StringRef name) {
    return !name.consume_front("re:") || pythonRegex("^(" + name.str() + ")").isValid();
  };
  return scheme.format && llvm::all_of(scheme.only, isReadable) &&
         llvm::all_of(scheme.skipped, isReadable);
}

std::string writeScheme(const StoredScheme &scheme, StringRef modelType) {
  Construction call = scheme.format.value_or(Construction());
  for (auto [name, isOn] : scheme.switches)
    call.set(name, isOn);
  for (auto [name, layers] : {std::pair{"only", &scheme.only}, {"skip", &scheme.skipped}})
    if (!layers->empty())
      call.setText(name, writeNames(*layers, modelType));
  return call.str();
}

/// The first bitsandbytes checkpoints name none, and nor did ModelOpt's.
std::string methodOf(const Config &keys) {
  std::string method = keys.word("quant_method", "").lower();
  if (method.empty() && (keys.has("load_in_4bit") || keys.has("load_in_8bit")))
    return "bitsandbytes";
  return (method.empty() && keys.has("quant_algo")) || method.starts_with("modelopt") ? "modelopt"
                                                                                      : method;
}

} // namespace

Quantization readQuantization(const Config &config, Remarks &remarks) {
  constexpr StringRef Key = "quantization_config";
  Config keys = (config.has(Key) ? config : config.section("text_config")).section(Key);
  if (!config.has(Key) && keys.keyNames().empty())
    return {};
  std::string method = methodOf(keys);
  Quantization found;
  // Such a config may name no dtype, as gpt-oss's does not.
  if (llvm::is_contained({"mxfp4", "fp8", "fbgemm_fp8", "modelopt"}, method))
    found.usualDType = "bfloat16";
  if (keys.flag("dequantize", false))
    return found;
  std::vector<std::string> notes;
  StoredSchemes schemes = readSchemes(method, keys, config, notes);
  if (schemes.empty() || !llvm::all_of(schemes, canBeWritten)) {
    remarks.note(fmt::format("The config's `quantization_config` is not applied: this `{}` "
                             "scheme is unknown. Unless `quantize` is set, the weights count in "
                             "full.",
                             StringRef(method).take_front(LongestMethod)));
    return found;
  }
  for (const std::string &note : notes) {
    remarks.note(note);
    remarks.unlessServing();
  }
  if (keys.has("modules_to_convert"))
    remarks.doubt("the config's `quantization_config.modules_to_convert` is not applied");
  for (StringRef key : {"kv_cache_scheme", "kv_cache_quant_algo"})
    if (keys.has(key))
      remarks.note(fmt::format("The config's `quantization_config.{}` is not applied.", key));
  found.setting = joinMapped(schemes, [&](const StoredScheme &scheme) {
    return writeScheme(scheme, config.word("model_type", ""));
  });
  if (schemes.size() > 1)
    found.setting = "[" + found.setting + "]";
  return found;
}

} // namespace willfit::huggingface
