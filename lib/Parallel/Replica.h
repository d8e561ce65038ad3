// One GPU's share of the weights, gradients and optimizer state. This class is a GPU that holds its
// stage's whole; each kind of data parallelism overrides the moments at which it acts.
#pragma once

#include "Autograd/Engine.h"
#include "Autograd/Optimizer.h"
#include "IR/StepProgram.h"
#include "Parallel/Leeway.h"

namespace willfit {

class Replica : public autograd::Hooks {
public:
  Replica(Builder &builder, const autograd::Tape &tape, const Settings &settings);

  /// Each weight's `.grad`, as the engine leaves it.
  autograd::Gradients gradients;
  /// The storages that wait in host memory: they take no bytes in the graph.
  int64_t hostBytes = 0;
  Leeway leeway;

  /// Makes the optimizer.
  void beginTraining();
  /// Whether it acts otherwise in the first step than in the rest.
  virtual bool learnsFromFirstStep() const { return false; }
  /// The last pass before the optimizer's step is where gradients must be reduced.
  virtual void beginPass(bool isLast) { isLastPass = isLast; }
  void forwardReaches(size_t operation) override { exchange(operation, false); }
  void forwardEnds() override { exchanged = {}; }
  void recomputationReaches(size_t operation) override { exchange(operation, false); }
  void backwardReaches(size_t operation) override { exchange(operation, true); }
  void backwardEnds() override { exchanged = {}; }
  virtual void step(const effect::OptimizerStep &update);
  virtual void clearGradients();
  /// What holds the gradients now.
  virtual std::vector<StorageId> gradientStorages() const;
  void gradientStored(WeightId id) override { hasGradient[id] = 1; }
  bool lacksGradient(WeightId id) const { return tape.holds(id) && !hasGradient[id]; }

protected:
  /// What the optimizer updates.
  virtual std::vector<Optimizer::Parameter> optimized();
  /// The weight as tensor parallelism leaves it.
  TensorType localType(WeightId id) const;
  /// The part of a quantized weight that can be sharded. Its scales stay whole.
  Size packedBytes(WeightId id) const;
  Tensor buffer(Role role, StringRef name, const TensorType &type);
  /// Of those that are defined.
  std::vector<StorageId> storagesOf(ArrayRef<Tensor> tensors) const;
  /// Whatever `work` allocates is in host memory.
  void onHost(bool isWanted, function_ref<void()> work);
  void runOptimizer(const effect::OptimizerStep &update);

  Builder &builder;
  const Module &module;
  const autograd::Tape &tape;
  const Settings &settings;
  ParallelSettings parallel;
  /// How many GPUs a shard is one of.
  int64_t gpus = parallel.shards();
  bool isLastPass = true;
  /// This stage's parameters, in the order of `parameters()`.
  std::vector<WeightId> held;
  /// The gradients of this GPU's parts of the weights, where those are not whole.
  autograd::Gradients partial;
  std::optional<Optimizer> optimizer;

private:
  /// Holds what context parallelism passes around, for as long as the operation runs.
  void exchange(size_t operation, bool isBackward);

  Tensor exchanged;
  IdVector<WeightId, char> hasGradient;
};

Tensor makeBuffer(Builder &builder, Role role, StringRef name, const TensorType &type);
/// The weight that each storage of the forward graph holds, if it holds one.
IdVector<StorageId, WeightId> weightsByStorage(const Module &module);

std::unique_ptr<Replica> makeReplica(Builder &builder, const autograd::Tape &tape,
                                     const Settings &settings);
// DeepSpeed.cpp, Fsdp.cpp
std::unique_ptr<Replica> makeZeroReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings);
std::unique_ptr<Replica> makeFsdpReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings);

} // namespace willfit
