// Changes of settings that would make a scenario fit.
#pragma once

#include "Analysis/Verdict.h"

namespace willfit {

struct Remedy {
  /// Each setting or dim, with its value as a scenario would give it.
  std::vector<std::pair<std::string, std::string>> settings;
  /// The same, as the words of a command line.
  std::vector<std::string> flags;
  /// Under a recipe, the same in its own keys, as `key: value` and as edits. Both are empty unless
  /// keys alone make the change.
  std::vector<std::string> keys;
  std::vector<FixIt> edits;
  std::string cost;
  Verdict verdict = Verdict::No;
  int64_t expectedBytes = 0;
  /// Under `mode = serve`, the engine's command after the change.
  std::vector<std::string> command = {};

  /// Adds the setting or dim, if it has changed.
  void record(StringRef name, const Settings &before, const Settings &after);
  /// Whether `command` says all of the change.
  bool isCommand() const;
};

/// The least intrusive first. Each has been analysed, and is at least `likely`.
///
/// With `alongside`, it may use several threads, and runs that too. That may read the analysis, but
/// not compute with its sizes.
std::vector<Remedy> findRemedies(Workspace &workspace, const Analysis &analysis,
                                 function_ref<void()> alongside = nullptr);

/// If the scenario follows a recipe and does not fit, its verdict gains a fix-it for each remedy.
void noteRecipeRemedies(Workspace &workspace, const Analysis &analysis);

} // namespace willfit
