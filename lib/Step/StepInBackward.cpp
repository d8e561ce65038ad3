#include "Step/StepInBackward.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

void StepInBackward::backwardReaches(size_t operation) {
  size_t before = builder.graph.storages.size();
  replica.backwardReaches(operation);
  if (builder.graph.storages.size() > before)
    stepReducedShards();
}

void StepInBackward::gradientStored(WeightId weight) {
  replica.gradientStored(weight);
  if (settings.parallel)
    return;
  llvm::SaveAndRestore origin(builder.at);
  std::vector<Optimizer::Parameter> alone{{tape.weight(weight), &replica.gradients[weight]}};
  Optimizer &optimizer =
      optimizers.try_emplace(weight.index, builder, settings.optimizer, std::move(alone))
          .first->second;
  optimizer.step();
  pagedBytes += std::exchange(optimizer.pagedBytes, 0);
  replica.gradients[weight] = {};
}

void StepInBackward::backwardEnds() {
  replica.backwardEnds();
  stepReducedShards();
}

void StepInBackward::stepReducedShards() {
  if (!settings.parallel)
    return;
  llvm::SaveAndRestore origin(builder.at);
  const autograd::Gradients unreduced = replica.gradients;
  replica.step({});
  replica.clearGradients();
  llvm::copy(unreduced, replica.gradients.begin());
}

StringRef obstacleToSteppingInBackward(const Settings &settings) {
  if (settings.accumulate > 1)
    return "no gradient is kept to `accumulate` into";
  if (settings.clipsGradients)
    return "`clip_grad_norm` needs all the gradients at once";
  if (settings.scalesGradients)
    return "`grad_scaler` checks all the gradients before any step";
  if (Trainer trainer = settings.effectiveTrainer();
      trainer != Trainer::None && trainer != Trainer::Torchtune)
    return "of the trainers, only `torchtune` can";
  if (const std::optional<ParallelSettings> &parallel = settings.parallel;
      parallel && (parallel->sharding != ParallelSettings::Sharding::Fsdp ||
                   parallel->fsdp.version != 2 || parallel->stages > 1))
    return "of the parallel layouts, only those with FSDP 2 and no pipeline can";
  return {};
}

} // namespace willfit
