// What FSDP's two versions have in common: the model is cut into units, which may nest, and each
// unit's weights are whole from when its layer starts, forwards or backwards, until it ends.
#pragma once

#include "Parallel/Replica.h"

namespace willfit {

class Fsdp : public Replica {
public:
  Fsdp(Builder &builder, const autograd::Tape &tape, const Settings &settings);

  void beginPass(bool isLast) override;
  void forwardReaches(size_t operation) override;
  void forwardEnds() override;
  void recomputationReaches(size_t operation) override;
  void backwardReaches(size_t operation) override;
  void backwardEnds() override;
  void addGraphBreaks(llvm::BitVector &breaks) const override;
  void step(const effect::OptimizerStep &update) override { runOptimizer(update); }

protected:
  struct Unit {
    std::vector<WeightId> weights = {};
    bool reshardsAfterForward = false;
    /// Of all of it as the model computes with it, padded to divide.
    Size bytes = 0;
    /// Its weights, while they are whole, and version 2's buffer that they arrive in.
    SmallVector<Tensor, 0> whole = {};
    Tensor arriving = {};
  };

  /// One call of a unit's layer.
  struct Visit {
    Unit *unit;
    size_t begin;
    size_t end;
    /// The visit that starts next, and the one that ended last before this one ends.
    const Visit *next = nullptr;
    const Visit *previous = nullptr;
    /// No earlier visit that the backward pass comes to has the same unit.
    bool isFirst = false;
    /// The backward pass comes here.
    bool isTracked = false;
  };

  virtual void enterForward(const Visit &visit) = 0;
  virtual void leaveForward(const Visit &visit) = 0;
  virtual void enterBackward(const Visit &visit) = 0;
  virtual void leaveBackward(const Visit &visit) = 0;
  virtual void finishBackward() = 0;

  /// This GPU's part of a weight that is not quantized.
  TensorType shardType(WeightId id) const;
  bool syncsGradients() const { return isLastPass || fsdp.syncsEachBatch; }
  /// The reduced gradients, in the dtype and the memory in which the optimizer wants them.
  Tensor keepShards(Tensor reduced, DType kept, bool isFirst);

  const FsdpSettings &fsdp = parallel.fsdp;
  /// The root is the first.
  std::deque<Unit> units;
  IdVector<WeightId, Size> wholeBytes;
  /// Unlike the weights of a reference model, which is sharded apart.
  IdVector<WeightId, char> isReadWithGradients;

private:
  std::vector<LayerId> wrappedLayers() const;
  int64_t wrapBySize(LayerId id, std::vector<LayerId> &wrapped) const;
  void wrapEnds();
  void assignWeights();
  void shard(Unit &unit);
  void listVisits();
  void leaveForwardBefore(size_t operation);
  void followWholeReference(size_t operation);

  IdVector<StorageId, WeightId> weightAt;
  /// The weights that `upcast` names. `param_dtype` casts them like the rest once they are
  /// gathered.
  std::vector<bool> upcastShards;
  IdVector<LayerId, Unit *> unitOfLayer;
  IdVector<WeightId, Unit *> unitOf;
  /// In the order of their starts.
  std::vector<Visit> visits;
  const Visit *lastToEnd = nullptr;
  /// The next visit of the forward pass, and of the backward pass.
  const Visit *upcoming = nullptr;
  const Visit *backwardsFrom = nullptr;
  std::vector<const Visit *> open;
  std::vector<Tensor> uncastInputs;
  /// A unit inside a checkpoint, while the recomputation reads it.
  Tensor regathered;
  /// By operation. Empty unless the reference is one unit.
  std::vector<CallId> wholeReferenceCalls;
  Tensor wholeReference;
};

/// TRL gives only the root of a reference model to `fully_shard`. axolotl replaces that function.
bool gathersReferenceWhole(const Settings &settings);

// Fsdp1.cpp, Fsdp2.cpp
std::unique_ptr<Replica> makeFlatParameters(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings);
std::unique_ptr<Replica> makeFullyShard(Builder &builder, const autograd::Tape &tape,
                                        const Settings &settings);

} // namespace willfit
