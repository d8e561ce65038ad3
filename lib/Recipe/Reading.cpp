#include "Recipe/Reading.h"

#include "IR/Structure.h"
#include "Scenario/SettingKind.h"
#include "Support/Text.h"

namespace willfit::recipe {

void Reading::set(StringRef setting, std::string value, const Key &from) {
  llvm::erase_if(settings, [&](const auto &each) { return each.first == setting; });
  if (!value.empty())
    settings.emplace_back(setting, Setting{std::move(value), from});
}

void Reading::set(StringRef setting, int64_t value, const Key &from) {
  set(setting, std::to_string(value), from);
}

void Reading::turn(StringRef setting, bool isOn, const Key &from) {
  set(setting, isOn ? "True" : "", from);
}

StringRef Reading::valueOf(StringRef setting) const {
  for (const auto &[name, each] : settings)
    if (name == setting)
      return each.value;
  return "";
}

void Reading::addKernel(std::string kernel, const Key &from) {
  kernels.push_back(std::move(kernel));
  set("kernels", "[" + joinMapped(kernels, std::identity()) + "]", from);
}

void Reading::setBatch(const Key &batch, int64_t byDefault, const Key &accumulate) {
  set("batch", batch.integer(byDefault), batchKey = batch);
  set("accumulate", accumulate.integer(1), accumulateKey = accumulate);
}

void Reading::setLength(const Key &length, int64_t byDefault) {
  lengthKey = length;
  if (int64_t tokens = length.integer(byDefault); tokens > 0)
    set(LengthDim, tokens, length);
  else
    lengthDoubt = fmt::format("nothing limits a sample's length; give {}`--seq`",
                              length.path.empty() ? "" : "`" + length.path + "` or ");
}

void Reading::doubt(const Key &key, StringRef mendedBy) {
  std::string clause = fmt::format("the recipe's {} is not modelled", key.describe());
  if (!isGiven(mendedBy) && !llvm::is_contained(doubts, clause))
    doubts.push_back(std::move(clause));
}

void Reading::doubtEach(const Key &section, ArrayRef<StringRef> names) {
  for (StringRef name : names)
    if (Key key = section[name]; key.isOn())
      doubt(key);
}

std::string Reading::givenObjective() const {
  std::string text = StringRef(findSetting("objective")->print(given)).split('(').first.lower();
  return isGiven("objective") && text != "none" ? StringRef(text).trim('"').str() : "";
}

} // namespace willfit::recipe
