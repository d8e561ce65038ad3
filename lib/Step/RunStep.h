// Runs a step's program on the typed IR, and so builds the step IR of one GPU.
#pragma once

#include "Autograd/Offload.h"
#include "IR/Stage.h"
#include "IR/StepProgram.h"
#include "Parallel/Leeway.h"

namespace willfit {

struct Training {
  /// What the parameters' gradients hold when the optimizer starts.
  std::vector<StorageId> gradients;
  std::vector<LayerId> checkpointed;
  /// To and from the host, over one micro-batch.
  int64_t movedBytes = 0;
  /// What each further micro-batch in flight through a pipeline adds.
  int64_t inFlightBytes = 0;
};

struct Step {
  /// In training, the figures are for the second step, since the first makes the optimizer's
  /// state. If they are otherwise alike, it holds one that stands for both.
  Graph graph;
  int64_t hostBytes = 0;
  Leeway leeway;
  /// Set if the program has a backward pass.
  std::optional<Training> training;
};

Step runStep(Module &module, const StepProgram &program, const Settings &settings,
             const Stage &stage, ArrayRef<LayerId> checkpointed, Diagnostics &diagnostics);

} // namespace willfit
