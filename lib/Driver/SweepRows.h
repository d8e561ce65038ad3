// The rows of a sweep, as a table, CSV or JSON Lines. docs/sweep.md lists the columns and keys.
#pragma once

#include "Driver/Options.h"

#include <llvm/Support/JSON.h>

namespace willfit {

/// The names and values that make a candidate.
using Assignments = std::vector<std::pair<std::string, llvm::json::Value>>;

/// One scenario under one candidate. It refers to no analysis, and so may pass between threads.
struct SweepRow {
  /// `summary` is null if the candidate is invalid.
  SweepRow(Assignments candidate, StringRef scenario, ArrayRef<Diagnostic> found,
           const Summary *summary, const SourceManager &sources);

  Assignments candidate;
  llvm::json::Array diagnostics;
  /// A scenario's keys in `report --format json`, less `layers`; only `name` if it is invalid.
  llvm::json::Object figures;
  bool isValid;
};

/// JSON Lines go out at once. A table and CSV wait for `finish`, when their columns are known.
class SweepPrinter {
public:
  SweepPrinter(raw_ostream &out, Format format, const ReportStyle &style)
      : out(out), format(format), style(style) {}

  void add(const SweepRow &row);
  void finish();

private:
  struct Line {
    /// By the index of the name in `names`.
    std::vector<std::string> values;
    std::vector<std::string> cells;
  };

  raw_ostream &out;
  Format format;
  ReportStyle style;
  std::vector<std::string> names;
  std::vector<Line> lines;
};

/// A string as it is, and anything else as JSON.
std::string plainText(const llvm::json::Value &value);
/// JSON objects keep no order, and output must have one.
std::vector<StringRef> sortedKeys(const llvm::json::Object &object);

} // namespace willfit
