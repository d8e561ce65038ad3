// `optimizer_in_backward`: each parameter is stepped, and its gradient freed, once that is
// complete.
#pragma once

#include "Parallel/Replica.h"

namespace willfit {

/// Stands between the engine and a replica.
class StepInBackward : public autograd::Hooks {
public:
  StepInBackward(Builder &builder, const autograd::Tape &tape, Replica &replica,
                 const Settings &settings)
      : builder(builder), tape(tape), replica(replica), settings(settings) {}

  void backwardReaches(size_t operation) override;
  void gradientStored(WeightId weight) override;
  void backwardEnds() override;

  /// In managed memory.
  int64_t pagedBytes = 0;

private:
  /// FSDP has a gradient for each shard only after it has reduced a whole unit's.
  void stepReducedShards();

  Builder &builder;
  const autograd::Tape &tape;
  Replica &replica;
  const Settings &settings;
  /// One for each weight, by its index.
  std::map<uint32_t, Optimizer> optimizers;
};

/// Why these settings cannot step in the backward pass; empty if they can.
StringRef obstacleToSteppingInBackward(const Settings &settings);

} // namespace willfit
