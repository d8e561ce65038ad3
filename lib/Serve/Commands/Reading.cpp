#include "Serve/Commands/Reading.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::commands {

EngineOption::Value plainValueOf(StringRef text) {
  // The language has no literal for the least integer.
  if (int64_t integer = 0; llvm::to_integer(text, integer, 10) && integer != INT64_MIN)
    return integer;
  if (double real = 0; text.find_first_not_of("0123456789.eE+-") == StringRef::npos &&
                       !text.empty() && llvm::to_float(text, real) && std::abs(real) < 1e15)
    return real;
  return text.str();
}

const Word &onlyValueOf(const Given &option) {
  if (option.values.size() != 1)
    throw CommandError{fmt::format("`{}` needs a value", option.spelling())};
  return option.values[0];
}

void refuseOperand(const Word &word, StringRef after) {
  word.known("the command");
  throw CommandError{fmt::format("the command has a word that is no option's value, after {}",
                                 after.empty() ? "the program" : fmt::format("`--{}`", after))};
}

Reading::Reading(const Launch &launch, const Dialect &dialect)
    : result{{dialect.call, dialect.call.str() + "()"}}, dialect(dialect) {
  if (!launch.version.empty())
    result.engine.set("version", launch.version);
}

bool Reading::addSwitch(const Given &option) {
  bool isNegated = !dialect.takes(keywordOf(option.name));
  std::string keyword = keywordOf(isNegated ? negationOf(option.name) : option.name);
  std::optional<bool> truth = option.values.empty() ? true : truthOf(option.values[0].text);
  if (!truth || !dialect.takes(keyword))
    return false;
  result.engine.set(keyword, *truth != isNegated);
  return true;
}

void Reading::add(const Given &option, function_ref<EngineOption::Value(StringRef)> valueOf) {
  const Spelling *known = dialect.find(option.name);
  std::string keyword = keywordOf(option.name);
  bool isSwitch = known ? !known->takesValue
                        : option.values.empty() || keyword.starts_with("enable_") ||
                              keyword.starts_with("disable_") || keyword.starts_with("no_");
  if (dialect.takes(keyword))
    for (const Word &value : option.values)
      value.known(fmt::format("`{}`", option.spelling()));
  if (isSwitch && addSwitch(option))
    return;
  if (dialect.takes(keyword))
    return result.engine.set(keyword, valueOf(onlyValueOf(option).text));
  // A variable gives a switch its truth as a value.
  std::optional<bool> truth =
      isSwitch && option.values.size() == 1 ? truthOf(option.values[0].text) : std::nullopt;
  std::string name = truth == false ? negationOf(option.name) : option.name;
  others.push_back(name.starts_with('-') ? name : "--" + name);
  if (truth)
    return;
  if (namesSecret(name) && !option.values.empty())
    return others.push_back(HiddenValue.str());
  for (const Word &value : option.values)
    if (value.text.starts_with("--") && option.values.size() == 1)
      others.back() += "=" + value.text;
    else
      others.push_back(value.text);
}

void Reading::addVariable(StringRef name, const Word &value) {
  if (isEngineVariable(name))
    variables.push_back(
        fmt::format("{}={}", name, namesSecret(name) ? HiddenValue : StringRef(value.text)));
}

Pasted Reading::finish() {
  llvm::append_range(variables, others);
  if (!variables.empty())
    result.engine.set("other_args", std::move(variables));
  return std::move(result);
}

Pasted readCommand(StringRef text, ConfigReader readConfig) {
  Launch launch = findLaunch(text);
  if (launch.program == Program::Vllm)
    return readVllm(launch, readConfig);
  return launch.program == Program::Ollama ? readOllama(launch) : readLlama(launch);
}

} // namespace willfit::commands
