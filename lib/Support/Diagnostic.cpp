#include "Support/Diagnostic.h"

#include "Support/Limits.h"

#include <array>

namespace willfit {

StringRef severityName(Severity severity) {
  return severity == Severity::Error ? "error" : severity == Severity::Warning ? "warning" : "note";
}

ArrayRef<DiagnosticKind> diagnosticKinds() {
  static constexpr std::array Kinds{
#define DIAGNOSTIC(ID, SEVERITY, ...) DiagnosticKind{Diag::ID, Severity::SEVERITY, __VA_ARGS__},
#include "Support/Diagnostics.def"
  };
  return Kinds;
}

const DiagnosticKind *findDiagnosticKind(StringRef code) {
  for (const DiagnosticKind &kind : diagnosticKinds())
    if (kind.code == code)
      return &kind;
  return nullptr;
}

Diagnostic &Diagnostic::note(SourceRange at, std::string text, std::vector<FixIt> fixes) {
  notes.push_back({at, std::move(text), std::move(fixes)});
  return *this;
}

Diagnostic &Diagnostic::fix(SourceRange at, std::string replacement) {
  fixIts.push_back({at, std::move(replacement)});
  return *this;
}

Diagnostic &Diagnostic::suggest(SourceRange at, StringRef correction) {
  if (correction.empty())
    return *this;
  message += fmt::format("; did you mean `{}`?", correction);
  return at ? fix(at, correction.str()) : *this;
}

Diagnostic &Diagnostics::report(Diag id, SourceRange range, std::string message) {
  Diagnostic diagnostic{{range, std::move(message), {}}, id, {}};
  raised += diagnostic.isError();
  // Several settings of one scenario may each have no effect.
  bool isOnePerPlace = range && id != Diag::NoEffect;
  if (isFull() ||
      !seen.emplace(id, range.begin, range.end, isOnePerPlace ? "" : diagnostic.message).second)
    return discarded = std::move(diagnostic);
  if (diagnostic.isError() && errorsKept++ == limits::Errors) {
    std::string stop = fmt::format("stopping after {} errors", limits::Errors);
    kept.push_back({{{}, stop, {}}, Diag::LimitExceeded, {}});
    return discarded = std::move(diagnostic);
  }
  return kept.emplace_back(std::move(diagnostic));
}

void Diagnostics::absorb(const Diagnostics &other) {
  for (const Diagnostic &each : other.kept)
    report(each.id, each.range, each.message) = each;
}

bool Diagnostics::hasErrors() const { return errorsKept > 0; }

bool Diagnostics::has(Diag id) const {
  auto first = seen.lower_bound({id, 0, 0, ""});
  return first != seen.end() && std::get<Diag>(*first) == id;
}

bool Diagnostics::isFull() const { return errorsKept > limits::Errors; }

void Diagnostics::removeIf(function_ref<bool(const Diagnostic &)> predicate) {
  llvm::erase_if(kept, predicate);
  errorsKept = llvm::count_if(kept, [](const Diagnostic &each) { return each.isError(); });
}

std::vector<Diagnostic> Diagnostics::sorted() const {
  std::vector<Diagnostic> all(kept.begin(), kept.end());
  // Offset 0 wraps round, which puts diagnostics with no place last.
  llvm::stable_sort(all, [](const Diagnostic &a, const Diagnostic &b) {
    return a.range.begin - 1 < b.range.begin - 1;
  });
  return all;
}

} // namespace willfit
