// FSDP's version 1, `FullyShardedDataParallel`. A unit is one flat parameter, which is gathered in
// place, and its weights are views of it. So their gradients wait until the last has come, and are
// then joined in a copy.
#include "Parallel/Fsdp.h"

namespace willfit {
namespace {

class FlatParameters : public Fsdp {
public:
  FlatParameters(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : Fsdp(builder, tape, settings) {
    if (!fsdp.limitsAllGathers)
      builder.addDoubt("without `limit_all_gathers` any number of units may be gathered at once");
    for (const Unit &unit : units)
      if (auto first = llvm::find_if(unit.weights,
                                     [&](WeightId id) { return module.weights[id].isTrainable; });
          first != unit.weights.end())
        trained[&unit] = describe(unit, *first);
  }

private:
  struct Trained {
    /// Its gradient stands for the unit's.
    WeightId first;
    Size elements = 0;
    /// Those that are frozen and share the flat parameter. Zeros stand in for their gradients.
    Size frozenElements = 0;
    /// The sum of the micro-batches that were not reduced.
    Tensor unsynced = {};

    Size allElements() const { return elements + frozenElements; }
  };

  Trained describe(const Unit &unit, WeightId first) const {
    Trained flat{first};
    for (WeightId id : unit.weights)
      if (module.weights[id].isTrainable)
        flat.elements += localType(id).numel();
      else if (fsdp.keepsOriginalParameters && isReadWithGradients[id])
        flat.frozenElements += localType(id).numel();
    return flat;
  }

  TensorType optimizedType(const Trained &flat) const {
    return {shardType(flat.first).dtype,
            std::min(flat.elements, ceilDiv(flat.allElements(), gpus))};
  }

  std::vector<Optimizer::Parameter> optimized() override {
    std::vector<Optimizer::Parameter> all;
    for (const Unit &unit : units)
      if (auto found = trained.find(&unit); found != trained.end())
        all.push_back({Kernel({"shard", OpClass::View}, tape.weight(found->second.first))
                           .alias(optimizedType(found->second)),
                       &partial[found->second.first]});
    return all;
  }

  void gather(Unit &unit) {
    if (!unit.whole.empty() || unit.weights.empty())
      return;
    WeightId first = unit.weights.front();
    bool isCopied =
        parallel.offloadsParameters || shardType(first).dtype != tape.weight(first).dtype();
    Tensor input;
    if (isCopied && gpus > 1)
      input =
          buffer(Role::Communication, "all_gather_input", {DType::U8, floorDiv(unit.bytes, gpus)});
    unit.whole.push_back(buffer(Role::Communication, "flat_parameter",
                                {DType::U8, isCopied || gpus > 1 ? unit.bytes : 0}));
  }

  void prefetchBackward(const Visit &visit, FsdpSettings::Prefetch moment) {
    if (fsdp.backwardPrefetch == moment && visit.previous && visit.previous->isTracked)
      gather(*visit.previous->unit);
  }

  void enterForward(const Visit &visit) override {
    gather(*visit.unit);
    if (fsdp.prefetchesForward && visit.next)
      gather(*visit.next->unit);
  }

  void leaveForward(const Visit &visit) override {
    if (visit.unit->reshardsAfterForward)
      visit.unit->whole.clear();
  }

  void enterBackward(const Visit &visit) override {
    gather(*visit.unit);
    prefetchBackward(visit, FsdpSettings::Prefetch::Before);
  }

  /// A unit that is prefetched gets its views before the unit ahead of it runs. Autograd then
  /// comes to them, and so to the flat gradient, only when it has been through that one too.
  void leaveBackward(const Visit &visit) override {
    if (auto *later = llvm::find(delayed, visit.next); later != delayed.end()) {
      finish(**later);
      delayed.erase(later);
    }
    if (fsdp.prefetchesForward && trained.contains(visit.unit) && visit.unit != &units.front())
      delayed.push_back(&visit);
    else
      finish(visit);
  }

  void finishBackward() override {
    for (const Visit *visit : std::exchange(delayed, {}))
      finish(*visit);
  }

  void finish(const Visit &visit) {
    auto found = trained.find(visit.unit);
    bool hasGradient = found != trained.end() &&
                       llvm::any_of(visit.unit->weights,
                                    [&](WeightId id) { return static_cast<bool>(gradients[id]); });
    // A unit that is called again gets its gradient only once, from all its calls.
    if (hasGradient && !visit.isFirst)
      return;
    Tensor joined = hasGradient ? join(*visit.unit, found->second) : Tensor();
    if (syncsGradients() || fsdp.reshardsAfterForward)
      visit.unit->whole.clear();
    prefetchBackward(visit, FsdpSettings::Prefetch::After);
    if (joined && syncsGradients())
      reduce(found->second);
  }

  Tensor join(const Unit &unit, Trained &flat) {
    DType dtype = tape.weight(flat.first).dtype();
    Tensor zeros = buffer(Role::Temporary, "zeros", {dtype, flat.frozenElements});
    Tensor joined = buffer(Role::Gradient, "flat_gradient", {dtype, flat.allElements()});
    for (WeightId id : unit.weights)
      gradients[id] = {};
    if (!flat.unsynced)
      flat.unsynced = joined;
    return joined;
  }

  void reduce(Trained &flat) {
    Tensor computed = std::exchange(flat.unsynced, {});
    TensorType type = computed.type().like(fsdp.reduceDType);
    Tensor cast = type.dtype == computed.dtype()
                      ? computed
                      : buffer(Role::Communication, "reduce_scatter", type);
    Size shard = ceilDiv(type.numel(), gpus);
    Tensor padded;
    if (!fsdp.keepsOriginalParameters && shard * gpus != type.numel())
      padded = buffer(Role::Communication, "reduce_scatter", {type.dtype, shard * gpus});
    Tensor output = keepShards(
        gpus == 1 ? cast : buffer(Role::Communication, "gradient_shards", {type.dtype, shard}),
        shardType(flat.first).dtype, !partial[flat.first]);
    if (!partial[flat.first])
      partial[flat.first] = Kernel({"shard", OpClass::View}, output).alias(optimizedType(flat));
  }

  std::map<const Unit *, Trained> trained;
  SmallVector<const Visit *> delayed;
};

} // namespace

std::unique_ptr<Replica> makeFlatParameters(Builder &builder, const autograd::Tape &tape,
                                            const Settings &settings) {
  return std::make_unique<FlatParameters>(builder, tape, settings);
}

} // namespace willfit
