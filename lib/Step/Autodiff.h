// Builds a training step from the forward graph: forward, backward and the optimizer.
#pragma once

#include "Autograd/Offload.h"
#include "IR/Module.h"
#include "Parallel/Stages.h"
#include "Scenario/Settings.h"

namespace willfit {

struct TrainingStep {
  /// The figures are for the second step, since the first makes the optimizer's state. If they are
  /// otherwise alike, it holds one that stands for both.
  Graph graph;
  /// What the parameters' gradients hold when the optimizer starts.
  std::vector<StorageId> gradients;
  std::vector<LayerId> checkpointed;
  HostTraffic host;
  /// What each further micro-batch in flight through a pipeline adds.
  int64_t inFlightBytes = 0;
};

TrainingStep differentiate(Module &module, const Settings &settings, const Stage &stage,
                           ArrayRef<LayerId> checkpointed, Diagnostics &diagnostics);

/// What one GPU runs of the forward graph, outside training.
struct InferencePart {
  Graph graph;
  int64_t hostBytes = 0;
};

InferencePart inferencePart(Module &module, const Settings &settings, const Stage &stage,
                            Diagnostics &diagnostics);

} // namespace willfit
