// A recorded run beside a scenario's prediction: which step it is, and where the two part.
#pragma once

#include "Analysis/Analysis.h"
#include "Snapshot/Findings.h"

namespace willfit::snapshot {

/// An allocation or a free that one side has and the other lacks.
struct Difference {
  bool isFree;
  int64_t bytes;
  /// Where it happens, or for a free, where the block was made. Empty if that is not known.
  std::string place;
  std::string operation;
};

struct Parting {
  /// How many of the step's allocations agree before it.
  size_t after;
  size_t moment;
  StringRef phase;
  /// At least one is set.
  std::optional<Difference> recorded = {};
  std::optional<Difference> predicted = {};
  /// For a side with no difference, the allocation that it goes on to, if there is one.
  std::optional<Difference> recordedNext = {};
  std::optional<Difference> predictedNext = {};
};

struct SideBySide {
  std::string key;
  int64_t recorded;
  int64_t predicted;
};

struct Comparison {
  Comparison(const Findings &findings, const Analysis &analysis, const SourceManager &sources);

  const Findings &findings;
  const Analysis &analysis;
  /// False if nothing in the history is much like the step, which then is only a guess.
  bool isFound = false;
  /// It is more like the first step, which makes the optimizer's state, than the later ones.
  bool isFirstStep = false;
  /// The history ends inside the step.
  bool isCutShort = false;
  size_t beginMoment = 0;
  size_t endMoment = 0;
  size_t predictedAllocations = 0;
  /// How many of those the history reaches, and how many of these it has.
  size_t reachedAllocations = 0;
  size_t pairedAllocations = 0;
  /// Workspaces and scratch that only the run has, which are not held against the prediction.
  size_t scratchAllocations = 0;
  std::optional<Parting> first;
  /// The first that is of a hundredth of the predicted peak or more, unless `first` is.
  std::optional<Parting> firstLarge;
  /// Requested bytes: `start`, the peak of each phase that was reached, and `peak`.
  std::vector<SideBySide> peaks;
  /// By the moment of each paired allocation: the predicted total, and its place.
  std::map<size_t, std::pair<int64_t, std::string>> predictedAt;
};

} // namespace willfit::snapshot
