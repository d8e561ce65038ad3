// FSDP's version 2, `fully_shard`, which divides each weight along its first axis.
//
// A unit's weights are gathered into one flat buffer and copied out of it, so for a moment they
// are there twice. In the forward pass that buffer lasts until the next unit is copied out. The
// backward pass gathers one unit ahead, and keeps each reduce-scatter's input until the next.
#include "Parallel/Fsdp.h"

namespace willfit {
namespace {

class FullyShard : public Fsdp {
public:
  FullyShard(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : Fsdp(builder, tape, settings), unsynced(module.weights.size()) {}

private:
  std::vector<Optimizer::Parameter> optimized() override {
    std::vector<Optimizer::Parameter> all;
    for (WeightId id : held)
      if (!builder.storageOf(tape.weight(id)).isQuantized())
        all.push_back(
            {Kernel({"shard", OpClass::View}, tape.weight(id)).alias(shardType(id)), &partial[id]});
    return all;
  }

  void gather(Unit &unit) {
    if (gpus == 1 || unit.arriving || !unit.whole.empty() || unit.weights.empty())
      return;
    Tensor cast;
    if (parallel.parameterDType || parallel.offloadsParameters)
      cast =
          buffer(Role::Communication, "all_gather_input", {DType::U8, floorDiv(unit.bytes, gpus)});
    unit.arriving = buffer(Role::Communication, "all_gather", {DType::U8, unit.bytes});
  }

  void copyOut(Unit &unit) {
    if (unit.whole.empty())
      for (WeightId id : unit.weights)
        unit.whole.push_back(
            buffer(Role::Communication, "unsharded_weight", {DType::U8, wholeBytes[id]}));
  }

  void enterForward(const Visit &visit) override {
    gather(*visit.unit);
    copyOut(*visit.unit);
    if (visit.unit->arriving)
      lastGathered = std::exchange(visit.unit->arriving, {});
  }

  void leaveForward(const Visit &visit) override {
    if (visit.unit->reshardsAfterForward)
      visit.unit->whole.clear();
    if (visit.unit == &units.front())
      lastGathered = {};
  }

  void enterBackward(const Visit &visit) override {
    gather(*visit.unit);
    copyOut(*visit.unit);
    visit.unit->arriving = {};
    if (visit.previous)
      gather(*visit.previous->unit);
  }

  void leaveBackward(const Visit &visit) override {
    for (WeightId id : visit.unit->weights)
      if (unsynced[id])
        gradients[id] = std::exchange(unsynced[id], {});
    visit.unit->whole.clear();
    if (syncsGradients())
      return reduce(*visit.unit);
    for (WeightId id : visit.unit->weights) {
      Tensor gradient = std::exchange(gradients[id], {});
      if (gradient && gradient.dtype() != fsdp.reduceDType.value_or(gradient.dtype()))
        unsynced[id] =
            buffer(Role::Gradient, "unsharded_gradient", localType(id).like(fsdp.reduceDType));
      else if (gradient)
        (gradient.dtype() == tape.weight(id).dtype() ? gradients : unsynced)[id] = gradient;
    }
  }

  void finishBackward() override { scatterInput = {}; }

  void reduce(const Unit &unit) {
    std::vector<WeightId> reduced;
    Size elements = 0;
    for (WeightId id : unit.weights)
      if (gradients[id]) {
        reduced.push_back(id);
        elements += shardType(id).numel();
      }
    if (reduced.empty())
      return;
    DType dtype = fsdp.reduceDType.value_or(gradients[reduced.front()].dtype());
    scatterInput = {};
    scatterInput = buffer(Role::Communication, "reduce_scatter", {dtype, elements * gpus});
    // A loop's variable in PyTorch still holds the last.
    Tensor last = gradients[reduced.back()];
    for (WeightId id : reduced)
      gradients[id] = {};
    Tensor output = keepShards(buffer(Role::Communication, "gradient_shards", {dtype, elements}),
                               shardType(reduced.front()).dtype, !partial[reduced.front()]);
    for (WeightId id : reduced)
      if (!partial[id])
        partial[id] = Kernel({"shard", OpClass::View}, output).alias(shardType(id));
  }

  /// The sums of the micro-batches that were not reduced, where `reduce_dtype` has them cast.
  autograd::Gradients unsynced;
  Tensor lastGathered;
  Tensor scatterInput;
};

} // namespace

std::unique_ptr<Replica> makeFullyShard(Builder &builder, const autograd::Tape &tape,
                                        const Settings &settings) {
  return std::make_unique<FullyShard>(builder, tape, settings);
}

} // namespace willfit
