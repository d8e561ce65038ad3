#include "Import/HuggingFace/Config.h"

#include "Import/Names.h"

#include <cmath>

namespace willfit::huggingface {

using llvm::json::Value;

static std::string describe(const Value &value) {
  constexpr size_t Longest = 60;
  if (std::optional<StringRef> text = value.getAsString())
    return stringLiteral(text->take_front(Longest));
  if (std::optional<double> number = value.getAsNumber())
    return fmt::format("{}", *number);
  if (std::optional<bool> truth = value.getAsBoolean())
    return *truth ? "true" : "false";
  if (const llvm::json::Array *items = value.getAsArray())
    return fmt::format("a list of {}", items->size());
  return value.getAsNull() ? "null" : "an object";
}

void Config::reject(StringRef key, StringRef expected) const {
  const Value *value = keys->get(key);
  refuse("`{}{}` is {}, but must be {}", prefix, key, value ? describe(*value) : "absent",
         expected);
}

bool Config::has(StringRef key) const {
  const Value *value = keys->get(key);
  return value && !value->getAsNull();
}

Config Config::section(StringRef key) const {
  static const llvm::json::Object Empty;
  const llvm::json::Object *inner = has(key) ? keys->getObject(key) : &Empty;
  if (!inner)
    reject(key, "an object");
  return Config(*inner, fmt::format("{}{}.", prefix, key));
}

std::vector<StringRef> Config::keyNames() const {
  std::vector<StringRef> names;
  for (const auto &entry : *keys)
    names.push_back(entry.first);
  llvm::sort(names);
  return names;
}

int64_t Config::size(StringRef key, int64_t fallback, int64_t least, int64_t most) const {
  std::optional<int64_t> value = keys->get(key) ? keys->getInteger(key) : fallback;
  if (!value || *value < least || *value > most)
    reject(key, fmt::format("an integer from {} to {}", least, most));
  return *value;
}

std::optional<int64_t> Config::optionalSize(StringRef key, std::optional<int64_t> fallback) const {
  if (has(key))
    return size(key, 1);
  return keys->get(key) ? std::nullopt : fallback;
}

std::array<int64_t, 2> Config::extent(StringRef key, int64_t fallback) const {
  if (!keys->getArray(key))
    return {size(key, fallback), size(key, fallback)};
  std::vector<int64_t> sides;
  if (llvm::json::Path::Root root;
      !llvm::json::fromJSON((*this)[key], sides, root) || sides.size() != 2 ||
      llvm::any_of(sides, [](int64_t n) { return n < 1 || n > LargestSize; }))
    reject(key, "a positive integer, or a list of two");
  return {sides[0], sides[1]};
}

double Config::number(StringRef key) const {
  std::optional<double> value = keys->getNumber(key);
  if (!value || !std::isfinite(*value))
    reject(key, "a number");
  return *value;
}

double Config::fraction(StringRef key) const {
  double value = number(key);
  if (value < 0 || value > 1)
    reject(key, "from 0 to 1");
  return value;
}

StringRef Config::word(StringRef key, StringRef fallback) const {
  std::optional<StringRef> value = has(key) ? keys->getString(key) : fallback;
  if (!value)
    reject(key, "a string");
  return *value;
}

std::vector<StringRef> Config::words(StringRef key) const {
  if (!has(key))
    return {};
  const llvm::json::Array *items = keys->getArray(key);
  if (!items)
    reject(key, "a list of strings");
  std::vector<StringRef> found;
  for (const Value &item : *items) {
    std::optional<StringRef> text = item.getAsString();
    if (!text)
      reject(key, "a list of strings");
    found.push_back(*text);
  }
  return found;
}

bool Config::flag(StringRef key, bool fallback) const {
  if (!has(key))
    return fallback && !keys->get(key);
  std::optional<bool> value = keys->getBoolean(key);
  if (!value)
    reject(key, "true or false");
  return *value;
}

} // namespace willfit::huggingface
