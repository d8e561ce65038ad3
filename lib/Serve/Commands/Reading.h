// What the readers of each engine's command share.
#pragma once

#include "Serve/Commands/Dialect.h"
#include "Serve/Commands/Pasted.h"

namespace willfit::commands {

class Reading {
public:
  Reading(const Launch &launch, const Dialect &dialect);

  /// As a keyword if the call has one for it, and otherwise among `other_args`.
  void add(const Given &option, function_ref<EngineOption::Value(StringRef)> valueOf);
  /// Only the engines' own variables are kept, since any other may be a secret.
  void addVariable(StringRef name, const Word &value);
  Pasted finish();

  Pasted result;

private:
  bool addSwitch(const Given &option);

  const Dialect &dialect;
  std::vector<std::string> variables;
  std::vector<std::string> others;
};

/// An integer, a number, or else the text.
EngineOption::Value plainValueOf(StringRef text);
/// Throws unless it has exactly one.
const Word &onlyValueOf(const Given &option);
[[noreturn]] void refuseOperand(const Word &word, StringRef after);

Pasted readVllm(const Launch &launch, ConfigReader readConfig);
Pasted readLlama(const Launch &launch);
Pasted readOllama(const Launch &launch);

} // namespace willfit::commands
