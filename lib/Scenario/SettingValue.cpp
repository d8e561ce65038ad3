#include "Scenario/SettingValue.h"

#include "Ops/Core/Registry.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/Support/JSON.h>

namespace willfit {

static constexpr auto OnWords = std::to_array<StringRef>({"on", "true", "yes"});
static constexpr auto OffWords = std::to_array<StringRef>({"off", "none", "false", "no"});

bool isSwitchWord(StringRef word) {
  return llvm::is_contained(OnWords, word.lower()) || llvm::is_contained(OffWords, word.lower());
}

SettingValue::SettingValue(StringRef name, const Object &value, SourceRange range)
    : name(name), value(value), range(range) {
  if (value.hasUnknown())
    throw UnknownValue();
  if (value.is<StringRef>())
    text = value.string("").trim();
}

void SettingValue::reject(StringRef wanted, ArrayRef<StringRef> candidates) const {
  SpellingCorrector corrector(text);
  for (StringRef candidate : candidates)
    corrector.consider(candidate);
  throw Failure{.id = Diag::InvalidSetting,
                .message = fmt::format("`{}` must be {}, not {}", name, wanted,
                                       text.empty() ? value.describe() : fmt::format("`{}`", text)),
                .correction = corrector.best()};
}

bool SettingValue::isOff() const {
  return value.is<None>() || (value.is<bool>() && !value.truth()) ||
         llvm::is_contained(OffWords, text.lower());
}

size_t SettingValue::choice(ArrayRef<StringRef> words) const {
  const StringRef *found = llvm::find(words, text.lower());
  if (found == words.end())
    reject(alternatives(words), words);
  return found - words.begin();
}

int64_t SettingValue::positive(bool mayBeZero) const {
  std::string digits = text.str();
  llvm::erase(digits, '_');
  int64_t number = 0;
  if (value.is<Size>())
    number = value.size("").value();
  else if (StringRef(digits).getAsInteger(10, number))
    reject("a positive integer");
  if (number < 0 || (number == 0 && !mayBeZero))
    fail(Diag::InvalidSize, "`{}` must be positive, not {}", name, number);
  return number;
}

std::optional<DType> SettingValue::dtype(ArrayRef<DType> allowed) const {
  if (isOff())
    return std::nullopt;
  std::string written = text.lower();
  StringRef spelling = written;
  spelling.consume_front("torch.");
  if (spelling == "fp8" || spelling == "f8")
    spelling = "f8e4m3";
  std::optional<DType> dtype =
      value.is<DType>()
          ? *value.get<DType>()
          : findDType(spelling.consume_front("fp") ? "f" + spelling.str() : spelling.str());
  auto names =
      llvm::to_vector(llvm::map_range(allowed, [](DType each) { return info(each).name; }));
  if (!dtype || !llvm::is_contained(allowed, *dtype))
    reject(alternatives(names), names);
  return dtype;
}

int64_t SettingValue::bytes() const {
  std::optional<int64_t> size = value.is<Size>() ? value.size("").value() : parseBytes(text);
  if (!size || *size <= 0)
    reject("a size such as `24GiB` or `80GB`");
  return *size;
}

int SettingValue::torchMinor() const {
  StringRef rest = text;
  unsigned minor = 0;
  if (!rest.consume_front("2.") || rest.consumeInteger(10, minor) || minor > 99)
    reject("a release of PyTorch 2, in quotes, such as \"2.10\"");
  return static_cast<int>(minor);
}

bool SettingValue::isOn() const {
  double number = 0;
  if (isOff())
    return false;
  if (value.isNumber())
    number = value.real("");
  else if (llvm::is_contained(OnWords, text.lower()))
    number = 1;
  else if (text.getAsDouble(number))
    number = 0;
  if (!(number > 0))
    reject("a positive number, `on` or `off`");
  return true;
}

void SettingValue::addSelectors(std::vector<Selector> &selectors) const {
  if (isOff())
    return;
  value.forEachLeaf([&](const Object &item) {
    if (item.is<const Function *>() || item.is<const LayerKind *>()) {
      selectors.push_back({item.repr(), range});
      return;
    }
    if (!item.is<StringRef>())
      reject("a list of type names and paths");
    SmallVector<StringRef> parts;
    // A flag may hold a list as a file writes it.
    StringRef list = item.string("").trim();
    if (auto quoted = llvm::expectedToOptional(llvm::json::parse<std::vector<std::string>>(list))) {
      for (std::string &text : *quoted)
        selectors.push_back({std::move(text), range});
      return;
    }
    if (list.starts_with("[\"") || list.starts_with("['"))
      list = list.drop_front().rtrim(']');
    // A regular expression may have commas of its own.
    list.split(parts, ',', list.ltrim('!').starts_with("re:") ? 0 : -1);
    for (StringRef part : parts)
      selectors.push_back({part.trim(" \"'").str(), range});
  });
}

bool SettingValue::isSwitchedOn() const {
  if (!value.is<bool>() && !value.is<None>() && !isSwitchWord(text))
    reject("`True` or `False`");
  return !isOff();
}

StringRef SettingValue::string() const { return value.string(fmt::format("`{}`", name)); }

} // namespace willfit
