// One iteration of the default loop, or all of a `step`, as effects on the typed IR. Running it
// gives the step IR.

#pragma once

#include "IR/Module.h"

#include <variant>

namespace willfit {

struct OptimizerSettings;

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

/// Each is a weight, another leaf, or a layer that stands for its parameters.
using Parameters = std::vector<std::variant<ValueId, LayerId>>;

/// `backward`, or `grad` if it has results.
struct Differentiate {
  std::vector<ValueId> roots;
  /// An invalid one is made of ones.
  std::vector<ValueId> seeds = {};
  std::vector<ValueId> inputs = {};
  /// One for each input; invalid where the roots do not depend on that.
  std::vector<ValueId> results = {};
  bool retainsGraph = false;
  bool createsGraph = false;
};

/// Optimizers and averages are numbered together, as they are made.
struct MakeOptimizer {
  size_t number;
  std::shared_ptr<const OptimizerSettings> settings;
  Parameters parameters;
};

struct MakeAverage {
  size_t number;
  Parameters parameters;
};

struct StepOptimizer {
  size_t number;
};

/// Nothing holds this optimizer or average any more.
struct Drop {
  size_t number;
};

/// `zero_grad`.
struct Clear {
  Parameters parameters;
  bool setsToNone = true;
};

struct ClipByNorm {
  Parameters parameters;
  ValueId total;
};

struct ReadGradient {
  ValueId leaf;
  ValueId result;
};

struct WriteGradient {
  ValueId leaf;
  /// Invalid for None.
  ValueId gradient;
};

struct SetTrainable {
  WeightId weight;
  bool isTrainable;
};

/// `requires_grad_` on a tensor that is no weight.
struct SetLeaf {
  ValueId tensor;
  bool needsGradient;
};

/// One of the effects that only a `step` has, with where it was written.
struct Written {
  std::variant<Differentiate, MakeOptimizer, MakeAverage, StepOptimizer, Drop, Clear, ClipByNorm,
               ReadGradient, WriteGradient, SetTrainable, SetLeaf>
      action;
  SourceRange range = {};
  CallId call = {};
};

} // namespace effect

using StepEffect = std::variant<effect::BeginPhase, effect::BeginPass, effect::Run, effect::Hold,
                                effect::EndForward, effect::Backward, effect::EndPass,
                                effect::OptimizerStep, effect::ZeroGradients, effect::Written>;
using StepProgram = std::vector<StepEffect>;

} // namespace willfit
