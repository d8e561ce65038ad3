#include "Eval/Reporter.h"

#include "Support/Steps.h"

namespace willfit {

void Reporter::addCallNotes(Diagnostic &diagnostic) const {
  constexpr size_t MostNotes = 8;
  std::vector<const ActiveCall *> shown;
  SourceRange previous = diagnostic.range;
  for (const ActiveCall &call : llvm::reverse(stack)) {
    if (call.layer->parent && call.range && !call.range.contains(previous) &&
        !previous.contains(call.range))
      shown.push_back(&call);
    if (call.range)
      previous = call.range;
  }
  for (auto [index, call] : llvm::enumerate(shown)) {
    if (index + 1 < MostNotes || index + 1 == shown.size())
      diagnostic.note(call->range, fmt::format("in `{}`, called from here", call->layer->path()));
    else if (index + 1 == MostNotes)
      diagnostic.note({}, fmt::format("{} more calls are not shown", shown.size() - MostNotes));
  }
}

void Reporter::report(Diag id, SourceRange range, std::string message,
                      function_ref<void(Diagnostic &)> elaborate) {
  // The unknown condition may be there precisely to rule these out.
  if (speculation > 0 && llvm::is_contained({Diag::RequireFailed, Diag::IndexOutOfRange,
                                             Diag::TypeMismatch, Diag::InvalidArgument},
                                            id))
    return;
  Diagnostic &diagnostic = diagnostics.report(id, range, std::move(message));
  if (elaborate)
    elaborate(diagnostic);
  if (id != Diag::RecursiveModel && id != Diag::UnusedLayer && id != Diag::ChannelsLast)
    addCallNotes(diagnostic);
  if (id == Diag::LimitExceeded || id == Diag::RecursiveModel || diagnostics.isFull())
    throw Abort();
}

void Reporter::report(const Failure &failure, SourceRange fallback, SourceRange callee) {
  SourceRange at = failure.argument == Failure::Callee ? callee : failure.range;
  bool isInsertion = at && at.begin == at.end;
  report(failure.id, at && !isInsertion ? at : fallback, failure.message,
         [&](Diagnostic &diagnostic) {
           if (isInsertion)
             diagnostic.fix(at, failure.correction);
           else
             diagnostic.suggest(at, failure.correction);
           if (!failure.hint.empty())
             diagnostic.note({}, failure.hint);
         });
}

void Reporter::flushFindings(SourceRange range) {
  if (!builder.findings.empty())
    for (const Failure &finding : std::exchange(builder.findings, {}))
      report(finding, range);
}

Object Reporter::attempt(SourceRange range, function_ref<Object()> compute, SourceRange callee) {
  try {
    Object result = compute();
    flushFindings(range);
    return result;
  } catch (const Failure &failure) {
    builder.findings.clear();
    report(failure, range, callee);
    StepBudget::spend(steps::Error);
  } catch (const UnknownValue &) {
    builder.findings.clear();
    StepBudget::spend(steps::UnknownValue);
  }
  return Unknown();
}

} // namespace willfit
