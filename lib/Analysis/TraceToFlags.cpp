#include "Analysis/TraceToFlags.h"

#include "Eval/ResolveSettings.h"

namespace willfit {

static bool hasSameError(ArrayRef<Diagnostic> diagnostics, const Diagnostic &error) {
  return llvm::any_of(diagnostics, [&](const Diagnostic &each) {
    return each.id == error.id && each.range == error.range;
  });
}

/// What the scenario gives without the flags of this name; nothing if it then has no model.
static std::optional<std::vector<Diagnostic>> diagnoseWithout(Workspace &workspace,
                                                              const Scenario &scenario,
                                                              ArrayRef<SettingSource> flags,
                                                              StringRef name) try {
  std::vector<SettingSource> others = flags;
  llvm::erase_if(others, [&](const SettingSource &flag) { return flag.name == name; });
  Diagnostics diagnostics;
  std::optional<Settings> settings = resolveSettings(workspace, scenario, others, diagnostics);
  if (!settings || !settings->model)
    return std::nullopt;
  analyze(workspace.program, std::move(*settings), diagnostics);
  return diagnostics.sorted();
} catch (const std::bad_alloc &) {
  return std::nullopt;
}

static void pointAt(const SettingSource &flag, Diagnostic &error, const SourceManager &sources) {
  auto isAtFlag = [&](const Remark &note) { return flag.valueRange.contains(note.range); };
  const SourceFile *file = sources.position(error.range.begin).file;
  if (file && file->isOnDisk()) {
    if (llvm::none_of(error.notes, isAtFlag))
      error.note(flag.valueRange, fmt::format("it comes of this value of `{}`", flag.name));
    return;
  }
  llvm::erase_if(error.notes, isAtFlag);
  if (file)
    error.notes.insert(error.notes.begin(),
                       {error.range, "the model fails here", std::exchange(error.fixIts, {})});
  error.range = flag.valueRange;
  error.isTracedToFlag = true;
}

void traceToFlags(Workspace &workspace, const Scenario &scenario, ArrayRef<SettingSource> flags,
                  Diagnostics &found) {
  // A model that met a limit is too slow to run again.
  if (flags.empty() || !found.hasErrors() || found.has(Diag::LimitExceeded) || found.isFull())
    return;
  const std::vector<Diagnostic> before = found.sorted();
  std::vector<Diagnostic> after = before;
  std::vector<Diagnostic *> untraced;
  for (Diagnostic &each : after)
    if (each.isError() && llvm::none_of(flags, [&](const SettingSource &flag) {
          return flag.valueRange.contains(each.range);
        }))
      untraced.push_back(&each);
  // Backwards, so that a dim or a detail is blamed before the mode or the model that it is for.
  for (const SettingSource &flag : llvm::reverse(flags)) {
    if (untraced.empty())
      break;
    auto without = diagnoseWithout(workspace, scenario, flags, flag.name);
    // A new error may hide the old ones, and so proves nothing.
    if (!without || llvm::any_of(*without, [&](const Diagnostic &each) {
          return each.isError() && !hasSameError(before, each);
        }))
      continue;
    for (Diagnostic *error : std::exchange(untraced, {}))
      if (hasSameError(*without, *error))
        untraced.push_back(error);
      else
        pointAt(flag, *error, workspace.sources);
  }
  found = Diagnostics();
  for (const Diagnostic &each : after)
    found.report(each.id, each.range, each.message) = each;
}

} // namespace willfit
