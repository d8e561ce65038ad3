// Diagnostics in the formats that CI services show beside the code.
#pragma once

#include "Report/Warnings.h"

namespace willfit {

struct CheckResults {
  ArrayRef<Diagnostic> diagnostics;
  /// Why some files could not be checked.
  ArrayRef<std::string> failures;
  const WarningPolicy &warnings;
  const SourceManager &sources;
  /// Paths under this folder are given relative to it, as the services need.
  StringRef root;

  /// Where the range begins, with no file unless one on disk has that text.
  Position placeInFile(SourceRange range) const;
  std::string pathOf(StringRef name) const;
  /// The diagnostic's own range if that is in a file, else the first of its notes' that is. So an
  /// error inside the zoo is shown at the user's call.
  SourceRange anchorOf(const Diagnostic &diagnostic) const;
  /// The input that was being analysed, for a diagnostic that has no anchor: one about a flag, or
  /// about a file in another format, whose lines are not ours.
  StringRef inputOf(const Diagnostic &diagnostic) const;
};

/// GitHub Actions' workflow commands.
void printGithubCommands(raw_ostream &out, const CheckResults &results);
/// SARIF 2.1.0. In Sarif.cpp.
void printSarif(raw_ostream &out, const CheckResults &results, StringRef version);

} // namespace willfit
