// `vllm serve`, as its `FlexibleArgumentParser` reads it.
#include "Serve/Commands/Reading.h"
#include "Support/JsonGuards.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace willfit::commands {

namespace json = llvm::json;

/// `8k` is 8,000 and `8K` is 8,192. Only the first kind may have a fraction.
static EngineOption::Value vllmValueOf(StringRef text) {
  size_t unit = text.empty() ? StringRef::npos : StringRef("kmgt").find(llvm::toLower(text.back()));
  double count = 0;
  if (unit == StringRef::npos || !llvm::isDigit(text[0]) ||
      text.drop_back().find_first_not_of(
          llvm::isLower(text.back()) ? "0123456789." : "0123456789") != StringRef::npos ||
      !llvm::to_float(text.drop_back(), count))
    return plainValueOf(text);
  count *= std::pow(llvm::isLower(text.back()) ? 1000 : 1024, unit + 1);
  if (count > 1e18)
    return text.str();
  return static_cast<int64_t>(count);
}

static json::Value jsonOrText(StringRef text) {
  if (!nestsDeeperThan(text, limits::Nesting))
    if (std::optional<json::Value> value = llvm::expectedToOptional(json::parse(text))) {
      avoidIntegerOverflow(*value);
      return *value;
    }
  return validUtf8(text);
}

/// `keys` is `a.b`, or `a.b+` to add a list's items.
static void setDotted(json::Object &root, StringRef keys, StringRef value) {
  if (keys.count('.') >= limits::Nesting)
    throw CommandError{fmt::format("an option has more than {} dots", limits::Nesting)};
  json::Object *object = &root;
  for (; keys.contains('.'); keys = keys.split('.').second) {
    json::Value &inner = (*object)[validUtf8(keys.split('.').first)];
    if (!inner.getAsObject())
      inner = json::Object();
    object = inner.getAsObject();
  }
  bool extends = keys.consume_back("+");
  json::Value &last = (*object)[validUtf8(keys)];
  if (!extends) {
    last = jsonOrText(value);
    return;
  }
  if (!last.getAsArray())
    last = json::Array();
  for (StringRef item : llvm::split(value, ','))
    last.getAsArray()->push_back(validUtf8(item));
}

/// The dotted options of one name become one, with a JSON value, after all the others.
static std::vector<Given> joinDotted(std::vector<Given> options) {
  std::map<std::string, json::Object> objects;
  std::vector<Given> joined;
  for (Given &option : options) {
    auto [name, keys] = StringRef(option.name).split('.');
    // Older releases took `image=2,video=0`.
    if (name == "limit-mm-per-prompt" && keys.empty() && isAssignment(onlyValueOf(option).text))
      for (StringRef pair : llvm::split(option.values[0].known("`--limit-mm-per-prompt`"), ','))
        setDotted(objects[name.str()], pair.split('=').first.trim(), pair.split('=').second);
    else if (keys.empty())
      joined.push_back(std::move(option));
    else
      setDotted(objects[name.str()], keys,
                namesSecret(keys)
                    ? HiddenValue.str()
                    : onlyValueOf(option).known(fmt::format("`{}`", option.spelling())));
  }
  for (auto &[name, object] : objects) {
    std::string text;
    llvm::raw_string_ostream(text) << json::Value(std::move(object));
    joined.push_back({name, {{text}}});
  }
  return joined;
}

/// Those of `--config` come first, so that the command's own replace them.
static std::vector<Given> vllmOptionsOf(const Launch &launch, ConfigReader readConfig) {
  Words words = launch.arguments;
  for (Word &word : words)
    if (word.text.size() == 3 && word.text.starts_with("-O") && llvm::isDigit(word.text[2]))
      word.text.insert(2, "=");
  std::vector<Given> options = vllmDialect().read(words);
  auto isConfig = [](const Given &option) { return option.name == "config"; };
  if (llvm::count_if(options, isConfig) > 1)
    throw CommandError{"the command has `--config` twice"};
  if (auto config = llvm::find_if(options, isConfig); config != options.end()) {
    Words filed;
    for (std::string &word : readConfig(launch.outside(onlyValueOf(*config)).known("`--config`")))
      filed.push_back({std::move(word)});
    options.erase(config);
    std::vector<Given> first = vllmDialect().read(filed);
    options.insert(options.begin(), first.begin(), first.end());
  }
  return joinDotted(std::move(options));
}

static void requireVisibleGpus(const EngineSettings &engine, int64_t visible) {
  double wanted = 1;
  for (StringRef name : {"tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"})
    if (const EngineOption *option = engine.find(name))
      if (const int64_t *size = std::get_if<int64_t>(&option->value))
        wanted *= static_cast<double>(*size);
  if (wanted > static_cast<double>(visible))
    throw CommandError{fmt::format("the command lets vLLM see {}, and its options need {}",
                                   counted(visible, "GPU"), wanted)};
}

Pasted readVllm(const Launch &launch, ConfigReader readConfig) {
  Reading reading(launch, vllmDialect());
  for (const auto &[name, value] : launch.variables)
    reading.addVariable(name, value);
  std::optional<Word> operand;
  Word model;
  Word revision;
  std::string previous;
  bool hasSeveralNodes = false;
  for (const Given &option : vllmOptionsOf(launch, readConfig)) {
    if (option.name.empty() &&
        (operand || (!previous.empty() && !option.values[0].unexpanded.empty())))
      refuseOperand(option.values[0], previous);
    if (option.name.empty())
      operand = option.values[0];
    else if (option.name == "model")
      model = onlyValueOf(option);
    else if (option.name == "revision")
      revision = onlyValueOf(option);
    else if (option.values.size() == 1 && option.values[0].text == "None")
      reading.result.engine.unset(keywordOf(option.name));
    else
      reading.add(option, vllmValueOf);
    hasSeveralNodes |= llvm::is_contained(
        {"nnodes", "distributed-executor-backend", "data-parallel-address"}, option.name);
    previous = option.name;
  }
  if (launch.gpus && !hasSeveralNodes)
    requireVisibleGpus(reading.result.engine, *launch.gpus);
  model = launch.outside(operand.value_or(model));
  if (!revision.text.empty() && !model.text.empty() && !StringRef("./~").contains(model.text[0]))
    model = {model.text + "@" + revision.text,
             model.unexpanded.empty() ? revision.unexpanded : model.unexpanded};
  reading.result.model = model;
  return reading.finish();
}

} // namespace willfit::commands
