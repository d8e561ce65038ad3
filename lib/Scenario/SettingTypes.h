// The types of value that settings take, each bound to a field of `Settings`.
#pragma once

#include "Ops/Core/Registry.h"
#include "Scenario/SettingKind.h"
#include "Scenario/SettingValue.h"
#include "Support/Text.h"

#include <llvm/Support/JSON.h>

namespace willfit {

/// On as `--name`, and off as `--name=False`.
SettingType switchIn(bool Settings::*field);
/// On, off, or a positive number that has no bearing on memory and so counts as on.
SettingType amountIn(bool Settings::*field, StringRef placeholder, bool mayStandAlone = false);
SettingType integerIn(int64_t Settings::*field, bool mayBeZero = false);
SettingType bytesIn(std::optional<int64_t> Settings::*field);
SettingType dtypeIn(std::optional<DType> Settings::*field, std::vector<DType> allowed,
                    StringRef placeholder = "DTYPE");
SettingType selectorsIn(std::vector<Selector> Settings::*field);
/// Code that makes a layer, and its text. `isCall` picks the built-ins that the editor offers.
SettingType layerIn(const Function *Settings::*code, std::string Settings::*text,
                    StringRef placeholder, bool (*isCall)(const Signature &));

/// All but `read` and `json` of a type that takes one of `words`.
SettingType oneOf(ArrayRef<StringRef> words);

/// One of `words`, which are in the order of the enumeration. If the first is `no`, any word for
/// `off` means it. `isSet` records that the setting was given.
template <typename Enum>
SettingType choiceIn(Enum Settings::*field, ArrayRef<StringRef> words,
                     bool Settings::*isSet = nullptr) {
  SettingType type = oneOf(words);
  type.read = [field, isSet, words = type.words](Settings &settings, const SettingValue &given) {
    settings.*field =
        static_cast<Enum>(words.front() == "no" && given.isOff() ? 0 : given.choice(words));
    if (isSet)
      settings.*isSet = true;
  };
  type.json = [field, words = type.words](const Settings &settings) {
    return words[static_cast<size_t>(settings.*field)];
  };
  return type;
}

/// `None`, or one of `calls`, which `read` turns into a struct that has its `text`.
template <typename Value>
SettingType recordIn(std::optional<Value> Settings::*field, Value (*read)(const SettingValue &),
                     ArrayRef<StringRef> calls, StringRef placeholder) {
  return {.form = SettingForm::Code,
          .placeholder = placeholder.str(),
          .read =
              [=](Settings &settings, const SettingValue &given) {
                settings.*field = given.isOff() ? std::nullopt : std::optional(read(given));
              },
          .json = [=](const Settings &settings) -> llvm::json::Value {
            if (const std::optional<Value> &value = settings.*field)
              return validUtf8(value->text);
            return nullptr;
          },
          .python = "values.Code",
          .isCall = [names = calls.vec()](
                        const Signature &call) { return llvm::is_contained(names, call.name); }};
}

// Each of these belongs to one setting.
SettingType modelType();
SettingType recipeType();
SettingType gpusType();
SettingType runtimeType();
SettingType deviceType();
SettingType torchVersionType();
SettingType allocatorType();
SettingType optimizerType();
SettingType parallelType();
SettingType trainerType();
SettingType objectiveType();
SettingType kernelsType();
SettingType compileType();

} // namespace willfit
