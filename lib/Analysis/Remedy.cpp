// A remedy's change, as a scenario and as flags would give it.
#include "Analysis/Remedies.h"

#include "Scenario/SettingKind.h"

#include <llvm/Support/JSON.h>

namespace willfit {

static void addFlags(std::vector<std::string> &words, StringRef name,
                     const llvm::json::Value &value) {
  std::string flag = "--" + flagNameOf(name);
  const llvm::json::Array *items = value.getAsArray();
  if (std::optional<bool> isOn = value.getAsBoolean())
    return words.push_back(*isOn ? flag : flag + "=False");
  if (value.getAsNull() || (items && items->empty()))
    return llvm::append_values(words, flag, "None");
  for (const llvm::json::Value &item : items ? ArrayRef(items->data(), items->size()) : value)
    llvm::append_values(words, flag,
                        item.getAsString() ? item.getAsString()->str()
                                           : std::to_string(item.getAsInteger().value_or(0)));
}

void Remedy::record(StringRef name, const Settings &before, const Settings &after) {
  const SettingKind *kind = findSetting(name);
  auto valueIn = [&](const Settings &each) -> llvm::json::Value {
    auto dim = each.dims.find(name);
    return kind ? kind->type.json(each) : dim == each.dims.end() ? 0 : dim->second;
  };
  if (valueIn(before) == valueIn(after))
    return;
  settings.emplace_back(name,
                        kind ? kind->print(after) : std::to_string(*valueIn(after).getAsInteger()));
  addFlags(flags, name, valueIn(after));
}

bool Remedy::isCommand() const {
  return !command.empty() && llvm::none_of(llvm::make_first_range(settings), [](StringRef name) {
    return name == "quantize" || name == "batch";
  });
}

} // namespace willfit
