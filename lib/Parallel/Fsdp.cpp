#include "Parallel/Fsdp.h"

#include "IR/ReferenceCalls.h"
#include "IR/Structure.h"
#include "Scenario/Selectors.h"

#include <llvm/ADT/SmallPtrSet.h>

namespace willfit {

bool gathersReferenceWhole(const Settings &settings) {
  Trainer trainer = settings.effectiveTrainer();
  return settings.parallel->fsdp.version == 2 &&
         (trainer == Trainer::Trl || trainer == Trainer::LlamaFactory);
}

Fsdp::Fsdp(Builder &builder, const autograd::Tape &tape, const Settings &settings)
    : Replica(builder, tape, settings), wholeBytes(module.weights.size(), 0),
      isReadWithGradients(module.weights.size()), weightAt(weightsByStorage(module)),
      unitOfLayer(module.layers.size()), unitOf(module.weights.size()) {
  Diagnostics alreadyReported;
  upcastShards = selectWeights(module, settings.upcast, alreadyReported);
  for (LayerId id : wrappedLayers())
    if (!module.layers[id].calls.empty())
      unitOfLayer[id] =
          &units.emplace_back(Unit{.reshardsAfterForward = fsdp.reshardsAfterForward});
  unitOfLayer[RootLayer] = &units.emplace_front();
  if (fsdp.wrapsEnds)
    wrapEnds();
  assignWeights();
  for (Unit &unit : units)
    shard(unit);
  for (WeightId id : held)
    leeway.setUpBytes += builder.storageOf(tape.weight(id)).bytes.value();
  if (gathersReferenceWhole(settings))
    wholeReferenceCalls = findReferenceCalls(module);
  listVisits();
  for (ValueId input : module.calls[RootCall].inputs)
    if (const TensorType &type = module.forward.typeOf(input);
        parallel.shardDType && isFloating(type.dtype) && type.dtype != parallel.shardDType)
      uncastInputs.push_back(buffer(Role::Input, "uncast_input", type.like(parallel.shardDType)));
}

std::vector<LayerId> Fsdp::wrappedLayers() const {
  std::vector<LayerId> wrapped;
  if (fsdp.leastWrapped)
    wrapBySize(RootLayer, wrapped);
  for (const std::string &text : fsdp.wrapped) {
    Diagnostics problems;
    std::vector<LayerId> found =
        text == "blocks" ? repeatedBlocks(module)
                         : select(module, Selector{text, parallel.range}, false, problems).layers;
    if (problems.errorsRaised() > 0)
      throw Failure{.id = Diag::EmptySelector,
                    .message = fmt::format("`wrap` names `{}`, which matches no layer", text),
                    .range = parallel.range};
    llvm::append_range(wrapped, found);
  }
  // peft's policy, which keeps frozen and trainable weights out of one flat parameter.
  for (auto [index, layer] : llvm::enumerate(module.layers))
    if (fsdp.version == 1 && settings.lora && layer.children.empty() && !layer.weights.empty() &&
        module.weights[layer.weights.front()].isTrainable)
      wrapped.emplace_back(index);
  return wrapped;
}

/// Gives the parameters that count towards the layer around this one. Version 1 leaves out those
/// that are wrapped already.
int64_t Fsdp::wrapBySize(LayerId id, std::vector<LayerId> &wrapped) const {
  int64_t elements = 0;
  for (WeightId weight : module.layers[id].weights)
    elements += module.weights[weight].isBuffer ? 0 : tape.weight(weight).numel().pin();
  for (LayerId child : module.layers[id].children)
    elements = checkedAdd(elements, wrapBySize(child, wrapped));
  if (fsdp.version == 1 ? elements < *fsdp.leastWrapped : elements <= *fsdp.leastWrapped)
    return elements;
  wrapped.push_back(id);
  return fsdp.version == 1 ? 0 : elements;
}

/// The token embedding is the largest table, and a head has its shape.
void Fsdp::wrapEnds() {
  const Graph &graph = module.forward;
  std::vector<WeightId> tables;
  for (const Operation &operation : graph.operations)
    if (operation.info.is(OpClass::Lookup))
      if (WeightId id = weightAt[graph.values[operation.operands[0]].storage])
        tables.push_back(id);
  if (tables.empty())
    return;
  const Shape &shape =
      tape.weight(*llvm::max_element(tables,
                                     [&](WeightId a, WeightId b) {
                                       return tape.weight(a).numel() < tape.weight(b).numel();
                                     }))
          .shape();
  for (WeightId id : held)
    if (Unit *&unit = unitOfLayer[module.weights[id].owner];
        !unit && tape.weight(id).shape() == shape)
      unit = &units.emplace_back(Unit{.reshardsAfterForward = fsdp.reshardsAfterForward &&
                                                              llvm::is_contained(tables, id)});
}

/// A weight is in the innermost unit around it, or in the root if it is read outside that.
void Fsdp::assignWeights() {
  for (WeightId id : held)
    for (LayerId layer = module.weights[id].owner; !unitOf[id]; layer = module.layers[layer].parent)
      unitOf[id] = layer ? unitOfLayer[layer] : &units.front();
  auto isInside = [&](CallId call, const Unit *unit) {
    while (call && unitOfLayer[module.calls[call].layer] != unit)
      call = module.calls[call].caller;
    return static_cast<bool>(call);
  };
  for (const Operation &operation : module.forward.operations)
    for (ValueId value : operation.operands)
      if (WeightId id = value ? weightAt[module.forward.values[value].storage] : WeightId();
          id && unitOf[id] && operation.effect < Effect::Release) {
        isReadWithGradients[id] = isReadWithGradients[id] || operation.isTracked;
        if (!isInside(operation.call, unitOf[id]))
          unitOf[id] = &units.front();
      }
  for (WeightId id : held)
    if (fsdp.shardsQuantized || !builder.storageOf(tape.weight(id)).isQuantized())
      unitOf[id]->weights.push_back(id);
}

TensorType Fsdp::shardType(WeightId id) const {
  TensorType local = localType(id);
  Shape shape = fsdp.version == 1 || local.rank() == 0 ? Shape{local.numel()} : local.shape;
  shape.front() = ceilDiv(shape.front(), gpus);
  const Weight &weight = module.weights[id];
  if (!isFloating(local.dtype) || !parallel.shardDType)
    return {local.dtype, shape};
  bool isUpcast = weight.isAdapter || (fsdp.upcasts && weight.isTrainable) ||
                  (!upcastShards.empty() && upcastShards[id.index]);
  return {isUpcast ? DType::F32 : *parallel.shardDType, shape};
}

void Fsdp::shard(Unit &unit) {
  int64_t loadedBytes = 0;
  for (WeightId id : unit.weights) {
    Storage &storage = builder.storageOf(tape.weight(id));
    TensorType type = shardType(id);
    Size own = storage.isQuantized() ? ceilDiv(packedBytes(id), gpus) : type.bytes();
    loadedBytes = checkedAdd(loadedBytes, (own * gpus).value());
    type.dtype = tape.weight(id).dtype();
    wholeBytes[id] = gpus * (storage.isQuantized() ? own : type.bytes());
    unit.bytes += wholeBytes[id];
    storage.bytes = storage.isQuantized() ? storage.bytes - packedBytes(id) : 0;
    if (parallel.offloadsParameters)
      hostBytes += own.value() * (module.weights[id].isTrainable ? 2 : 1);
    else
      storage.bytes += own;
  }
  // A unit comes to the GPU whole to be sharded, and version 1 flattens it in a copy.
  leeway.setUpBytes =
      std::max(leeway.setUpBytes, checkedMultiply(loadedBytes, fsdp.version == 1 ? 2 : 1));
}

void Fsdp::listVisits() {
  ArrayRef operations(module.forward.operations);
  for (const Call &call : module.calls)
    if (Unit *unit = unitOfLayer[call.layer];
        unit && call.begin < call.end && (call.layer == RootLayer || !unit->weights.empty()) &&
        (wholeReferenceCalls.empty() || !wholeReferenceCalls[call.begin]))
      visits.push_back(
          {.unit = unit,
           .begin = call.begin,
           .end = call.end,
           .isTracked = llvm::any_of(operations.slice(call.begin, call.end - call.begin),
                                     [](const Operation &each) { return each.isTracked; })});
  // The root's call is listed first, even if one without gradients comes before it.
  llvm::stable_sort(visits, [](const Visit &a, const Visit &b) { return a.begin < b.begin; });
  llvm::SmallPtrSet<const Unit *, 8> seen;
  std::vector<Visit *> around;
  auto endBefore = [&](size_t operation) {
    for (; !around.empty() && around.back()->end <= operation; around.pop_back())
      around.back()->previous = std::exchange(lastToEnd, around.back());
  };
  for (Visit &visit : visits) {
    endBefore(visit.begin);
    around.push_back(&visit);
    visit.isFirst = visit.isTracked && seen.insert(visit.unit).second;
    visit.next = &visit == &visits.back() ? nullptr : &visit + 1;
  }
  endBefore(SIZE_MAX);
}

void Fsdp::beginPass(bool isLast) {
  Replica::beginPass(isLast);
  upcoming = visits.empty() ? nullptr : visits.data();
}

void Fsdp::leaveForwardBefore(size_t operation) {
  for (; !open.empty() && open.back()->end <= operation; open.pop_back())
    leaveForward(*open.back());
}

/// The all-gather's buffer lasts as long as the weights that are copied out of it.
void Fsdp::followWholeReference(size_t operation) {
  if (wholeReferenceCalls.empty() || !wholeReferenceCalls[operation]) {
    wholeReference = {};
  } else if (!wholeReference) {
    Size bytes = 0;
    for (const Unit &unit : units)
      bytes += unit.bytes;
    int copies = (gpus > 1 ? 1 : 0) + (fsdp.reshardsAfterForward ? 1 : 0);
    wholeReference = buffer(Role::Communication, "gathered_reference", {DType::U8, bytes * copies});
  }
}

void Fsdp::forwardReaches(size_t operation) {
  leaveForwardBefore(operation);
  followWholeReference(operation);
  for (; upcoming && upcoming->begin <= operation; upcoming = upcoming->next)
    if (operation < upcoming->end)
      enterForward(*open.emplace_back(upcoming));
  Replica::forwardReaches(operation);
}

/// Dynamo does not trace a unit's hooks.
void Fsdp::addGraphBreaks(llvm::BitVector &breaks) const {
  for (const Visit &visit : visits)
    breaks.set(visit.begin).set(visit.end);
}

void Fsdp::forwardEnds() {
  Replica::forwardEnds();
  leaveForwardBefore(SIZE_MAX);
  wholeReference = {};
  upcoming = nullptr;
  backwardsFrom = lastToEnd;
}

void Fsdp::recomputationReaches(size_t operation) {
  regathered = {};
  Replica::recomputationReaches(operation);
  for (ValueId value : module.forward.operations[operation].operands)
    if (WeightId id = value ? weightAt[module.forward.values[value].storage] : WeightId();
        id && unitOf[id] && unitOf[id]->whole.empty())
      regathered = buffer(Role::Communication, "unsharded_weight", {DType::U8, unitOf[id]->bytes});
}

void Fsdp::backwardReaches(size_t operation) {
  regathered = {};
  for (; !open.empty() && operation < open.back()->begin; open.pop_back())
    leaveBackward(*open.back());
  for (; backwardsFrom && operation < backwardsFrom->end; backwardsFrom = backwardsFrom->previous)
    if (operation >= backwardsFrom->begin)
      enterBackward(*open.emplace_back(backwardsFrom));
    else
      backwardsFrom->unit->arriving = {};
  Replica::backwardReaches(operation);
}

void Fsdp::backwardEnds() {
  Replica::backwardEnds();
  for (; !open.empty(); open.pop_back())
    leaveBackward(*open.back());
  finishBackward();
  for (Unit &unit : units) {
    unit.arriving = {};
    if (syncsGradients())
      unit.whole.clear();
  }
}

Tensor Fsdp::keepShards(Tensor reduced, DType kept, bool isFirst) {
  TensorType type = reduced.type().like(kept);
  if (reduced.dtype() != kept)
    reduced = buffer(Role::Communication, "gradient_shards", type);
  if (parallel.offloadsOptimizer)
    onHost(true, [&] { reduced = buffer(Role::Communication, "gradient_shards", type); });
  if (isFirst)
    builder.storageOf(reduced).role = Role::Gradient;
  return reduced;
}

std::unique_ptr<Replica> makeFsdpReplica(Builder &builder, const autograd::Tape &tape,
                                         const Settings &settings) {
  return settings.parallel->fsdp.version == 1 ? makeFlatParameters(builder, tape, settings)
                                              : makeFullyShard(builder, tape, settings);
}

} // namespace willfit
