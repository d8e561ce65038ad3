#include "Scenario/EngineSettings.h"

#include "Support/Diagnostic.h"
#include "Support/Text.h"

namespace willfit {

std::string literalOf(const EngineOption::Value &value) {
  if (const bool *truth = std::get_if<bool>(&value))
    return *truth ? "True" : "False";
  if (const int64_t *integer = std::get_if<int64_t>(&value))
    return std::to_string(*integer);
  if (const double *real = std::get_if<double>(&value))
    return fmt::format("{}", *real);
  if (const std::string *text = std::get_if<std::string>(&value))
    return stringLiteral(*text);
  return "[" + joinMapped(std::get<std::vector<std::string>>(value), stringLiteral) + "]";
}

const EngineOption *EngineSettings::find(StringRef option) const {
  auto found = llvm::find_if(options, [&](const auto &each) { return each.name == option; });
  return found == options.end() ? nullptr : &*found;
}

void EngineSettings::reject(StringRef option, StringRef wanted) const {
  const EngineOption *given = find(option);
  throw Failure{.id = Diag::InvalidSetting,
                .message = fmt::format("`{}` must be {}{}", option, wanted,
                                       given ? ", not `" + literalOf(given->value) + "`" : ""),
                .range = given && given->range ? given->range : range};
}

std::optional<bool> EngineSettings::flag(StringRef option) const {
  const EngineOption *given = find(option);
  if (!given)
    return std::nullopt;
  if (const bool *truth = std::get_if<bool>(&given->value))
    return *truth;
  reject(option, "`True` or `False`");
}

std::optional<int64_t> EngineSettings::integer(StringRef option, int64_t least,
                                               int64_t most) const {
  const EngineOption *given = find(option);
  if (!given)
    return std::nullopt;
  if (const int64_t *number = std::get_if<int64_t>(&given->value);
      number && least <= *number && *number <= most)
    return *number;
  reject(option, fmt::format("an integer from {} to {}", least, most));
}

std::optional<double> EngineSettings::real(StringRef option, double least, double most) const {
  const EngineOption *given = find(option);
  if (!given)
    return std::nullopt;
  std::optional<double> number;
  if (const int64_t *whole = std::get_if<int64_t>(&given->value))
    number = static_cast<double>(*whole);
  else if (const double *real = std::get_if<double>(&given->value))
    number = *real;
  if (number && least <= *number && *number <= most)
    return number;
  reject(option, fmt::format("a number from {} to {}", least, most));
}

std::optional<StringRef> EngineSettings::string(StringRef option) const {
  const EngineOption *given = find(option);
  if (!given)
    return std::nullopt;
  if (const std::string *word = std::get_if<std::string>(&given->value))
    return *word;
  reject(option, "a string");
}

std::optional<size_t> EngineSettings::choice(StringRef option, ArrayRef<StringRef> words) const {
  const EngineOption *given = find(option);
  if (!given)
    return std::nullopt;
  if (const std::string *word = std::get_if<std::string>(&given->value))
    if (const StringRef *found = llvm::find(words, *word); found != words.end())
      return found - words.begin();
  reject(option, alternatives(words));
}

std::vector<std::string> EngineSettings::strings(StringRef option) const {
  const EngineOption *given = find(option);
  if (!given)
    return {};
  if (const auto *items = std::get_if<std::vector<std::string>>(&given->value))
    return *items;
  const std::string *word = std::get_if<std::string>(&given->value);
  return {word ? *word : literalOf(given->value)};
}

static std::string callOf(const EngineSettings &engine) {
  // `model` is the name that the model was imported by, for the command to run.
  auto isWritten = [](const EngineOption &each) { return each.name != "model"; };
  return fmt::format(
      "{}({})", engine.name,
      joinMapped(llvm::make_filter_range(engine.options, isWritten),
                 [](const EngineOption &each) { return each.name + "=" + literalOf(each.value); }));
}

void EngineSettings::set(StringRef option, EngineOption::Value value, SourceRange where) {
  auto found = llvm::find_if(options, [&](const auto &each) { return each.name == option; });
  (found == options.end() ? options.emplace_back() : *found) = {option.str(), std::move(value),
                                                                where};
  text = callOf(*this);
}

void EngineSettings::unset(StringRef option) {
  llvm::erase_if(options, [&](const EngineOption &each) { return each.name == option; });
  text = callOf(*this);
}

} // namespace willfit
