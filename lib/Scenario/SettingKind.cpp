#include "Scenario/SettingKind.h"

#include "Support/Text.h"

#include <llvm/Support/JSON.h>

namespace willfit {

static std::string asSource(const llvm::json::Value &value, bool isQuoted) {
  if (value.getAsNull())
    return "None";
  if (std::optional<bool> truth = value.getAsBoolean())
    return *truth ? "True" : "False";
  if (const llvm::json::Array *items = value.getAsArray())
    return "[" + joinMapped(*items, [&](const auto &item) { return asSource(item, isQuoted); }) +
           "]";
  if (std::optional<StringRef> text = value.getAsString(); text && !isQuoted)
    return text->str();
  std::string literal;
  llvm::raw_string_ostream(literal) << value;
  return literal;
}

std::string SettingKind::print(const Settings &settings) const {
  return asSource(type.json(settings), type.isQuoted);
}

const SettingKind *findSetting(StringRef name) {
  const SettingKind *found =
      llvm::find_if(settingKinds(), [&](const SettingKind &kind) { return kind.name == name; });
  return found == settingKinds().end() ? nullptr : found;
}

const SettingKind *findSetting(StringRef name, const Program &program) {
  return mayNameDim(name) && program.findDim(name) ? nullptr : findSetting(name);
}

bool mayNameDim(StringRef name) {
  return !llvm::is_contained(
      {"model",     "mode",       "batch",      "runtime",       "dtype",
       "autocast",  "budget",     "device",     "torch_version", "allocator",
       "lora",      "quantize",   "parallel",   "new_tokens",    "cache_dtype",
       "optimizer", "loss",       "accumulate", "zero_grad",     "keep_output",
       "freeze",    "checkpoint", "offload",    "ema",           "clip_grad_norm"},
      name);
}

std::string flagNameOf(StringRef setting) {
  std::string name = setting.str();
  llvm::replace(name, '_', '-');
  return name;
}

bool takesCode(StringRef name) {
  const SettingKind *kind = findSetting(name);
  return kind ? kind->type.form != SettingForm::Text : name.starts_with(HyperparameterPrefix);
}

std::string nearestSetting(StringRef name, const Program &program) {
  SpellingCorrector corrector(name);
  for (const SettingKind &kind : settingKinds())
    corrector.consider(kind.name);
  for (const Function *dim : program.dims)
    corrector.consider(dim->name);
  return corrector.best();
}

} // namespace willfit
