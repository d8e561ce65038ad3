// FSDP2, with `fully_shard` on each repeated block and then on the root.
//
// A group's weights are gathered into one flat buffer and copied out of it, so for a moment they
// are there twice. In the forward pass that buffer lasts until the next group is copied out. The
// backward pass gathers one group ahead, and keeps each reduce-scatter's input until the next.
#include "IR/Structure.h"
#include "Parallel/Replica.h"

namespace willfit {
namespace {

struct ShardGroup {
  std::vector<WeightId> weights;
  /// Of all of it, with the padding that lets each first axis divide.
  Size bytes = 0;
  Tensor flat = {};
  SmallVector<Tensor, 0> whole = {};
};

/// One call of a group's layer.
struct Visit {
  ShardGroup *group;
  size_t begin;
  size_t end;
};

class Fsdp : public Replica {
public:
  Fsdp(Builder &builder, const autograd::Tape &tape, const Settings &settings)
      : Replica(builder, tape, settings), wholeBytes(module.weights.size(), 0) {
    std::vector<LayerId> blocks = repeatedBlocks(module);
    // A weight that several blocks share is the root's.
    IdVector<WeightId, ShardGroup *> groupOf(module.weights.size());
    IdVector<LayerId, ShardGroup *> ofLayer(module.layers.size());
    for (LayerId block : blocks) {
      ofLayer[block] = &groups.emplace_back();
      for (WeightId id : module.weightsUnder(block))
        groupOf[id] = groupOf[id] ? &root : ofLayer[block];
    }
    for (WeightId id : held)
      shard(id, groupOf[id] ? *groupOf[id] : root);
    for (ValueId input : module.calls[RootCall].inputs)
      if (const TensorType &type = module.forward.typeOf(input);
          parallel.shardDType && isFloating(type.dtype) && type.dtype != parallel.shardDType)
        uncastInputs.push_back(buffer(Role::Input, "uncast_input", type.like(parallel.shardDType)));
    for (const Call &call : module.calls) {
      ShardGroup *group = ofLayer[call.layer];
      if (call.layer == RootLayer)
        passes.push_back({&root, call.begin, call.end});
      else if (group && !group->weights.empty() && call.begin < call.end &&
               (visits.empty() || visits.back().end <= call.begin))
        visits.push_back({group, call.begin, call.end});
    }
  }

  void forwardReaches(size_t operation) override {
    if (inside && operation >= visits[next - 1].end)
      leaveForward();
    if (isInRoot && operation >= passes[nextPass - 1].end)
      leaveRoot();
    for (; nextPass < passes.size() && operation >= passes[nextPass].begin; isInRoot = true)
      enterForward(*passes[nextPass++].group);
    if (next < visits.size() && operation >= visits[next].begin)
      enterForward(*(inside = visits[next++].group));
  }

  void forwardEnds() override {
    leaveForward();
    leaveRoot();
    nextPass = 0;
  }

  void backwardReaches(size_t operation) override {
    if (!isInRoot && operation < passes.front().end) {
      isInRoot = true;
      prefetch();
    }
    if (inside && operation < visits[next].begin)
      reduce(*std::exchange(inside, nullptr));
    while (!inside && next > 0 && operation < visits[next - 1].end) {
      ShardGroup &group = *visits[--next].group;
      if (operation >= visits[next].begin) {
        gather(*(inside = &group));
        copyOut(group);
      }
      group.flat = {};
      if (inside)
        prefetch();
    }
  }

  void backwardEnds() override {
    if (inside)
      reduce(*std::exchange(inside, nullptr));
    reduce(root);
    for (ShardGroup &group : groups) {
      group.flat = {};
      group.whole.clear();
    }
    scatterInput = {};
    isInRoot = false;
    next = 0;
  }

  void step(const effect::OptimizerStep &update) override { runOptimizer(update); }

private:
  TensorType shardType(WeightId id) const {
    TensorType local = localType(id);
    Shape shape = local.rank() == 0 ? Shape{1} : local.shape;
    shape.front() = ceilDiv(shape.front(), parallel.data);
    return {isFloating(local.dtype) ? parallel.shardDType.value_or(local.dtype) : local.dtype,
            shape};
  }

  void shard(WeightId id, ShardGroup &group) {
    Storage &storage = builder.storageOf(tape.weight(id));
    TensorType type = shardType(id);
    storage.bytes = storage.isQuantized() ? ceilDiv(storage.bytes, parallel.data) : type.bytes();
    type.dtype = tape.weight(id).dtype();
    wholeBytes[id] = parallel.data * (storage.isQuantized() ? storage.bytes : type.bytes());
    group.bytes += wholeBytes[id];
    group.weights.push_back(id);
    if (parallel.offloadsParameters)
      hostBytes +=
          std::exchange(storage.bytes, 0).value() * (module.weights[id].isTrainable ? 2 : 1);
  }

  std::vector<Optimizer::Parameter> optimized() override {
    std::vector<Optimizer::Parameter> all;
    for (WeightId id : held)
      if (!builder.storageOf(tape.weight(id)).isQuantized())
        all.push_back(
            {Kernel({"shard", OpClass::View}, tape.weight(id)).alias(shardType(id)), &partial[id]});
    return all;
  }

  void gather(ShardGroup &group) {
    if (group.flat || !group.whole.empty() || group.weights.empty())
      return;
    Tensor cast;
    if (parallel.parameterDType || parallel.offloadsParameters)
      cast = buffer(Role::Communication, "all_gather_input",
                    {DType::U8, floorDiv(group.bytes, parallel.data)});
    group.flat = buffer(Role::Communication, "all_gather", {DType::U8, group.bytes});
  }

  void copyOut(ShardGroup &group) {
    if (group.whole.empty())
      for (WeightId id : group.weights)
        group.whole.push_back(
            buffer(Role::Communication, "unsharded_weight", {DType::U8, wholeBytes[id]}));
  }

  void prefetch() {
    if (next > 0)
      gather(*visits[next - 1].group);
  }

  void enterForward(ShardGroup &group) {
    gather(group);
    if (!group.flat)
      return;
    copyOut(group);
    lastGathered = std::exchange(group.flat, {});
  }

  void leaveForward() {
    if (ShardGroup *group = std::exchange(inside, nullptr);
        group && parallel.fsdp.reshardsAfterForward)
      group->whole.clear();
  }

  void leaveRoot() {
    lastGathered = {};
    isInRoot = false;
  }

  void reduce(ShardGroup &group) {
    group.whole.clear();
    std::vector<WeightId> reduced;
    Size elements = 0;
    for (WeightId id : group.weights)
      if (gradients[id]) {
        reduced.push_back(id);
        elements += shardType(id).numel();
      }
    if (reduced.empty())
      return;
    DType dtype = parallel.fsdp.reduceDType.value_or(gradients[reduced.front()].dtype());
    scatterInput = {};
    scatterInput = buffer(Role::Communication, "reduce_scatter", {dtype, elements * parallel.data});
    // A loop's variable in PyTorch still holds the last.
    Tensor last = gradients[reduced.back()];
    for (WeightId id : reduced)
      gradients[id] = {};
    DType kept = shardType(reduced.front()).dtype;
    Role role = partial[reduced.front()] ? Role::Communication : Role::Gradient;
    Tensor output =
        buffer(dtype == kept ? role : Role::Communication, "gradient_shards", {dtype, elements});
    if (dtype != kept)
      output = buffer(role, "gradient_shards", {kept, elements});
    if (parallel.offloadsOptimizer)
      onHost(true, [&] { output = buffer(role, "gradient_shards", {kept, elements}); });
    for (WeightId id : reduced)
      if (!partial[id])
        partial[id] = Kernel({"shard", OpClass::View}, output).alias(shardType(id));
  }

  ShardGroup root;
  std::deque<ShardGroup> groups;
  IdVector<WeightId, Size> wholeBytes;
  std::vector<Visit> passes;
  std::vector<Visit> visits;
  /// How many of each have begun, less those that the backward pass has reached.
  size_t nextPass = 0;
  size_t next = 0;
  ShardGroup *inside = nullptr;
  bool isInRoot = false;
  std::vector<Tensor> uncastInputs;
  Tensor lastGathered;
  Tensor scatterInput;
};

} // namespace

std::unique_ptr<Replica> makeFsdpReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings) {
  return std::make_unique<Fsdp>(builder, tape, settings);
}

} // namespace willfit
