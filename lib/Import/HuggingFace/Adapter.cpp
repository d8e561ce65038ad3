#include "Import/HuggingFace/Adapter.h"

#include "Import/HuggingFace/Config.h"
#include "Import/HuggingFace/Construction.h"
#include "Import/Json.h"
#include "Import/Names.h"
#include "Ops/Core/Registry.h"
#include "Support/Text.h"

#include <llvm/ADT/StringSwitch.h>

#include <cmath>

namespace willfit::huggingface {

static std::string writeJson(const llvm::json::Value &value) {
  if (const llvm::json::Array *items = value.getAsArray())
    return "[" + joinMapped(*items, writeJson) + "]";
  if (const llvm::json::Object *object = value.getAsObject()) {
    auto writeEntry = [&](StringRef key) {
      return stringLiteral(key) + ": " + writeJson(*object->get(key));
    };
    return "{" + joinMapped(Config(*object).keyNames(), writeEntry) + "}";
  }
  if (std::optional<StringRef> text = value.getAsString())
    return stringLiteral(*text);
  if (std::optional<bool> truth = value.getAsBoolean())
    return literal(*truth);
  if (std::optional<int64_t> integer = value.getAsInteger())
    return literal(*integer);
  std::optional<double> number = value.getAsNumber();
  return number && std::isfinite(*number) ? literal(*number) : "None";
}

std::optional<BaseModel> findBaseModel(const ForeignFile &file) {
  if (!looksLikeJson(file.bytes) ||
      !(file.path.ends_with("adapter_config.json") || file.bytes.contains("\"peft_type\"")))
    return std::nullopt;
  llvm::json::Object json = parseJsonObject(file.bytes);
  Config keys(json);
  if (!keys.has("peft_type") || keys.has("model_type"))
    return std::nullopt;
  return BaseModel{keys.word("base_model_name_or_path", "").str(), keys.word("revision", "").str()};
}

std::string writeLora(StringRef adapter) {
  llvm::json::Object json = parseJsonObject(adapter);
  Config keys(json);
  if (keys.word("peft_type", "") != "LORA")
    keys.reject("peft_type", "`LORA`, the one kind of adapter that is counted");
  if (llvm::is_contained(keys.keyNames(), "r") && !keys["r"].getAsInteger())
    keys.reject("r", "a positive integer");
  const Signature &signature = Registry::get().findFunction("LoraConfig", Python)->signature;
  Construction call{"LoraConfig"};
  std::vector<StringRef> unknown;
  for (StringRef key : keys.keyNames()) {
    std::string text = writeJson(keys[key]);
    // These say where the adapter came from, or only scale it.
    if (llvm::is_contained({"peft_type", "peft_version", "base_model_name_or_path", "revision",
                            "auto_mapping", "inference_mode", "megatron_core", "qalora_group_size",
                            "alpha_pattern"},
                           key) ||
        (llvm::is_contained({"None", "False", "{}", "[]"}, text) &&
         !(key == "target_modules" && text == "[]")))
      continue;
    if (signature.find(key) && key != "unknown_keys")
      call.setText(key, text);
    else
      unknown.push_back(key);
  }
  if (!unknown.empty())
    call.setText("unknown_keys", "[" + joinMapped(unknown, stringLiteral) + "]");
  return call.str();
}

void chooseHead(llvm::json::Object &base, StringRef adapter) {
  llvm::json::Object json = parseJsonObject(adapter);
  Config keys(json);
  std::vector<StringRef> architectures = Config(base).words("architectures");
  std::string name = keys.section("auto_mapping").word("base_model_class", "").str();
  StringRef suffix = llvm::StringSwitch<StringRef>(keys.word("task_type", ""))
                         .Case("SEQ_CLS", "ForSequenceClassification")
                         .Case("TOKEN_CLS", "ForTokenClassification")
                         .Case("QUESTION_ANS", "ForQuestionAnswering")
                         .Case("FEATURE_EXTRACTION", "Model")
                         .Default("");
  if (!suffix.empty() && !architectures.empty()) {
    StringRef prefix = architectures.front().rsplit("For").first;
    for (StringRef ending : {"Model", "LMHead", "With"})
      prefix.consume_back(ending);
    name = (prefix + suffix).str();
  }
  if (!name.empty())
    base["architectures"] = llvm::json::Array{name};
}

} // namespace willfit::huggingface
