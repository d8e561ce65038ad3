// Carries out the effects that only a `step` has, and holds its optimizers and averages.
#pragma once

#include "Parallel/Replica.h"
#include "Step/GradScaler.h"

namespace willfit {

class WrittenEffects {
public:
  /// With a `scaler`, every `backward` and every optimizer's `step` goes through it.
  WrittenEffects(Builder &builder, autograd::Tape &tape, Replica &replica, GradScaler *scaler);

  void apply(const effect::Written &written);
  /// Warns of what an optimizer was given and never had a gradient for.
  void reportIdleParameters(Diagnostics &diagnostics) const;
  /// The last gradient that each weight had.
  std::vector<StorageId> gradientStorages() const;

  int64_t pagedBytes = 0;

private:
  /// A weight, or another tensor that gathers a gradient.
  struct Leaf {
    Tensor tensor;
    /// Null if it has no place for one.
    Tensor *grad;
    WeightId weight = {};
    /// Owns `grad`, unless this is a weight.
    std::shared_ptr<autograd::Node> node = {};
    std::shared_ptr<autograd::Version> version = {};
  };

  struct Updater {
    std::vector<Leaf> leaves = {};
    std::shared_ptr<const OptimizerSettings> settings = {};
    std::optional<Optimizer> optimizer = {};
    std::vector<Tensor> averages = {};
  };

  void apply(const effect::Differentiate &call);
  void apply(const effect::MakeOptimizer &made);
  void apply(const effect::MakeAverage &made);
  void apply(const effect::StepOptimizer &step);
  void apply(const effect::Drop &drop) { updaters.erase(drop.number); }
  void apply(const effect::Clear &clear);
  void apply(const effect::ClipByNorm &clip);
  void apply(const effect::ReadGradient &read);
  void apply(const effect::WriteGradient &write);
  void apply(const effect::SetTrainable &set) { tape.setRequiresGrad(set.weight, set.isTrainable); }
  void apply(const effect::SetLeaf &set);

  void stepThroughScaler(Updater &updater);
  /// Null for an invalid id.
  std::shared_ptr<autograd::Variable> variableOf(ValueId value) const;
  Leaf leafOf(WeightId id);
  Leaf leafOf(ValueId value);
  /// Each once.
  std::vector<Leaf> leavesOf(const effect::Parameters &parameters, bool withBuffers = false);
  std::vector<Optimizer::Parameter> optimized(ArrayRef<Leaf> leaves);

  Builder &builder;
  const Module &module;
  autograd::Tape &tape;
  Replica &replica;
  GradScaler *scaler;
  /// The gradients that have been clipped since their optimizer last stepped.
  llvm::DenseSet<const Tensor *> clipped;
  IdVector<StorageId, WeightId> weightAt;
  IdVector<WeightId, std::shared_ptr<autograd::Version>> versions;
  IdVector<WeightId, StorageId> lastGradients;
  IdVector<WeightId, char> isOptimized;
  std::map<size_t, Updater> updaters;
  /// What a tensor's version points to, once an optimizer has overwritten it.
  std::deque<Operation> writes;
};

} // namespace willfit
