#include "Import/Keras/Config.h"

#include "IR/DType.h"
#include "Import/Names.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

#include <cmath>

namespace willfit::keras {

Spec::Spec(const json::Value &value) : entry(value.getAsObject()) {
  std::optional<StringRef> type = entry ? entry->getString("class_name") : std::nullopt;
  if (!type)
    refuse("one of its layers has no `class_name`");
  if (!entry->getObject("config"))
    refuse("its layer of class {} has no `config`", quoted(*type));
  *this = Spec(*entry, *type, *entry->getObject("config"));
}

Spec::Spec(const json::Object &entry, StringRef className, const json::Object &config)
    : entry(&entry), config(&config), className(className.substr(className.rfind('>') + 1)),
      name(entry.getString("name").value_or(config.getString("name").value_or(className))) {}

const json::Value *Spec::find(StringRef key) const {
  const json::Value *value = config->get(key);
  return value && !value->getAsNull() ? value : nullptr;
}

bool Spec::flag(StringRef key) const { return config->getBoolean(key).value_or(false); }

bool Spec::isModel() const {
  return isOneOf(className, "Sequential Functional Pipeline") ||
         (find("layers") && (className == "Model" || find("input_layers")));
}

bool Spec::isForeign() const {
  if (!entry->get("module"))
    return entry->getString("class_name").value_or("").contains('>');
  return !isOneOf(entry->getString("module").value_or("").split('.').first,
                  "keras tf_keras keras_core tensorflow");
}

std::string dtypeName(StringRef kerasName) {
  std::optional<DType> dtype = findDType(llvm::StringSwitch<StringRef>(kerasName)
                                             .Case("uint16", "int16")
                                             .Case("uint32", "int32")
                                             .Case("uint64", "int64")
                                             .Default(kerasName));
  return dtype ? info(*dtype).name.str() : "";
}

bool isFloatName(StringRef dtype) { return isOneOf(dtype, "f16 bf16 f32 f64"); }

Policy policyOf(const Spec &layer) {
  const json::Value *value = layer.find("dtype");
  if (!value)
    return {};
  StringRef name = value->getAsString().value_or("?");
  const json::Object *object = value->getAsObject();
  const json::Object *config = object ? object->getObject("config") : nullptr;
  if (config)
    name = config->getString("name").value_or(config->getString("mode").value_or("?"));
  StringRef compute = name;
  bool isInt8 = compute.consume_front("int8_from_");
  if (config && config->getString("mode") == "int8") {
    isInt8 = true;
    compute = config->getString("source_name").value_or("float32");
  }
  bool isMixed = compute.consume_front("mixed_");
  std::string dtype = dtypeName(compute);
  if (dtype.empty())
    return {.unknown = name.empty() ? "?" : name.str()};
  return {dtype, isMixed || !isFloatName(dtype) ? "f32" : dtype, isInt8};
}

const json::Array *itemsOf(const json::Value *value) {
  const json::Object *object = value ? value->getAsObject() : nullptr;
  if (!object)
    return value ? value->getAsArray() : nullptr;
  if (!isOneOf(object->getString("class_name").value_or(""), "__tuple__ TensorShape"))
    return nullptr;
  const json::Object *config = object->getObject("config");
  return config ? config->getArray("value") : object->getArray("items");
}

std::optional<std::string> literal(const json::Value &value) {
  if (value.getAsNull())
    return "None";
  if (std::optional<bool> truth = value.getAsBoolean())
    return *truth ? "True" : "False";
  if (std::optional<int64_t> integer = value.getAsInteger())
    return std::to_string(*integer);
  if (std::optional<double> real = value.getAsNumber())
    return std::isfinite(*real) ? std::optional(fmt::format("{:.7g}", *real)) : std::nullopt;
  if (std::optional<StringRef> text = value.getAsString())
    return stringLiteral(*text);
  const json::Array *items = itemsOf(&value);
  if (!items) {
    const json::Object *object = value.getAsObject();
    const json::Object *config = object->getObject("config");
    bool isArray = isOneOf(object->getString("class_name").value_or(""), "__numpy__ __tensor__");
    return isArray && config && config->get("value") ? literal(*config->get("value"))
                                                     : std::nullopt;
  }
  std::vector<std::string> parts;
  for (const json::Value &item : *items) {
    std::optional<std::string> part = literal(item);
    if (!part)
      return std::nullopt;
    parts.push_back(*part);
  }
  return "[" + llvm::join(parts, ", ") + "]";
}

std::vector<std::pair<StringRef, const json::Value *>> sortedEntries(const json::Object &object) {
  std::vector<std::pair<StringRef, const json::Value *>> entries;
  for (const auto &entry : object)
    entries.emplace_back(entry.first, &entry.second);
  llvm::sort(entries, llvm::less_first());
  return entries;
}

bool isOneOf(StringRef word, StringRef words) {
  return !word.empty() && llvm::is_contained(llvm::split(words, ' '), word);
}

std::string quoted(StringRef text) {
  constexpr size_t Longest = 100;
  std::string shown = stringLiteral(text.take_front(Longest));
  shown.front() = shown.back() = '`';
  return shown;
}

SmallVector<Formal> parseFormals(StringRef text) {
  SmallVector<Formal> formals;
  int depth = 0;
  for (size_t start = 0, at = 0; at <= text.size(); ++at) {
    char c = at < text.size() ? text[at] : ',';
    depth += (c == '[' || c == '(') - (c == ']' || c == ')');
    if (c != ',' || depth > 0)
      continue;
    auto [name, fallback] = text.slice(std::exchange(start, at + 1), at).split('=');
    if (!name.trim().empty())
      formals.push_back({name.trim(), fallback.trim()});
  }
  return formals;
}

} // namespace willfit::keras
