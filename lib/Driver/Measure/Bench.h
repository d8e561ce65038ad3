// Running a scenario in real PyTorch, each time in a fresh process.
#pragma once

#include "Analysis/Analysis.h"
#include "Driver/Measure/Machine.h"
#include "Driver/Options.h"

namespace willfit::measure {

/// An allocation, and the bytes of the tensors that are live after it.
struct Moment {
  std::string phase;
  int64_t bytes = 0;
  int64_t liveBytes = 0;
  std::string operation;
  /// Only a predicted one has these.
  std::string layer = {};
  SourceRange range = {};
};

struct Shortage {
  /// `gpu`, `host` or `budget`.
  std::string memory;
  /// Empty if it is not known.
  std::string phase;
  std::string message;
};

struct Outcome {
  std::string torch;
  std::optional<Shortage> shortage = {};
  /// By their keys in a report's JSON.
  std::map<std::string, int64_t, std::less<>> figures = {};
  bool wereEventsCompared = false;
  /// Where the two first part. One is absent if that side has no more allocations.
  std::optional<Moment> predicted = {};
  std::optional<Moment> measured = {};

  std::optional<int64_t> figure(StringRef key) const;
  bool doEventsAgree() const { return wereEventsCompared && !predicted && !measured; }
};

/// Its functions throw UsageError.
class Bench {
public:
  /// Refuses what cannot be run, and looks for a GPU unless the scenario is for the CPU.
  Bench(Workspace &workspace, const ModelOptions &model, const Settings &asked);

  /// `snapshotPath`, unless it is empty, gets the allocator's history.
  Outcome run(const Analysis &analysis, StringRef snapshotPath) const;
  /// Finds only whether it fits, which is quicker on a GPU.
  Outcome attempt(const Analysis &analysis) const;

  /// The scenario as this machine runs it: with its card or the CPU, and its PyTorch.
  Settings settings;
  /// Nothing on the CPU.
  std::optional<Gpu> gpu;
  /// Sentences on how that differs from what was asked.
  std::vector<std::string> notes;

private:
  void findConfig(const ModelOptions &model, StringRef need);
  void moveTo(const Gpu &found);
  /// What the run is held to; nothing if that is all of the machine.
  std::optional<int64_t> limitBytes() const;
  void writeModel(const PythonJob &job, const Analysis &analysis) const;
  Outcome launch(const Analysis &analysis, bool followsEvents, StringRef snapshotPath) const;

  Workspace &workspace;
  /// How an error begins.
  std::string failing;
  /// Empty unless it is transformers that makes the model.
  std::string configPath;
  std::string trustedFolder;
};

} // namespace willfit::measure
