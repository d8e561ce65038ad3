// One GPU's share of the weights, gradients and optimizer state. This class is a GPU that holds its
// stage's whole; each kind of data parallelism overrides the moments at which it acts.
#pragma once

#include "Autograd/Engine.h"
#include "Autograd/Optimizer.h"
#include "IR/StepProgram.h"

namespace willfit {

class Replica : public autograd::Hooks {
public:
  Replica(Builder &builder, const autograd::Tape &tape, const Settings &settings);

  /// Each weight's `.grad`, as the engine leaves it.
  autograd::Gradients gradients;
  /// The storages that wait in host memory: they take no bytes in the graph.
  int64_t hostBytes = 0;

  /// Makes the optimizer.
  void beginTraining();
  virtual void step(const effect::OptimizerStep &update);
  virtual void clearGradients();
  /// What holds the gradients now.
  virtual std::vector<Tensor> gradientTensors() const;
  void gradientStored(WeightId id) override { hasGradient[id] = 1; }
  bool lacksGradient(WeightId id) const { return tape.holds(id) && !hasGradient[id]; }

protected:
  /// What the optimizer updates.
  virtual std::vector<Optimizer::Parameter> optimized();
  /// The weight as tensor parallelism leaves it.
  TensorType localType(WeightId id) const;
  Tensor buffer(Role role, StringRef name, const TensorType &type);
  /// Whatever `work` allocates is in host memory.
  void onHost(bool isWanted, function_ref<void()> work);
  void runOptimizer(const effect::OptimizerStep &update);

  Builder &builder;
  const Module &module;
  const autograd::Tape &tape;
  const Settings &settings;
  ParallelSettings parallel;
  /// This stage's parameters, in the order of `parameters()`.
  std::vector<WeightId> held;
  /// The gradients of this GPU's parts of the weights, where those are not whole.
  autograd::Gradients partial;
  std::optional<Optimizer> optimizer;

private:
  IdVector<WeightId, char> hasGradient;
};

std::unique_ptr<Replica> makeReplica(Builder &builder, const autograd::Tape &tape,
                                     const Settings &settings);
// Zero.cpp, Fsdp.cpp
std::unique_ptr<Replica> makeZeroReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings);
std::unique_ptr<Replica> makeFsdpReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings);

} // namespace willfit
