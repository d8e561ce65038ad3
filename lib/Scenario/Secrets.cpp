#include "Scenario/Secrets.h"

#include "Scenario/Shell.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::commands {

bool namesSecret(StringRef name) {
  // `hft` is llama.cpp's short form of `hf-token`.
  return llvm::is_contained({"key", "keys", "apikey", "token", "secret", "password", "hft"},
                            name.substr(name.find_last_of("-_.") + 1).lower());
}

static std::vector<std::string> splitLine(StringRef line) {
  std::vector<std::string> words;
  try {
    for (const Words &command : splitCommands(line))
      for (const Word &word : command)
        words.push_back(word.text);
  } catch (const CommandError &) {
    SmallVector<StringRef> parts;
    llvm::SplitString(line, parts);
    words.assign(parts.begin(), parts.end());
  }
  return words;
}

/// A secret may begin with a dash, but is longer than an option's short form.
static bool startsOption(StringRef word) {
  constexpr size_t LongestShortForm = 8;
  return word.starts_with("--") || (word.starts_with('-') && word.size() <= LongestShortForm);
}

std::vector<std::string> wordsOfOtherArgs(const EngineOption::Value &value) {
  const auto *list = std::get_if<std::vector<std::string>>(&value);
  const auto *line = std::get_if<std::string>(&value);
  std::vector<std::string> words = list ? *list : splitLine(line ? *line : literalOf(value));
  // How many words back an option that takes secrets stands, or 0.
  size_t distance = 0;
  for (std::string &word : words) {
    if (distance > 0 && !(distance == 1 ? startsOption(word) : word.starts_with('-'))) {
      word = HiddenValue;
      ++distance;
      continue;
    }
    size_t end = word.find_first_of("= ");
    bool isSecret =
        (word.starts_with('-') || isAssignment(word)) && namesSecret(word.substr(0, end));
    distance = isSecret && end == std::string::npos;
    if (isSecret && end != std::string::npos)
      word = word.substr(0, end + 1) + HiddenValue.str();
  }
  return words;
}

} // namespace willfit::commands
