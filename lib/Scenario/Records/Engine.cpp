#include "Scenario/Records/Records.h"
#include "Scenario/Secrets.h"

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

static void addOption(EngineSettings &engine, const Arguments &call, StringRef name) {
  EngineOption::Value value = optionValueOf(call, name);
  if (name == "other_args") {
    std::vector<std::string> words = engine.strings(name);
    llvm::append_range(words, commands::wordsOfOtherArgs(value));
    value = std::move(words);
  }
  engine.set(name, std::move(value), call.rangeOf(name));
}

EngineSettings readEngine(const SettingValue &given) {
  const Arguments &a = requireRecord(given.value, given.name, EngineCalls, "VLLM()");
  EngineSettings engine{a.signature->name, a.signature->name.str() + "()", given.range};
  // A later flag adds to the earlier ones for its engine, as `version` does to a pasted command.
  for (const Object &value : llvm::concat<const Object>(given.earlier, ArrayRef(given.value))) {
    const Arguments &call = requireRecord(value, given.name, EngineCalls, "VLLM()");
    for (const Parameter &parameter : a.signature->parameters)
      if (call.signature == a.signature && call.has(parameter.name))
        addOption(engine, call, parameter.name);
  }
  return engine;
}

} // namespace willfit
