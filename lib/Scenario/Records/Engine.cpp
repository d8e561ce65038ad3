#include "Scenario/Records/Records.h"

namespace willfit {

static EngineOption::Value optionValueOf(const Arguments &a, StringRef name) {
  const Object &value = a[name];
  if (const bool *truth = value.get<bool>())
    return *truth;
  if (value.isInteger())
    return a.integer(name);
  if (value.isNumber())
    return a.real(name);
  auto textOf = [](const Object &item) {
    return item.is<StringRef>() ? item.get<StringRef>()->str() : item.repr();
  };
  if (const Sequence *list = value.shared<Sequence>()) {
    std::vector<std::string> items;
    llvm::transform(list->items, std::back_inserter(items), textOf);
    return items;
  }
  if (!value.is<StringRef>() && !value.is<DType>())
    a.reject(name, fmt::format("`{}` must be a number, a string, a list, `True` or `False`", name));
  return textOf(value);
}

EngineSettings readEngine(const SettingValue &given) {
  const Arguments &a = requireRecord(given.value, given.name, EngineCalls, "VLLM()");
  EngineSettings engine{a.signature->name, a.signature->name.str() + "()", given.range};
  for (const Parameter &parameter : a.signature->parameters)
    if (a.has(parameter.name))
      engine.set(parameter.name, optionValueOf(a, parameter.name), a.rangeOf(parameter.name));
  return engine;
}

} // namespace willfit
