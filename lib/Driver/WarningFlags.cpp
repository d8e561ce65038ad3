#include "Driver/Flags.h"

#include "Support/Text.h"

namespace willfit {

WarningFlags::WarningFlags(CommandLine &line)
    : flags(line.list("W", "error|error=CODE|no-CODE",
                      "Make all warnings errors, make one an error, or silence one")) {}

/// The warning or note that a `-W` flag names.
static const DiagnosticKind &findWarning(StringRef code, StringRef flag) {
  const DiagnosticKind *kind = findDiagnosticKind(code);
  if (kind && kind->severity == Severity::Error)
    throw UsageError{fmt::format("`-W{}` names an error; only warnings can be changed", flag)};
  if (kind)
    return *kind;
  SpellingCorrector corrector(code);
  for (const DiagnosticKind &each : diagnosticKinds())
    corrector.consider(each.code);
  throw UsageError{fmt::format("`-W{}` names no warning; {}", flag,
                               corrector.best().empty()
                                   ? "`willfit explain` lists the codes"
                                   : fmt::format("did you mean `{}`?", corrector.best()))};
}

/// As in a C compiler, the last flag about a code wins, and wins over a plain `-Werror`.
WarningPolicy WarningFlags::read() const {
  WarningPolicy policy;
  bool promotesAll = false;
  std::set<Diag> exempt;
  for (StringRef flag : flags) {
    StringRef code = flag;
    bool isNegated = code.consume_front("no-");
    if (code == "error") {
      promotesAll = !isNegated;
    } else if (code.consume_front("error=")) {
      Diag id = findWarning(code, flag).id;
      (isNegated ? exempt : policy.promoted).insert(id);
      (isNegated ? policy.promoted : policy.silenced).erase(id);
    } else if (isNegated) {
      if (const DiagnosticKind *kind = findDiagnosticKind(flag);
          kind && kind->severity != Severity::Error)
        throw UsageError{fmt::format("to silence `{0}`, write `-Wno-{0}`", flag)};
      policy.silenced.insert(findWarning(code, flag).id);
    } else {
      policy.silenced.erase(findWarning(flag, flag).id);
    }
  }
  for (const DiagnosticKind &kind : diagnosticKinds())
    if (promotesAll && kind.severity == Severity::Warning && !exempt.contains(kind.id))
      policy.promoted.insert(kind.id);
  return policy;
}

} // namespace willfit
