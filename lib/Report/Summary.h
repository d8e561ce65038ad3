// The figures of one scenario, gathered once for every output format.
#pragma once

#include "Analysis/Fit.h"
#include "Analysis/Formula.h"
#include "Analysis/Planner.h"
#include "Analysis/Remedies.h"
#include "Analysis/ServingFit.h"
#include "Analysis/Survey.h"

namespace willfit {

struct LayerRow {
  const Layer *layer;
  /// 1 for the root's own layers.
  size_t depth;
  int64_t parameters = 0;
  /// Of its first call; null if it has none.
  const Call *call = nullptr;
  /// These add up over all its calls; in a step's loop, over those of the last time round.
  int64_t calls = 0;
  int64_t outputBytes = 0;
  int64_t multiplyAdds = 0;
  int64_t savedBytes = 0;
};

struct MemoryKind {
  /// As JSON has it; the report writes it with spaces.
  StringRef key;
  int64_t bytes = 0;
};

struct LiveTensor {
  const Storage *storage;
  const TensorType *type;
  StringRef kind;
  /// Its layer's path, with its own name if it is a weight or an input.
  std::string owner;
};

/// Stages of a pipeline, one after another, that hold the same.
struct RankRow {
  int64_t firstStage;
  int64_t lastStage;
  int64_t blocks;
  int64_t parameterBytes;
  int64_t peakBytes;
  StringRef peakPhase;
  bool isWorst;
};

struct Summary {
  Summary(const Program &program, const Analysis &analysis, size_t depth);

  const Analysis &analysis;
  /// Parents before their children, and siblings in order of first call.
  std::vector<LayerRow> rows;

  int64_t parameters = 0;
  int64_t trainableParameters = 0;
  int64_t unusedParameters = 0;
  /// Those that one token uses, which leaves out the experts not chosen.
  int64_t activeParameters = 0;
  int64_t bufferElements = 0;
  /// Parameters and buffers together.
  int64_t weights = 0;
  int64_t multiplyAdds = 0;

  /// These are for the GPU with the highest peak.
  int64_t parameterBytes = 0;
  int64_t bufferBytes = 0;
  int64_t inputBytes = 0;
  int64_t gradientBytes = 0;
  int64_t optimizerBytes = 0;
  int64_t emaBytes = 0;
  std::vector<MemoryKind> atPeak;
  std::vector<LiveTensor> largest;
  std::vector<RankRow> ranks;

  int64_t layerSumBytes = 0;
  int64_t opSumBytes = 0;
  int64_t opSumLowBytes = 0;
  int64_t opSumHighBytes = 0;

  Formula formula;
  std::optional<DeviceFit> fit;
  /// These take further analyses, and so are left to the commands that show them.
  std::optional<Solution> solution;
  /// Under `mode = serve`. The first is that of `solution`.
  std::vector<DialAnswer> dials;
  /// For a compiled run, the peak of the same one with no compiler.
  std::optional<int64_t> eagerPeakBytes;
  std::vector<Remedy> remedies;
  std::optional<Plan> plan;
  std::vector<CardAnswer> cards;
};

/// Nothing unless the run is compiled.
std::optional<int64_t> eagerPeakOf(const Program &program, const Analysis &analysis);

/// What a storage counts as in the breakdown of the peak.
StringRef kindOf(Role role, bool isTraining);

} // namespace willfit
