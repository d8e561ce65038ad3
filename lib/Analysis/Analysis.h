// The pipeline, from a loaded file to the memory of each scenario. It does no I/O and never exits.
#pragma once

#include "Eval/PropagateShapes.h"
#include "Frontend/Workspace.h"
#include "Memory/Accounting.h"
#include "Memory/PeakCurve.h"
#include "Serve/Engine.h"
#include "Step/RunStep.h"

namespace willfit {

/// What one GPU does. Those of one stage of a pipeline are all alike.
struct Rank {
  int64_t stage = 0;
  /// The repeated blocks of its stage.
  int64_t blocks = 0;
  const Graph *forward = nullptr;
  /// How many stages after it differ only by having fewer micro-batches in flight.
  int64_t followers = 0;
  /// Without one, it runs the forward graph as it is.
  std::optional<Graph> step;
  std::optional<Training> training;
  int64_t hostBytes = 0;
  Leeway leeway = {};
  std::vector<MemoryEvent> events;
  MemoryAccount memory;
  Size cacheBytes = 0;
  /// The part of them that more tokens would not add to.
  Size fixedCacheBytes = 0;
  /// Made when it is first needed.
  mutable std::optional<PeakCurve> knownCurve = {};

  const PeakCurve &curve() const {
    return knownCurve ? *knownCurve : knownCurve.emplace(graph(), events, memory.firstEvent);
  }

  Size growingCacheBytes() const { return cacheBytes - fixedCacheBytes; }
  const Graph &graph() const { return step ? *step : *forward; }
  /// The peak of the follower at this distance, and its phase.
  std::pair<int64_t, StringRef> peakOfFollower(int64_t distance) const;
};

/// All that the passes make of one scenario.
struct Analysis {
  explicit Analysis(Settings resolved, std::optional<Settings> enginePass = {})
      : settings(std::move(resolved)), pass(std::move(enginePass)),
        sizes(pass ? pass->batch : settings.batch) {}

  Settings settings;
  /// Under `Mode::Serve`, what the passes are handed in their place. The sizes are then its own.
  std::optional<Settings> pass;
  SizeContext sizes;
  std::unique_ptr<Specialization> specialization;
  /// One for each distinct stage, in order. There are none if an error came first.
  std::vector<Rank> ranks;
  size_t worstRank = 0;
  /// Under `Mode::Serve`. Its graphs have moved to the ranks.
  std::optional<Deployment> deployment;
  /// How many of the module's doubts the pass left, before the deployment added its own.
  size_t doubtsOfPass = 0;
  /// No pass found an error, so the figures stand.
  bool isComplete = false;
  /// What `judge` found, once it has been asked.
  mutable std::shared_ptr<const struct DeviceFit> knownFit;

  const Module &module() const { return specialization->module; }
  /// The first rank with the highest peak.
  const Rank &worst() const { return ranks[worstRank]; }
  /// That of most of the parameters' elements, or with none, of the first output.
  DType mainDType() const;
  /// The rank with the highest peak at other values of the batch and dims, and that peak.
  std::pair<const Rank *, int64_t> worstUnder(SizeContext::Valuation &valuation) const;
};

std::unique_ptr<Analysis> analyze(const Program &program, Settings settings,
                                  Diagnostics &diagnostics, Observer *observer = nullptr,
                                  Blocks blocks = Blocks::Copied);

/// The message of the first in the source; empty if there is none.
std::string firstError(const Diagnostics &diagnostics);

struct Request {
  /// They override each scenario's own settings.
  std::vector<SettingSource> flags;
  /// Empty for all of them.
  StringRef scenario;
  /// Whether it is an error that the file has nothing to analyse.
  bool needsScenario = false;
  /// If set, receives the analysis that met a limit, which is large and slow to free.
  std::unique_ptr<Analysis> *abandoned = nullptr;
  Observer *observer = nullptr;
  /// The batch or dim that a search will vary. If the model refuses its value, and no flag gave
  /// that, the analysis starts from another.
  StringRef solved = {};
};

/// The file's scenarios, or if it has none, one for each root.
/// Without `needsDefaults`, a root may have hyperparameters that are still to be given.
std::vector<Scenario> scenariosOf(const Program &program, bool needsDefaults = true);

/// Analyses the scenarios, then checks what they leave out. Gives the analyses that are complete.
std::vector<std::unique_ptr<Analysis>> analyzeFile(Workspace &workspace, const Request &request);

} // namespace willfit
