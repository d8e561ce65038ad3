// What `measure` prints: the prediction beside the run, as text or JSON.
#pragma once

#include "Driver/Measure/Largest.h"
#include "Report/Report.h"

namespace willfit::measure {

/// It has one of `outcome` and `largest`.
struct Results {
  const Bench &bench;
  const Summary &summary;
  const SourceManager &sources;
  std::optional<Outcome> outcome = {};
  std::optional<Largest> largest = {};

  bool didRun() const { return largest ? largest->value > 0 : !outcome->shortage; }
  /// The release of PyTorch; empty if no run lived to tell it.
  StringRef torch() const;
  /// Whether the process lies from the floor to the ceiling, if both are known.
  std::optional<bool> isWithinBounds() const;
};

struct Row {
  StringRef key;
  StringRef title;
  int64_t predicted;
  std::optional<int64_t> measured;
};

std::vector<Row> rowsOf(const Results &results);
/// What a trial is judged by: the process on a GPU, and else the tensors.
std::optional<int64_t> takenBy(const Outcome &outcome);

/// As the member `measurement` of the object that is being written.
void writeResults(llvm::json::OStream &json, const Results &results);
/// In ResultsText.cpp.
void printResults(raw_ostream &out, const Results &results, const ReportStyle &style);

} // namespace willfit::measure
