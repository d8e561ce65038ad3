// What a setting is given, and the ways to read it.
#pragma once

#include "Scenario/Settings.h"

namespace willfit {

class Object;

/// Its value is text if it came from a flag. Each reader fails if the value is bad.
class SettingValue {
public:
  SettingValue(StringRef name, const Object &value, SourceRange range = {});

  [[noreturn]] void reject(StringRef wanted, ArrayRef<StringRef> candidates = {}) const;

  bool isOff() const;
  bool isSwitchedOn() const;
  /// For a setting that is off, on, or a number whose value does not matter here.
  bool isOn() const;
  size_t choice(ArrayRef<StringRef> words) const;
  int64_t positive(bool mayBeZero = false) const;
  std::optional<DType> dtype(ArrayRef<DType> allowed) const;
  int64_t bytes() const;
  int torchMinor() const;
  StringRef string() const;
  void addSelectors(std::vector<Selector> &selectors) const;

  StringRef name;
  const Object &value;
  SourceRange range;
  /// Under `SettingForm::Deferred`, these two stand in for `value`.
  const Function *code = nullptr;
  StringRef codeText;
  const DeviceCatalog *devices = nullptr;
  /// What the same flag was given before, since it was last switched off.
  ArrayRef<Object> earlier;

private:
  StringRef text;
};

/// Whether it is `on`, `off` or another word for either.
bool isSwitchWord(StringRef word);

} // namespace willfit
