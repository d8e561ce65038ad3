// Whether a scenario fits its device or budget, by its runtime's floor and ceiling.
#pragma once

#include "Analysis/Analysis.h"
#include "Runtime/Bounds.h"

namespace willfit {

/// From best to worst.
enum class Verdict : uint8_t { Fits, Likely, Unlikely, No };
StringRef nameOf(Verdict verdict);

struct DeviceFit {
  std::string name;
  int64_t capacityBytes = 0;
  int64_t allocatedBytes = 0;
  int64_t reservedBytes = 0;
  int64_t lowerBytes = 0;
  int64_t expectedBytes = 0;
  int64_t upperBytes = 0;
  Verdict verdict = Verdict::Fits;
  /// Where the expected run runs out of memory, if it does and that is at an operation.
  const Operation *failedAt = nullptr;
  std::vector<std::string> assumptions = {};
  std::vector<Allowance> allowances = {};

  /// Sets the verdict from the figures.
  void decide(bool hasCeiling);
};

/// The part of a `DeviceFit` that a search needs, which takes fewer replays.
struct Outlook {
  Verdict verdict = Verdict::No;
  int64_t lowerBytes = 0;
  /// 0 unless it is at least `likely`.
  int64_t expectedBytes = 0;
};

/// Nothing if the scenario has no device and no budget.
std::optional<DeviceFit> judge(const Analysis &analysis);
/// Whether the verdict is `wanted` or better, at values under which the analysis's guards hold.
bool reaches(const Analysis &analysis, SizeContext::Valuation &valuation, Verdict wanted);
int64_t expectedBytes(const Analysis &analysis, SizeContext::Valuation &valuation);
/// These three are for a scenario that has a device or a budget, and is not served.
Outlook outlookOf(const Analysis &analysis, SizeContext::Valuation &valuation);
Outlook outlookOf(const Analysis &analysis);
/// Whether it could be `likely` if its tensors took this much.
bool hasRoomForPeak(const Analysis &analysis, int64_t peakBytes);
/// What stops `fits` whatever the card, as one clause; empty if nothing does.
std::string describeDoubts(const Analysis &analysis);
/// As `Bounds` has it, for a scenario with a device or a budget.
std::vector<int64_t> reservedOverStep(const Analysis &analysis);
void reportVerdict(const Analysis &analysis, Diagnostics &diagnostics);

} // namespace willfit
