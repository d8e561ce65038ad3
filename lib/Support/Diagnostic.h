// The diagnostic model. Emitting is kept apart from rendering, which lives in Report.
#pragma once

#include "Support/LLVM.h"
#include "Support/Source.h"

#include <deque>
#include <set>

namespace willfit {

enum class Severity : uint8_t { Note, Warning, Error };
StringRef severityName(Severity severity);

enum class Diag : uint8_t {
#define DIAGNOSTIC(ID, ...) ID,
#include "Support/Diagnostics.def"
};

/// One row of Diagnostics.def: all that `willfit explain` knows about a code.
struct DiagnosticKind {
  Diag id;
  Severity severity;
  StringRef code;
  StringRef summary;
  StringRef explanation;
  StringRef badExample;
  StringRef goodExample;
};

ArrayRef<DiagnosticKind> diagnosticKinds();
const DiagnosticKind *findDiagnosticKind(StringRef code);

struct FixIt {
  SourceRange range;
  std::string replacement;
};

/// A message about a place. With no range it continues the message before it.
struct Remark {
  SourceRange range;
  std::string message;
  std::vector<FixIt> fixIts;
  /// Its fix-its are in place of an earlier note's, and not to be applied with them.
  bool isAlternative = false;
};

struct Diagnostic : Remark {
  Diag id;
  std::vector<Remark> notes;
  /// The start of the file that was being analysed, which need not be where `range` is.
  SourceRange origin = {};
  /// It is placed at a flag that is sound in itself, and that the model cannot take.
  bool isTracedToFlag = false;

  const DiagnosticKind &kind() const { return diagnosticKinds()[static_cast<size_t>(id)]; }
  bool isError() const { return kind().severity == Severity::Error; }

  Diagnostic &note(SourceRange at, std::string text, std::vector<FixIt> fixes = {});
  Diagnostic &fix(SourceRange at, std::string replacement);
  /// Adds "did you mean" and its fix-it, unless `correction` is empty.
  Diagnostic &suggest(SourceRange at, StringRef correction);
};

/// Collects diagnostics. A place gets each code once, however often a loop passes it.
class Diagnostics {
public:
  Diagnostic &report(Diag id, SourceRange range, std::string message);
  void absorb(const Diagnostics &other);
  /// Counts repeats too, so that each scenario can tell whether it failed.
  size_t errorsRaised() const { return raised; }
  bool hasErrors() const;
  bool has(Diag id) const;
  bool isFull() const;
  void removeIf(function_ref<bool(const Diagnostic &)> predicate);
  void edit(function_ref<void(Diagnostic &)> change) { llvm::for_each(kept, change); }
  /// In source order.
  std::vector<Diagnostic> sorted() const;

private:
  std::deque<Diagnostic> kept;
  std::set<std::tuple<Diag, uint32_t, uint32_t, std::string>> seen;
  Diagnostic discarded{};
  size_t raised = 0;
  size_t errorsKept = 0;
};

/// Abandons the operation being analysed. The pass that ran it catches this, reports it at the
/// place the user wrote, and carries on with an unknown value.
struct Failure {
  Diag id;
  std::string message;
  /// The parameter at fault, if one is, or `Callee`; and what should have been written there.
  std::string argument = {};
  std::string correction = {};
  /// Becomes a note.
  std::string hint = {};
  /// Where `argument` was written, once that is known.
  SourceRange range = {};

  static constexpr const char *Callee = "()";
};

/// Thrown on meeting a value that is unknown, whose cause has been reported already.
struct UnknownValue {};

template <typename... Args>
[[noreturn]] void fail(Diag id, fmt::format_string<Args...> format, Args &&...args) {
  throw Failure{id, fmt::format(format, std::forward<Args>(args)...)};
}

} // namespace willfit
