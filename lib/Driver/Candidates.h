// What a sweep goes through: the grid of `--vary`, and the lines of `--candidates`.
#pragma once

#include "Driver/SweepRows.h"

namespace willfit {

struct Candidate {
  Assignments assignments;
  /// Why its line could not be read, if it could not.
  std::string problem = {};
};

/// Each throws UsageError.
class Candidates {
public:
  virtual ~Candidates() = default;
  /// A mistake in a name would spoil every row alike, so it is a mistake in the flags.
  virtual void checkNames(const Program &program) const = 0;
  /// Nothing for a stream.
  virtual std::optional<size_t> total() const = 0;
  virtual std::optional<Candidate> next() = 0;
};

/// Each of `vary` is `NAME=VALUE,VALUE,...`. `path` is empty if there are no lines.
std::unique_ptr<Candidates> openCandidates(ArrayRef<std::string> vary, const std::string &path);

/// `keep-output` is `keep_output`, as it is among the flags.
std::string settingName(StringRef written);
/// As a flag would have it: an expression if `isCode`, and otherwise words.
std::string flagText(const llvm::json::Value &value, bool isCode);

} // namespace willfit
