// What becomes a value of `--engine`: a pasted command, `--mmproj`, and an Ollama model's name.
#pragma once

#include "Driver/Options.h"

namespace willfit {

// Each of these throws UsageError.

/// Makes one word of a command that follows `--`.
void joinPastedCommand(std::vector<std::string> &arguments);
bool isPastedCommand(StringRef argument);
/// The call that a pasted command stands for. Any other value only loses its secrets.
std::string engineCode(StringRef value);
/// Leaves only models among the inputs, and only calls as the values of `engine`.
void takeEngines(ModelOptions &options);

SettingFlag projectorFlag(StringRef path);
/// The projector that the flags name, if any: empty if they say to load none.
std::optional<std::string> projectorIn(ArrayRef<SettingFlag> flags);
/// False if they ask for another mode than `serve`.
bool mayServe(ArrayRef<SettingFlag> flags);

} // namespace willfit
