// From a deployment to the command that would run it. See docs/serving-commands.md.
#pragma once

#include "Serve/Engine.h"

namespace willfit {

/// The command to run, unquoted. A model that the engine cannot load by name is `MODEL`.
std::vector<std::string> commandWords(const Settings &asked, const Deployment &deployment);
/// A clause for the words of `other_args` that are not known to leave memory as it is.
std::vector<std::string> doubtsOfOtherArgs(const EngineSettings &engine);
/// `--max-model-len`.
std::string spellOption(const EngineSettings &engine, StringRef option);

} // namespace willfit
