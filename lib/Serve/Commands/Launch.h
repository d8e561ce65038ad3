// Finds the engine in a pasted command, past prompts, wrappers, variables and `docker run`.
#pragma once

#include "Scenario/Shell.h"

#include <map>

namespace willfit::commands {

enum class Program : uint8_t { Vllm, LlamaServer, LlamaCli, Ollama };

struct Launch {
  Program program = Program::Vllm;
  /// Those after the program, and after `serve` or `run`.
  Words arguments;
  std::map<std::string, Word> variables;
  /// The release that an image's tag names, if it does.
  std::string version;
  /// A container's folders, each with where it is outside.
  std::vector<std::pair<std::string, Word>> mounts;
  /// How many GPUs it may use, if the command says.
  std::optional<int64_t> gpus;

  /// Where a path that the engine is given lies outside its container.
  Word outside(const Word &path) const;
};

bool startsCommand(StringRef word);
/// Whether the text is meant as a command, though perhaps a broken one, and not as a name or code.
bool looksLikeCommand(StringRef text);
/// Throws CommandError.
Launch findLaunch(StringRef text);

} // namespace willfit::commands
