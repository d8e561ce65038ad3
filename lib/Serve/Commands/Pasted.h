// A pasted command as the value of `engine`, and the model that it names. See
// docs/serving-commands.md.
#pragma once

#include "Scenario/EngineSettings.h"
#include "Serve/Commands/Launch.h"

namespace willfit::commands {

struct Pasted {
  /// No secret is in it.
  EngineSettings engine;
  /// As a model argument would name it; empty if the command has none.
  Word model = {};
};

/// Gives the options in vLLM's `--config` file, as words. Throws CommandError.
using ConfigReader = function_ref<std::vector<std::string>(StringRef path)>;

/// Throws CommandError.
Pasted readCommand(StringRef text, ConfigReader readConfig);

/// Ollama gives each of its parallel requests this many tokens.
void setOllamaContext(EngineSettings &engine, int64_t tokens);

} // namespace willfit::commands
