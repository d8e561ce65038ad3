#include "Recipe/Key.h"

#include "Support/Diagnostic.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace willfit::recipe {

static constexpr auto TrueWords = std::to_array<StringRef>({"true", "yes", "on", "y", "1"});
static constexpr auto FalseWords = std::to_array<StringRef>({"false", "no", "off", "n", "0"});
/// For one value, since references can make a circle, or multiply at each step.
static constexpr int MostReferences = 32;
static constexpr size_t LongestShown = 60;

Key Key::inner(const Entry *found, std::string innerPath, int &left) const {
  Key key;
  key.path = std::move(innerPath);
  key.file = file;
  key.entry = found;
  key.node = found ? found->value : nullptr;
  if (StringRef reference = found ? StringRef(found->value->text) : "";
      left > 0 && reference.consume_front("${") && reference.consume_back("}"))
    if (Key target = lookUp(reference, left); target.node)
      key.node = target.node;
  return key;
}

Key Key::lookUp(StringRef reference, int &left) const {
  --left;
  Key key(*file);
  for (StringRef name : llvm::split(reference, '.'))
    if (key = key.inner(key.node->find(name), "", left); !key.node)
      break;
  return key;
}

Key Key::operator[](StringRef name) const {
  if (*this && !isMapping())
    reject("a mapping of keys to values");
  int left = MostReferences;
  return inner(node ? node->find(name) : nullptr, path + (path.empty() ? "" : ".") + name.str(),
               left);
}

Key Key::anyOf(ArrayRef<StringRef> names) const {
  for (StringRef name : names)
    if (Key key = (*this)[name])
      return key;
  return (*this)[names.front()];
}

std::vector<Key> Key::items() const {
  if (!isList() && !isMapping())
    return std::vector<Key>(*this ? 1 : 0, *this);
  std::vector<Key> all;
  all.reserve(node->entries.size());
  for (const Entry &each : node->entries) {
    int left = MostReferences;
    all.push_back(inner(&each, isList() ? path : path + "." + each.name, left));
  }
  return all;
}

bool Key::is(StringRef word) const {
  return *this && StringRef(node->text).trim().equals_insensitive(word);
}

bool Key::isOn() const {
  if (isList() || isMapping())
    return !node->entries.empty();
  double number = 1;
  return *this && !is("none") && llvm::none_of(FalseWords, [&](StringRef no) { return is(no); }) &&
         (StringRef(node->text).getAsDouble(number) || number != 0);
}

bool Key::flag(bool fallback) const {
  if (!*this)
    return fallback;
  auto isIt = [&](StringRef word) { return is(word); };
  if (llvm::none_of(TrueWords, isIt) && llvm::none_of(FalseWords, isIt))
    reject("`true` or `false`");
  return isOn();
}

static std::optional<double> numberIn(StringRef text) {
  std::string digits = text.trim().str();
  llvm::erase(digits, '_');
  double number = 0;
  if (!llvm::to_float(digits, number) || digits.empty() || !std::isfinite(number))
    return std::nullopt;
  return number;
}

double Key::real(double fallback) const {
  std::optional<double> number = *this ? numberIn(node->text) : fallback;
  if (!number)
    reject("a number");
  return *number;
}

int64_t Key::integer(int64_t fallback, int64_t least) const {
  if (!*this)
    return fallback;
  std::optional<double> number = numberIn(node->text);
  if (!number || *number != std::floor(*number) || *number < static_cast<double>(least))
    reject(least == 1 ? "a positive integer" : fmt::format("an integer from {}", least));
  // People write `sys.maxsize` for no limit.
  return static_cast<int64_t>(std::min(*number, 1e15));
}

std::string Key::interpolated(int &left) const {
  constexpr size_t LongestPath = 4096;
  std::string whole;
  StringRef rest = node->text;
  while (rest.contains("${") && left > 0 && whole.size() < LongestPath &&
         rest.size() < LongestPath) {
    auto [before, after] = rest.split("${");
    Key target = lookUp(after.split('}').first, left);
    if (!target || target.node->text.empty())
      break;
    whole += before.str() + target.interpolated(left);
    rest = after.split('}').second;
  }
  return whole + rest.str();
}

std::string Key::text(StringRef fallback) const {
  if (isList() || isMapping())
    reject("one value");
  int left = MostReferences;
  return *this ? StringRef(interpolated(left)).trim().str() : fallback.str();
}

StringRef Key::choice(ArrayRef<StringRef> choices, StringRef fallback) const {
  for (StringRef word : choices)
    if (is(word))
      return word;
  if (*this)
    reject(alternatives(choices));
  return fallback;
}

std::vector<std::string> Key::words() const {
  if (isMapping())
    reject("a list");
  std::vector<std::string> all;
  for (const Key &item : items())
    if (std::string text = item.text(); isList())
      all.push_back(text);
    else
      for (StringRef word : llvm::split(text, ','))
        all.push_back(word.trim().str());
  llvm::erase(all, "");
  return all;
}

void Key::reject(StringRef wanted) const {
  refuse(fmt::format("`{}` must be {}, not {}", path, wanted,
                     isList()      ? "a list"
                     : isMapping() ? "a mapping"
                     : !*this      ? "empty"
                                   : "`" + validUtf8(node->text.substr(0, LongestShown)) + "`"));
}

void Key::refuse(std::string message) const {
  SourceRange at = range();
  throw Failure{.id = Diag::InvalidSetting,
                .message = std::move(message),
                .range = at || !file ? at : file->source.range(0, 0)};
}

std::string Key::describe() const {
  bool isShort = *this && !node->text.empty() && node->text.size() <= LongestShown;
  return printable(isShort ? fmt::format("`{}: {}`", path, node->text) : "`" + path + "`");
}

SourceRange Key::range() const {
  if (!entry)
    return {};
  if (!entry->nameRange)
    return entry->valueRange;
  return entry->value->entries.empty() && entry->valueRange.end > entry->nameRange.end
             ? entry->nameRange.through(entry->valueRange)
             : entry->nameRange;
}

} // namespace willfit::recipe
