// One iteration of a loop, as effects on the typed IR. Running it gives the step IR.

#pragma once

#include "IR/Graph.h"

#include <variant>

namespace willfit {

namespace effect {

struct BeginPhase {
  StringRef name;
};

/// Starts again from the weights and inputs.
struct BeginPass {
  /// How many more micro-batches follow before the optimizer's step.
  int64_t following = 0;
  /// Sharded weights are all gathered first, and stay whole until it ends.
  bool gathersWeights = false;
};

/// These operations of the typed IR, with autograd recording.
struct Run {
  size_t begin;
  size_t end;
  bool endsForward = true;
};

/// Binds values to a variable that outlives the pass, and drops what that held.
struct Hold {
  std::vector<ValueId> values;
};

/// Drops what the pass has made and not released, but for `kept`.
struct EndForward {
  std::vector<ValueId> kept;
};

struct Backward {
  std::vector<ValueId> roots;
};

/// Drops all that is left of the pass.
struct EndPass {};

struct OptimizerStep {
  bool clipsGradients = false;
};

struct ZeroGradients {};

} // namespace effect

using StepEffect = std::variant<effect::BeginPhase, effect::BeginPass, effect::Run, effect::Hold,
                                effect::EndForward, effect::Backward, effect::EndPass,
                                effect::OptimizerStep, effect::ZeroGradients>;
using StepProgram = std::vector<StepEffect>;

} // namespace willfit
