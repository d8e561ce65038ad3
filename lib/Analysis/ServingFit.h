// What `fit` answers under `mode = serve`, and what would make an engine start.
#pragma once

#include "Analysis/Fit.h"
#include "Analysis/Remedies.h"

namespace willfit {

/// How far one of the engine's dials turns, with all else as given.
struct DialAnswer {
  StringRef name;
  StringRef option;
  StringRef label;
  /// The hardest values with `fits`, with at least `likely`, and with anything but `no`.
  std::optional<int64_t> safe = {};
  std::optional<int64_t> expected = {};
  std::optional<int64_t> possible = {};
  /// What ends the dial, if memory does not.
  std::string limit = {};
  /// Of the run at `best()`.
  int64_t expectedBytes = 0;
  std::vector<std::string> command = {};

  std::optional<int64_t> best() const { return safe ? safe : expected; }
  Solution solution() const;
};

std::vector<Dial> dialsOf(const Analysis &analysis);
/// Whether `--solve` means the dial by this word.
bool isCalled(const Dial &dial, StringRef word);
/// For each dial, or for the one that is called `only`.
std::vector<DialAnswer> solveDials(const Program &program, const Analysis &analysis,
                                   StringRef only = "");
/// The engine's savings, alone or together, and each dial turned back as far as it must be.
std::vector<Remedy> findServingRemedies(const Program &program, const Analysis &analysis);

} // namespace willfit
