// All that is made of one snapshot, and the reports of it.
#pragma once

#include "Report/Report.h"
#include "Snapshot/Comparison.h"

#include <llvm/Support/JSON.h>

namespace willfit::snapshot {

struct Study {
  Study(std::string name, std::unique_ptr<Snapshot> snapshot, const std::optional<Card> &card);

  /// With the GPU that ran out of memory, or else the fullest.
  void compare(const Analysis &analysis, const SourceManager &sources);

  std::string name;
  std::unique_ptr<Snapshot> snapshot;
  /// Those that ran out of memory are first.
  std::deque<Findings> gpus;
  std::vector<Comparison> comparisons;
};

// Wording.cpp. Each gives one sentence, without its full stop, or nothing.
std::string describeOutcome(const Findings &findings, const ReportStyle &style);
/// Where the refusal or the peak happened.
std::string describeMoment(const Findings &findings);
std::string describeRemedy(const Findings &findings, const ReportStyle &style);
std::string describeMatch(const Comparison &comparison);
/// `allocates 2.00 MiB at model.py:39 (matmul)`, for one side.
std::string describeSide(const std::optional<Difference> &difference,
                         const std::optional<Difference> &next, const ReportStyle &style);

// Text.cpp
void printText(raw_ostream &out, const Study &study, const ReportStyle &style);
// Json.cpp
/// The key `snapshot` of a report.
void writeJson(llvm::json::OStream &json, const Study &study);

} // namespace willfit::snapshot
