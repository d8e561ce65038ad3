// Keeps the keys and tokens in an engine's arguments out of all that willfit prints.
#pragma once

#include "Scenario/EngineSettings.h"

namespace willfit::commands {

/// What stands in a report for a secret.
constexpr StringRef HiddenValue = "<hidden>";

/// Of an option or a variable.
bool namesSecret(StringRef name);

/// The words of a value of `other_args`, with each secret hidden. A string is split as a shell
/// would split it.
std::vector<std::string> wordsOfOtherArgs(const EngineOption::Value &value);

} // namespace willfit::commands
