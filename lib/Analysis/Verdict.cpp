#include "Analysis/Verdict.h"

#include "Analysis/Calibrated.h"
#include "Analysis/LeewayBounds.h"
#include "Analysis/Serving.h"
#include "Support/Text.h"
#include "Support/Units.h"

namespace willfit {

StringRef nameOf(Verdict verdict) {
  static constexpr std::array<StringRef, 4> Names{"fits", "likely", "unlikely", "no"};
  return Names[static_cast<size_t>(verdict)];
}

namespace {

/// Past this a scenario is hopeless on any card, and the allocator's sums could overflow.
constexpr int64_t BeyondAnyCard = int64_t{1} << 56;

Workload workloadOf(const Analysis &analysis, const Rank &rank, SizeContext::Valuation &valuation,
                    int64_t peak) {
  const Settings &settings = analysis.settings;
  const Module &module = analysis.module();
  Workload work{rank.graph(), rank.events,   rank.memory,       valuation,
                peak,         module.target, settings.allocator};
  work.capacityBytes = settings.capacity().bytes;
  work.driverBytes = settings.capacity().driverBytes;
  // A budget stops no request. The events leave out other streams, and most steps of generation.
  work.mayFillCard = settings.device && work.capacityBytes == settings.device->capacityBytes &&
                     !settings.parallel && !settings.offload && settings.mode != Mode::Generate &&
                     !settings.trainerRollout;
  work.benchmarksCudnn = settings.benchmarksCudnn;
  work.calibration = calibrationFor(settings);
  work.compiled = settings.compiles() ? &settings.compile->options : nullptr;
  if (const std::optional<ParallelSettings> &layout = settings.parallel)
    work.groups = {layout->data,   layout->replicas, layout->tensor,
                   layout->stages, layout->expert,   layout->context};
  // A step's loop is known, and a trainer's does neither.
  if (settings.runsStep || (settings.isTraining() && settings.effectiveTrainer() != Trainer::None))
    return work;
  if (!settings.isKeepOutputSet) {
    SmallVector<const Storage *, 1> &kept = work.keptOutputs.emplace();
    if (!settings.parallel || rank.stage + rank.followers + 1 == settings.parallel->stages)
      for (ValueId output : module.outputs)
        kept.push_back(&module.forward.storageOf(output));
  }
  // DeepSpeed's step drops the gradients, whatever the loop does.
  bool isZero =
      settings.parallel && settings.parallel->sharding == ParallelSettings::Sharding::Zero;
  if (rank.training && !settings.isZeroGradSet && settings.accumulate == 1 && !isZero)
    work.keptGradients = rank.training->gradients;
  return work;
}

std::unique_ptr<Bounds> boundsOf(const Analysis &analysis, const Rank &rank, const Workload &work) {
  return work.peakBytes > BeyondAnyCard
             ? std::make_unique<Bounds>(work)
             : withLeeway(analysis.settings.runtime->bounds(work), work, rank.leeway);
}

bool hasCeiling(const Analysis &analysis) { return analysis.module().doubts.empty(); }

/// Shares out what lies between the expected figure and the ceiling. The last to be served go
/// short, since a full card has no room for a larger cache.
std::vector<Allowance> shareOut(int64_t bytes, std::vector<Allowance> claims,
                                const Settings &settings) {
  claims.push_back({"fragmentation", "blocks that pack worse in the allocator", bytes});
  for (Allowance &claim : claims) {
    claim.bytes = std::clamp<int64_t>(claim.bytes, 0, bytes);
    bytes -= claim.bytes;
    if (claim.key == "kept_output" && !settings.isTraining())
      claim.removedBy.clear();
  }
  std::erase_if(claims, [](const Allowance &claim) { return claim.bytes == 0; });
  return claims;
}

/// The stage with the highest peak need not reserve the most, so each figure is the largest of any.
DeviceFit findFit(const Analysis &analysis) {
  if (analysis.deployment)
    return judgeDeployment(*analysis.deployment, analysis.settings, hasCeiling(analysis));
  SizeContext::Valuation present(analysis.sizes, analysis.sizes.presentValues());
  DeviceFit fit{.name = analysis.settings.device ? analysis.settings.device->name : "budget"};
  for (const Rank &rank : analysis.ranks) {
    Workload work = workloadOf(analysis, rank, present, rank.memory.peakBytes);
    std::unique_ptr<Bounds> bounds = boundsOf(analysis, rank, work);
    Expectation expected = bounds->expected();
    fit.capacityBytes = work.capacityBytes;
    fit.lowerBytes = std::max(fit.lowerBytes, bounds->lower());
    if (int64_t upper = std::max(bounds->upper(), expected.totalBytes); upper > fit.upperBytes) {
      fit.upperBytes = upper;
      fit.allowances = bounds->allowances();
    }
    if (expected.totalBytes < fit.expectedBytes)
      continue;
    fit.allocatedBytes = expected.allocatedBytes;
    fit.reservedBytes = expected.reservedBytes;
    fit.expectedBytes = expected.totalBytes;
    fit.failedAt = expected.failedAt;
    fit.assumptions = bounds->assumptions();
  }
  fit.allowances =
      shareOut(fit.upperBytes - fit.expectedBytes, std::move(fit.allowances), analysis.settings);
  fit.decide(hasCeiling(analysis));
  return fit;
}

} // namespace

void DeviceFit::decide(bool hasCeiling) {
  verdict = upperBytes <= capacityBytes && hasCeiling ? Verdict::Fits
            : expectedBytes <= capacityBytes          ? Verdict::Likely
            : lowerBytes <= capacityBytes             ? Verdict::Unlikely
                                                      : Verdict::No;
}

std::optional<DeviceFit> judge(const Analysis &analysis) {
  if (!analysis.settings.budget && !analysis.settings.device)
    return std::nullopt;
  if (!analysis.knownFit)
    analysis.knownFit = std::make_shared<DeviceFit>(findFit(analysis));
  return *analysis.knownFit;
}

static int64_t peakOf(const Rank &rank, SizeContext::Valuation &valuation) {
  return valuation.isOfPresentValues() ? rank.memory.peakBytes : rank.curve().at(valuation);
}

bool reaches(const Analysis &analysis, SizeContext::Valuation &valuation, Verdict wanted) {
  return llvm::all_of(analysis.ranks, [&](const Rank &rank) {
    Workload work = workloadOf(analysis, rank, valuation, peakOf(rank, valuation));
    std::unique_ptr<Bounds> bounds = boundsOf(analysis, rank, work);
    if (bounds->lower() > work.capacityBytes)
      return false;
    return wanted == Verdict::Fits ? hasCeiling(analysis) && bounds->fitsAtWorst()
                                   : wanted > Verdict::Likely || bounds->fitsAsExpected();
  });
}

int64_t expectedBytes(const Analysis &analysis, SizeContext::Valuation &valuation) {
  int64_t most = 0;
  for (const Rank &rank : analysis.ranks) {
    Workload work = workloadOf(analysis, rank, valuation, peakOf(rank, valuation));
    most = std::max(most, boundsOf(analysis, rank, work)->expected().totalBytes);
  }
  return most;
}

Outlook outlookOf(const Analysis &analysis, SizeContext::Valuation &valuation) {
  Outlook outlook{hasCeiling(analysis) ? Verdict::Fits : Verdict::Likely};
  for (const Rank &rank : analysis.ranks) {
    Workload work = workloadOf(analysis, rank, valuation, peakOf(rank, valuation));
    std::unique_ptr<Bounds> bounds = boundsOf(analysis, rank, work);
    outlook.lowerBytes = std::max(outlook.lowerBytes, bounds->lower());
    if (outlook.verdict > Verdict::Likely || outlook.lowerBytes > work.capacityBytes ||
        !bounds->fitsAsExpected()) {
      outlook.verdict = outlook.lowerBytes > work.capacityBytes ? Verdict::No : Verdict::Unlikely;
      outlook.expectedBytes = 0;
      continue;
    }
    outlook.expectedBytes = std::max(outlook.expectedBytes, bounds->expected().totalBytes);
    if (outlook.verdict == Verdict::Fits && !bounds->fitsAtWorst())
      outlook.verdict = Verdict::Likely;
  }
  return outlook;
}

Outlook outlookOf(const Analysis &analysis) {
  SizeContext::Valuation present(analysis.sizes, analysis.sizes.presentValues());
  return outlookOf(analysis, present);
}

bool hasRoomForPeak(const Analysis &analysis, int64_t peakBytes) {
  SizeContext::Valuation present(analysis.sizes, analysis.sizes.presentValues());
  Workload work = workloadOf(analysis, analysis.worst(), present, peakBytes);
  return boundsOf(analysis, analysis.worst(), work)->fitsAsExpected();
}

std::vector<int64_t> reservedOverStep(const Analysis &analysis) {
  if (analysis.deployment)
    return {};
  SizeContext::Valuation present(analysis.sizes, analysis.sizes.presentValues());
  Workload work =
      workloadOf(analysis, analysis.worst(), present, analysis.worst().memory.peakBytes);
  return boundsOf(analysis, analysis.worst(), work)->reservedOverStep();
}

std::string describeDoubts(const Analysis &analysis) {
  return joinMapped(analysis.module().doubts, std::identity(), ", and ");
}

void reportVerdict(const Analysis &analysis, Diagnostics &diagnostics) {
  std::optional<DeviceFit> fit = judge(analysis);
  if (!fit || fit->verdict == Verdict::Fits)
    return;
  const Settings &settings = analysis.settings;
  bool isBudget = settings.budget == fit->capacityBytes;
  std::string limit = isBudget
                          ? "the budget of " + formatBytes(fit->capacityBytes)
                          : fmt::format("the {} of {}", formatBytes(fit->capacityBytes), fit->name);
  if (fit->verdict == Verdict::Likely) {
    diagnostics.report(
        Diag::TightFit, settings.range,
        fmt::format("the expected {} fits in {}, but {}", formatBytes(fit->expectedBytes), limit,
                    !hasCeiling(analysis)
                        ? describeDoubts(analysis)
                        : fmt::format("the ceiling of {} does not", formatBytes(fit->upperBytes))));
    return;
  }
  bool isCertain = fit->verdict == Verdict::No;
  int64_t needed = isCertain ? fit->lowerBytes : fit->expectedBytes;
  Diagnostic &error = diagnostics.report(
      isBudget ? Diag::OverBudget : Diag::OutOfMemory, settings.range,
      fmt::format("the {} of {} is {} over {}",
                  !settings.runtime->hasDeviceMemory() && !settings.compiles() ? "peak"
                  : isCertain                                                  ? "floor"
                                                                               : "expected need",
                  formatBytes(needed), formatBytes(needed - fit->capacityBytes), limit));
  if (analysis.deployment) {
    if (!analysis.deployment->refusal.empty())
      error.note({}, analysis.deployment->refusal);
  } else if (fit->failedAt)
    error.note(fit->failedAt->range,
               fmt::format("memory runs out here, at `{}` in `{}`", fit->failedAt->info.name,
                           analysis.module().nameOf(fit->failedAt->call)));
  else if (const Operation *peak = analysis.worst().memory.peakOperation)
    error.note(peak->range, fmt::format("the peak falls here, in the {} phase",
                                        analysis.worst().memory.peakPhase));
}

} // namespace willfit
