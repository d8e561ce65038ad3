// `model_type` picks the zoo's model that reads the config. That gives the family's classes, as
// `HfClasses` in zoo:hf_config lays them out, and `architectures` picks the one that is written.
#include "Import/HuggingFace/HuggingFace.h"

#include "Import/HuggingFace/Families.h"
#include "Import/HuggingFace/HeadCopy.h"
#include "Import/HuggingFace/QuantizationConfig.h"
#include "Import/Names.h"
#include "Ops/Python/Python.h"
#include "Support/Text.h"

namespace willfit {

using namespace huggingface;

namespace {

constexpr StringRef OtherWay =
    "a model of another kind can be traced with `willfit import --torch`";

/// The config may still be traced.
struct NotInZoo {
  std::string reason;
};

struct Architecture {
  std::string name;
  /// A head, or a pair of one and its own names for layers.
  Object head;
  bool isBare;
};

std::vector<Architecture> architecturesIn(const Object &classes) {
  StringRef prefix = python::getItem(classes, "prefix").string("a prefix");
  std::vector<Architecture> all;
  for (StringRef group : {"bare", "heads"})
    for (const auto &[suffix, head] : entriesOf(python::getItem(classes, group)))
      all.push_back({(prefix + suffix).str(), head, group == "bare"});
  return all;
}

/// Case is ignored, since early checkpoints say `LLaMAForCausalLM`.
Architecture findArchitecture(const Object &classes, ArrayRef<StringRef> wanted) {
  std::vector<Architecture> all = architecturesIn(classes);
  std::vector<StringRef> known;
  for (const Architecture &each : all)
    if (wanted.empty() || wanted.front().equals_insensitive(known.emplace_back(each.name)))
      return each;
  throw NotInZoo{fmt::format("its architecture {} is none of {}",
                             stringLiteral(wanted.front().take_front(100)), alternatives(known))};
}

/// Whether a class is named after the type, as `Gemma3ForCausalLM` is after `gemma3_text`.
bool isNamedAfter(StringRef className, StringRef type) {
  auto squeeze = [](StringRef name) {
    std::string letters = name.lower();
    llvm::erase_if(letters, [](char c) { return c == '_' || c == '-'; });
    return letters;
  };
  type.consume_back("_text");
  std::string name = squeeze(className);
  StringRef rest = name;
  if (!rest.consume_front(squeeze(type)))
    return false;
  rest.consume_front("text");
  return rest.starts_with("for") ||
         llvm::is_contained({"model", "lmheadmodel", "encodermodel"}, rest);
}

bool hasClass(const ModelFamily &family, StringRef className, const Config &config) {
  if (!isNamedAfter(className, family.type))
    return false;
  Binder binder(family.zooFile);
  return llvm::any_of(
      architecturesIn(binder.read(family.reader.str() + "()", config)),
      [&](const Architecture &each) { return className.equals_insensitive(each.name); });
}

/// A type that the zoo lacks is of the family that has its class.
ModelFamily findFamily(const Config &config, ArrayRef<StringRef> architectures) {
  StringRef type = config.word("model_type", "");
  std::vector<ModelFamily> families = allFamilies();
  for (const ModelFamily &family : families)
    if (family.type == type)
      return family;
  for (const ModelFamily &family : families)
    if (!architectures.empty() && hasClass(family, architectures.front(), config))
      return family;
  throw NotInZoo{fmt::format("the zoo has no family with the `model_type` {}",
                             stringLiteral(type.take_front(100)))};
}

/// Empty for f32, in which the zoo is written.
StringRef storedDType(const Config &config, StringRef fallback) {
  StringRef key = config.either("torch_dtype", "dtype");
  if (!config.has(key) && config.has("text_config"))
    return storedDType(config.section("text_config"), fallback);
  static constexpr auto Names =
      std::to_array<std::pair<StringRef, StringRef>>({{"float32", ""},
                                                      {"auto", ""},
                                                      {"bfloat16", "bf16"},
                                                      {"float16", "f16"},
                                                      {"float64", "f64"}});
  StringRef stored = config.word(key, fallback);
  stored.consume_front("torch.");
  for (auto [name, dtype] : Names)
    if (name == stored)
      return dtype;
  config.reject(key, "`float32`, `bfloat16`, `float16` or `float64`");
}

/// Keys of every family that change what transformers builds or keeps.
void readCommonKeys(const Config &config, Remarks &remarks) {
  if (config.flag("add_cross_attention", false))
    refuse("`add_cross_attention` makes it half of a larger model; {}", OtherWay);
  if (config.has("is_causal") && !config.flag("is_causal", true))
    remarks.doubt("the config's `is_causal` is not applied");
  for (StringRef key : {"output_hidden_states", "output_attentions"})
    if (config.flag(key, false))
      remarks.doubt(fmt::format("the config's `{}` is not applied", key));
  StringRef key = config.either("attn_implementation", "_attn_implementation");
  StringRef attention = config.word(key, "sdpa");
  if (attention == "sdpa")
    return;
  if (attention.contains("flash"))
    remarks.note(
        fmt::format("The config's `{}` is not applied: attention is transformers' default.", key));
  else
    remarks.doubt(fmt::format("the config's `{}` is not applied", key));
  remarks.unlessServing();
}

std::string writePreamble(StringRef className, ArrayRef<StringRef> files, const Object &classes) {
  std::string text = fmt::format("# transformers' {}, from its config.json.\n", className);
  for (std::shared_ptr<Sequence> comments = python::iterate(python::getItem(classes, "comments"));
       const Object &comment : comments->items)
    text += fmt::format("# {}\n", comment.string("a comment"));
  for (StringRef file : files)
    text += fmt::format("import zoo.{}\n", file);
  text += "\n";
  for (const auto &[name, size] : entriesOf(python::getItem(classes, "dims")))
    text += fmt::format("dim {} = {}\n", name, writeValue(size));
  return text;
}

std::string writeScenario(std::string settings, const Config &config,
                          const Quantization &quantization, StringRef lora) {
  if (StringRef dtype = storedDType(config, quantization.usualDType); !dtype.empty())
    settings += fmt::format("  dtype = {}\n", dtype);
  if (!quantization.setting.empty())
    settings += fmt::format("  quantize = {}\n", quantization.setting);
  if (!lora.empty())
    settings += fmt::format("  lora = {}\n", lora);
  return settings.empty() ? "" : fmt::format("\nscenario stored {{\n{}}}\n", settings);
}

std::string importFromZoo(const Config &config, const ConfigAdditions &additions) {
  std::vector<StringRef> architectures = config.words("architectures");
  ModelFamily family = findFamily(config, architectures);
  Binder binder(family.zooFile);
  Object classes = binder.read(family.reader.str() + "()", config);
  auto [name, head, isBare] = findArchitecture(classes, architectures);
  Remarks remarks = additions.remarks;
  for (const std::string &note : binder.notes())
    remarks.note(note);
  for (const std::string &doubt : binder.doubts())
    remarks.doubt(doubt);
  if (StringRef type = config.word("model_type", ""); type != family.type)
    remarks.note(fmt::format("The `model_type` `{}` is unknown, so the model is taken to be "
                             "transformers' {}, which `architectures` names.",
                             printable(validUtf8(type.take_front(100))), name));
  readCommonKeys(config, remarks);
  if (architectures.empty() && isBare)
    remarks.note("The config has no `architectures`, so the model has no head.");
  Quantization quantization = readQuantization(config, remarks);

  std::string text = writePreamble(name, binder.files(), classes);
  std::string settings;
  // A backbone is the root itself, unless a model is needed to hold the remarks.
  if (isBare && remarks.statements.empty()) {
    settings +=
        fmt::format("  model = {}\n", writeValue(head.instance()->hyperparameters[BackboneName]));
  } else {
    if (isBare)
      name = python::getItem(classes, "prefix").string("a prefix").str() + "Backbone";
    const Sequence *pair = head.shared<Sequence>();
    llvm::StringMap<std::string> renamed;
    for (const Object &names : {python::getItem(classes, "names"), pair ? pair->items[1] : None()})
      for (const auto &[from, to] : entriesOf(names))
        renamed[from] = to.string("a layer's name").str();
    const Instance &model = *(pair ? pair->items[0] : head).instance();
    text += "\n" + copyHead(model, name, std::move(renamed), remarks.statements, binder, config);
  }
  if (Object limit = binder.outputOf("HfContextConfig"); limit.isInteger())
    settings += fmt::format("  context_length = {}\n", writeValue(limit));
  return text + writeScenario(settings, config, quantization, additions.lora);
}

/// Nothing if the type spells it in a way of its own.
std::string writeContextLength(const Config &config) try {
  Binder binder("hf_config");
  Object limit = binder.read("HfContextConfig()",
                             config.has("text_config") ? config.section("text_config") : config);
  return limit.isInteger() ? fmt::format("  context_length = {}\n", writeValue(limit)) : "";
} catch (const ImportError &) {
  return "";
}

std::string importByTracing(const Config &config, const ConfigTracer &trace, StringRef reason,
                            const ConfigAdditions &additions) {
  if (!trace)
    refuse("{}; {}", reason, OtherWay);
  Remarks remarks = additions.remarks;
  readCommonKeys(config, remarks);
  std::string scenario = writeScenario(writeContextLength(config), config,
                                       readQuantization(config, remarks), additions.lora);
  std::string text = trace(reason);
  // They join the root's own.
  for (const std::string &statement : remarks.statements)
    text.insert(std::min(text.rfind("\nnote("), text.size()), "\n" + statement);
  return text + scenario;
}

} // namespace

std::string importHuggingFace(const llvm::json::Object &json, const ConfigTracer &trace,
                              const ConfigAdditions &additions) {
  Config config(json);
  try {
    return importFromZoo(config, additions);
  } catch (const NotInZoo &missing) {
    return importByTracing(config, trace, missing.reason, additions);
  }
}

} // namespace willfit
