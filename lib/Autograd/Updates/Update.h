// One call of an optimizer's `step`, reduced to what it allocates. Each rule is a subclass.
//
// The loop form updates one parameter at a time, and the `foreach` form all of one dtype at once.
// Both are Python, so a temporary lives until its variable is rebound: the last parameter's
// denominator is still there while the next one's is made. A rule therefore runs its formula over a
// group, which is one parameter or many, and its members are the variables that outlive a group.
#pragma once

#include "Autograd/Optimizer.h"
#include "Ops/Operators.h"

namespace willfit {

class Update {
public:
  using Parameter = Optimizer::Parameter;
  using Group = SmallVector<Parameter *>;
  using Tensors = SmallVector<Tensor>;

  Update(Builder &builder, const OptimizerSettings &settings)
      : builder(builder), settings(settings) {}
  virtual ~Update() = default;

  /// Whether the constructor makes the state, and not the first step.
  virtual bool startsWithState() const { return false; }
  /// A weight that it does not take is given to AdamW.
  virtual bool takes(const Tensor & /*weight*/) const { return true; }
  /// `foreach` updates together the weights that have the same key.
  virtual size_t groupKey(const Tensor &weight) const {
    return static_cast<size_t>(weight.dtype());
  }
  bool isForeach() const;
  /// Fails where PyTorch refuses a gradient for being sparse, or dense.
  void check(const Parameter &parameter) const;

  /// Gives the bytes of it that are paged.
  int64_t createState(Parameter &parameter);
  void run(const Group &members);

protected:
  virtual bool prefersForeach() const { return true; }
  virtual void addState(const Tensor &weight) = 0;
  virtual void update() = 0;
  /// What stands in the way of such a gradient, to follow the optimizer's name; empty if nothing.
  virtual StringRef objection(bool isSparse) const {
    return isSparse ? "refuses it; `SGD`, `Adagrad` and `SparseAdam` take it" : "";
  }
  /// A sparse gradient is a group of its own.
  virtual void updateSparse(Parameter & /*parameter*/) {}

  // For `addState`.
  const Tensor &firstGrad() const { return *growing->grad; }
  void keep(const Tensor &state) { growing->state.push_back(state); }
  const Tensor &keep(StringRef name, const TensorType &type);
  /// An f32 scalar. Unless the update is one kernel, PyTorch keeps it on the host.
  void keepCounter(StringRef name = "step");

  // For `update`.
  const Tensor &firstWeight() const { return group->front()->weight; }
  Tensors each(function_ref<Tensor(Parameter &)> make) const;
  static Tensors like(StringRef name, ArrayRef<Tensor> inputs);
  /// Of `inputs` and a Python number.
  Tensors withNumber(StringRef name, ArrayRef<Tensor> inputs) const;
  Tensors state(size_t index) const;
  Tensors givenGrads() const;
  /// Binds `grads`, negated under `maximize` and with the weight decay added.
  void prepareGrads();
  /// The loop form passes Python numbers, each wrapped in a tensor while its operator runs.
  Tensor number() const;
  /// The in-place update of each weight and its state.
  void finish(ArrayRef<Tensor> steps);

  Builder &builder;
  const OptimizerSettings &settings;
  Tensors grads;
  int64_t pagedBytes = 0;

private:
  Parameter *growing = nullptr;
  const Group *group = nullptr;
};

/// Each is null for a rule of the other's.
std::unique_ptr<Update> makeTorchUpdate(Builder &builder, const OptimizerSettings &settings);
std::unique_ptr<Update> makeLibraryUpdate(Builder &builder, const OptimizerSettings &settings);

} // namespace willfit
