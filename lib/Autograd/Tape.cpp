#include "Autograd/Tape.h"

#include "Autograd/Recording.h"
#include "Ops/Operators.h"
#include "Runtime/Compile/Aot/Function.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit::autograd {

/// What the graph that a recomputation builds holds, apart from the tensors that it hands over:
/// those of branches that the loss ignores.
struct History {
  SmallVector<Tensor, 1> saved;
  SmallVector<std::shared_ptr<History>, 1> parents;
};

/// What `stash` was last given, by its operation. A recomputation replaces that with a tensor whose
/// own graph holds all that was saved on the way to it.
struct Stash {
  std::map<const Operation *, Recomputed> entries;
};

// A chain of nodes is as long as the model, so it is not destroyed by recursion.
Node::~Node() {
  SmallVector<std::shared_ptr<Node>, 8> pending;
  auto takeEdges = [&](Node &node) {
    for (Edge &edge : node.next)
      if (edge.node)
        pending.push_back(std::move(edge.node));
    if (node.overwritten)
      pending.push_back(std::move(node.overwritten));
  };
  takeEdges(*this);
  while (!pending.empty()) {
    std::shared_ptr<Node> node = pending.pop_back_val();
    if (node.use_count() == 1)
      takeEdges(*node);
  }
}

Tape::Tape(Builder &builder, const Stage &stage, ArrayRef<LayerId> checkpointed,
           Offloader &offloader, Diagnostics &diagnostics)
    : builder(builder), module(builder.module), source(module.forward), stage(stage),
      offloader(offloader), diagnostics(diagnostics), live(source.values.size()),
      savedOperands(source.operations.size()) {
  for (ValueId value : source.residents) {
    const Storage &storage = source.storageOf(value);
    builder.at.moveTo(storage);
    const TensorType &type = source.typeOf(value);
    live[value] = residents.emplace_back(std::make_shared<Variable>(
        Variable{builder.resident(storage.role, storage.name, type, false), &type}));
    Storage &copy = builder.storageOf(live[value]->tensor);
    copy.bytes = stage.holds(source.values[value].storage) ? storage.bytes : 0;
    copy.shards = storage.shards;
    copy.format = storage.format;
  }
  for (const Weight &weight : module.weights) {
    WeightId id = weights.add(live[weight.value]->tensor);
    auto node = std::make_shared<Node>();
    node->kind = Node::Kind::Parameter;
    node->sequence = UINT64_MAX;
    node->weight = id;
    accumulators.add({live[weight.value].get(), node});
    setRequiresGrad(id, weight.isTrainable);
  }
  for (LayerId layer : checkpointed)
    for (CallId id : module.layers[layer].calls) {
      const Call &call = module.calls[id];
      if (call.begin == call.end || !stage.runs(call.begin))
        continue;
      if (stage.runs(call.end - 1))
        checkpoints[call.begin] = id;
      else
        diagnostics.report(Diag::InvalidSetting, call.range,
                           fmt::format("`{}` is checkpointed, but spans stages of the pipeline",
                                       module.nameOf(id)));
    }
  llvm::DenseMap<uint32_t, std::shared_ptr<Variable>> written;
  for (auto [index, operation] : llvm::enumerate(source.operations)) {
    if (operation.info.has(trait::StaysCached))
      cachedCasts[operation.results[0].index] = &operation;
    if (operation.effect != Effect::Overwrite)
      continue;
    ValueId before = operation.operands[0];
    if (auto resident = live[before] ? live[before] : written.lookup(before.index)) {
      written[operation.results[0].index] = resident;
      residentWrites.emplace_back(index, resident);
    }
  }
}

Tape::~Tape() {
  for (const std::weak_ptr<Node> &each : leaves)
    if (std::shared_ptr<Node> leaf = each.lock())
      leaf->grad = {};
}

std::shared_ptr<Node> Tape::makeNode() {
  auto node = std::make_shared<Node>();
  node->sequence = nextSequence++;
  return node;
}

void Tape::setRequiresGrad(WeightId id, bool requiresGrad) {
  auto &[variable, node] = accumulators[id];
  variable->edge = {requiresGrad ? node : nullptr};
}

void Tape::bind(ValueId value, std::shared_ptr<Variable> variable) {
  if (variable && variable->tensor && variable->tensor->history) {
    variable->edge = historyOf(variable->tensor);
    variable->tensor = withHistory(variable->tensor, {});
  }
  live[value] = std::move(variable);
}

Tensor *Tape::gradOf(const Variable &variable) {
  Node *node = variable.edge.node.get();
  return node && node->kind == Node::Kind::Leaf ? &node->grad : nullptr;
}

Edge Tape::edgeOf(Variable &variable) {
  if (variable.base && variable.edgeVersion != variable.version->count &&
      variable.base->edge.node) {
    std::shared_ptr<Node> node = makeNode();
    node->kind = Node::Kind::StaleView;
    node->operation = variable.version->lastWrite;
    node->baseType = variable.base->type;
    node->next = {variable.base->edge};
    variable.edge = {node};
    variable.edgeVersion = variable.version->count;
  }
  return variable.edge;
}

void Tape::markSaved(const Tensor &tensor, CallId call) {
  Storage &storage = builder.storageOf(tensor);
  if (storage.role == Role::Activation || storage.role == Role::WeightCast) {
    storage.role = Role::Saved;
    storage.savedBy = call;
  }
}

void Tape::keep(SavedTensor &saved, const Tensor &tensor, CallId call, bool isCheckpointInput) {
  saved.type = &tensor.type();
  saved.onHost = offloader.send(tensor, call, isCheckpointInput);
  if (saved.onHost)
    return;
  saved.tensor = tensor;
  markSaved(tensor, call);
}

/// Saved-tensor hooks, which checkpointing rests on, never see a wrapped Python number.
static bool isWrappedNumber(Builder &builder, const Tensor &tensor) {
  return builder.storageOf(tensor).role == Role::Scalar;
}

void Tape::save(Node &node, bool isResult, size_t position, const Variable &variable) {
  node.saved.reserve(2);
  SavedTensor &saved =
      node.saved.emplace_back(SavedTensor{isResult, static_cast<uint32_t>(position)});
  saved.version = variable.version;
  saved.savedVersion = variable.version->count;
  saved.maker = variable.edge.node;
  saved.makerSlot = variable.edge.slot;
  if (openCheckpoint && !isWrappedNumber(builder, variable.tensor)) {
    saved.checkpoint = openCheckpoint;
    saved.recomputed = std::make_shared<Tensor>();
    openCheckpoint->slots.emplace_back(saved.recomputed);
  } else {
    keep(saved, variable.tensor, node.operation->call);
  }
}

static bool hasBit(uint32_t mask, size_t index) {
  return (mask >> std::min<size_t>(index, 31) & 1) != 0;
}

/// Makes the operation's node and saves its inputs, which PyTorch does before it runs the kernel.
std::shared_ptr<Node> Tape::record(const Operation &operation, ArrayRef<Variable *> operands) {
  auto node = std::make_shared<Node>();
  node->operation = &operation;
  node->reentered = isReentrant ? openCheckpoint : nullptr;
  uint32_t needed = 0;
  for (auto [index, operand] : llvm::enumerate(operands)) {
    node->next.push_back(operand ? edgeOf(*operand) : Edge());
    needed |= node->next.back().node && index < 32 ? 1U << index : 0;
  }
  // The typed IR takes every recorded gradient to have a history, but a constant one has none.
  if (!openCheckpoint && !operation.info.has(trait::MakesLeaf) &&
      llvm::none_of(node->next, [](const Edge &edge) { return edge.node != nullptr; }))
    return nullptr;
  node->sequence = nextSequence++;
  if (operation.info.has(trait::HoldsOperand))
    markSaved(node->kept.emplace_back(operands[0]->tensor), operation.call);
  const Saves &saves = operation.info.derivative->saves;
  uint32_t &mask = savedOperands[&operation - source.operations.data()];
  for (auto [index, operand] : llvm::enumerate(operands)) {
    if (!operand || !saves.keepsInput(index, needed))
      continue;
    mask |= 1U << std::min<size_t>(index, 31);
    // What is about to be overwritten is saved as a copy, which a checkpoint would drop at once.
    if (index == 0 && operation.effect == Effect::Overwrite)
      save(*node, false, index,
           Variable{openCheckpoint ? operand->tensor : ops::clone(operand->tensor), operand->type,
                    operand->edge});
    else
      save(*node, false, index, *operand);
  }
  return node;
}

void Tape::replay(const Operation &operation) {
  builder.at.moveTo(operation);
  llvm::SaveAndRestore kernel(builder.at.kernel, operation.kernel);
  if (operation.effect == Effect::Release) {
    live[operation.operands[0]].reset();
    return;
  }
  SmallVector<Variable *, 4> operands;
  SmallVector<Tensor, 4> tensors;
  for (ValueId value : operation.operands) {
    operands.push_back(value ? live[value].get() : nullptr);
    tensors.push_back(operands.back() ? operands.back()->tensor : Tensor());
  }
  if (openCheckpoint && operation.info.has(trait::Stashes)) {
    openCheckpoint->writesStash = true;
    openCheckpoint->stash->entries[&operation] = {tensors.front()};
    markSaved(tensors.front(), operation.call);
  }
  std::shared_ptr<Node> node = operation.isTracked ? record(operation, operands) : nullptr;
  SmallVector<Tensor, 3> results = builder.replay(operation, source, tensors);
  for (auto [index, value] : llvm::enumerate(operation.results)) {
    std::shared_ptr<Variable> &result = live[value];
    if (operation.effect == Effect::Overwrite) {
      result = std::move(live[operation.operands[0]]);
      *result->version = {result->version->count + 1, &operation};
    } else {
      bool sharesVersion =
          operation.effect == Effect::View || operation.info.has(trait::SharesVersion);
      result = std::make_shared<Variable>(
          Variable{results[index],
                   &source.typeOf(value),
                   {},
                   {},
                   sharesVersion ? operands[0]->version : std::make_shared<Version>()});
      result->edgeVersion = result->version->count;
    }
    if (operation.effect == Effect::View)
      result->base = operands[0]->base ? operands[0]->base : live[operation.operands[0]];
    if (!node)
      continue;
    if (operation.info.has(trait::MakesLeaf)) {
      node->kind = Node::Kind::Leaf;
      node->sequence = UINT64_MAX;
      node->kept = {result->tensor};
    }
    if (operation.effect == Effect::Overwrite && result->base) {
      node->kind = Node::Kind::OperatorOnView;
      node->baseType = result->base->type;
      node->overwritten = node->next[0].node;
      node->next[0] = std::exchange(result->base->edge, {node});
      edgeOf(*result);
    } else if (isInexact(result->type->dtype)) {
      result->edge = {node, static_cast<uint32_t>(index)};
    }
    if (operation.info.derivative->saves.keepsResult(index))
      save(*node, true, index, *result);
  }
}

void Tape::beginCheckpoint(CallId id) {
  const Call &call = module.calls[id];
  openCheckpoint = std::make_shared<Checkpoint>();
  openCheckpoint->call = &call;
  std::weak_ptr<Stash> &stash = stashes[call.caller.index];
  stash = openCheckpoint->stash = stash.expired() ? std::make_shared<Stash>() : stash.lock();
  auto capture = [&](ValueId value) {
    if (!value || !live[value] || cachedCasts.contains(value.index) ||
        openCheckpoint->captured.contains(value.index))
      return;
    const Variable &variable = *live[value];
    bool isArgument = llvm::is_contained(call.inputs, value);
    SavedTensor &saved = openCheckpoint->captured[value.index];
    saved.version = isArgument ? variable.version : nullptr;
    saved.savedVersion = variable.version->count;
    if (isArgument) {
      keep(saved, variable.tensor, id, /*isCheckpointInput=*/true);
      openCheckpoint->histories.push_back(variable.edge);
    } else {
      saved.tensor = variable.tensor;
    }
  };
  llvm::for_each(call.inputs, capture);
  for (size_t index = call.begin; index < call.end; ++index)
    llvm::for_each(source.operations[index].operands, capture);
  if (isReentrant && llvm::none_of(openCheckpoint->histories,
                                   [](const Edge &edge) { return edge.node != nullptr; }))
    diagnostics.report(Diag::NoGradient, call.range,
                       "no input of this reentrant checkpoint needs a gradient, so PyTorch gives "
                       "none to the weights inside it; they are counted as if it did");
}

SmallVector<Tensor> Tape::reenter(Checkpoint &checkpoint) {
  return std::exchange(checkpoint.ranIn, backwardPasses) == backwardPasses ? SmallVector<Tensor>()
                                                                           : recompute(checkpoint);
}

/// Runs the call again as far as the last tensor that it saved, unless it is reentrant.
SmallVector<Tensor> Tape::recompute(Checkpoint &checkpoint) {
  llvm::SaveAndRestore origin(builder.at);
  builder.at.isBackward = false;
  std::map<uint32_t, Recomputed> values;
  for (const auto &[value, saved] : checkpoint.captured)
    values[value] = {unpack(saved, source.operations[checkpoint.call->begin])};
  forwardHooks->recomputationBegins(*checkpoint.call);
  size_t filled = 0;
  auto isFull = [&] { return filled == checkpoint.slots.size(); };
  auto isDone = [&] { return isFull() && !isReentrant; };
  for (size_t at = checkpoint.call->begin; !isDone() && at < checkpoint.call->end; ++at) {
    const Operation &operation = source.operations[at];
    builder.at.moveTo(operation);
    builder.at.kernel = operation.kernel;
    if (operation.effect == Effect::Release)
      values.erase(operation.operands[0].index);
    if (operation.results.empty())
      continue;
    forwardHooks->recomputationReaches(at);
    auto history = std::make_shared<History>();
    auto fill = [&](const Tensor &tensor) {
      if (isFull() || isWrappedNumber(builder, tensor))
        return;
      std::shared_ptr<Tensor> slot = checkpoint.slots[filled++].lock();
      if (slot)
        *slot = tensor;
      if (!slot || checkpoint.writesStash)
        history->saved.push_back(tensor);
      markSaved(tensor, {});
    };
    if (const aot::Function *function = compiledAt(at)) {
      at = recomputeCompiled(*function, values, fill) - 1;
      continue;
    }
    SmallVector<Tensor, 4> operands;
    for (ValueId value : operation.operands) {
      // The weight cache that held this cast was emptied when the forward pass ended.
      if (const Operation *cast =
              value && !values.contains(value.index) ? cachedCasts.lookup(value.index) : nullptr)
        values[value.index] = {builder.replay(*cast, source, weightAt(cast->operands[0])).front()};
      operands.push_back(value ? values[value.index].tensor : Tensor());
      if (value && operation.isTracked && values[value.index].history)
        history->parents.push_back(values[value.index].history);
    }
    for (auto [index, operand] : llvm::enumerate(operands))
      if (operand && hasBit(savedOperands[at], index))
        fill(index == 0 && operation.effect == Effect::Overwrite ? ops::clone(operand) : operand);
    if (isDone())
      break;
    if (operation.info.has(trait::Stashes))
      checkpoint.stash->entries[&operation] = values[operation.operands[0].index];
    if (operation.info.has(trait::HoldsOperand))
      history->saved.push_back(operands[0]);
    if (operation.effect == Effect::Overwrite)
      values.erase(operation.operands[0].index);
    // Stopping interrupts the last kernel, so the results that it has not saved never leave it.
    builder.at.kernel = operation.kernel ? operation.kernel : builder.newKernel();
    SmallVector<Tensor, 3> results = builder.replay(operation, source, operands);
    for (auto [index, result] : llvm::enumerate(results))
      if (operation.isTracked && operation.info.derivative->saves.keepsResult(index))
        fill(result);
    bool holdsAny = !history->saved.empty() || !history->parents.empty();
    for (auto [value, result] : llvm::zip(operation.results, results))
      if (!isDone())
        values[value.index] = {result, holdsAny ? history : nullptr};
  }
  SmallVector<Tensor> outputs;
  for (ValueId output : isReentrant ? ArrayRef(checkpoint.call->outputs) : ArrayRef<ValueId>())
    outputs.push_back(values[output.index].tensor);
  return outputs;
}

const Tensor &Tape::weightAt(ValueId value) const {
  StorageId storage = source.values[value].storage;
  auto isIt = [&](ValueId resident) {
    return source.values[resident].storage.index < storage.index;
  };
  return residents[llvm::partition_point(source.residents, isIt) - source.residents.begin()]
      ->tensor;
}

Tensor Tape::unpack(const SavedTensor &saved, const Operation &savedBy) {
  if (saved.checkpoint) {
    if (std::exchange(saved.checkpoint->ranIn, backwardPasses) != backwardPasses)
      recompute(*saved.checkpoint);
  }
  if (saved.version && saved.version->count != saved.savedVersion) {
    const Operation &write = *saved.version->lastWrite;
    diagnostics
        .report(
            Diag::OverwrittenForBackward, write.range,
            fmt::format("`{}` overwrites a tensor that the backward pass needs", write.info.name))
        .note(savedBy.range, saved.position == 0 && !saved.checkpoint && !savedBy.isTracked
                                 ? "it is the input of the checkpoint that starts here"
                                 : fmt::format("`{}` saved it here, as its {}", savedBy.info.name,
                                               saved.isResult ? "result" : "input"));
  }
  if (saved.onHost)
    return offloader.fetch(*saved.onHost, *saved.type);
  if (saved.checkpoint)
    return std::move(*saved.recomputed);
  return saved.tensor;
}

void Tape::receive(const Operation &maker, ValueId value) {
  builder.at.moveTo(maker);
  const Storage &storage = source.storageOf(value);
  const TensorType &type = source.typeOf(value);
  live[value] = std::make_shared<Variable>(
      Variable{Kernel("receive", builder).storageBytes(storage.bytes).make(type), &type});
  builder.storageOf(live[value]->tensor).shards = storage.shards;
  if (!maker.isTracked || !isInexact(type.dtype))
    return;
  live[value]->edge.node = std::make_shared<Node>();
  live[value]->edge.node->kind = Node::Kind::Boundary;
  markSaved(live[value]->tensor, {});
  received.push_back(live[value]);
}

void Tape::beginPass() {
  for (auto [value, variable] : llvm::zip(source.residents, residents))
    live[value] = variable;
  hasRunInPass = false;
  offloader.beginForward();
}

void Tape::run(size_t begin, size_t end, Hooks &hooks) {
  forwardHooks = &hooks;
  // A pass such as an evaluation finds the buffers as the operations before its own left them.
  if (!std::exchange(hasRunInPass, true))
    for (const auto &[index, resident] : residentWrites)
      if (index < begin)
        live[source.operations[index].results[0]] = resident;
  for (size_t index = begin; index <= end; ++index) {
    if (openCheckpoint && openCheckpoint->call->end == index)
      openCheckpoint.reset();
    if (index == end)
      break;
    const Operation &operation = source.operations[index];
    if (!stage.runs(index) && operation.effect < Effect::Release) {
      for (ValueId value : operation.results)
        if (stage.received[value.index])
          receive(operation, value);
      continue;
    }
    if (stage.runs(index))
      hooks.forwardReaches(index);
    aot::Function *function = compileFrom(index, end);
    if (auto found = checkpoints.find(index); found != checkpoints.end() && !openCheckpoint &&
                                              (!function || function->region.isCheckpointed))
      beginCheckpoint(found->second);
    if (function) {
      runCompiled(*function, hooks);
      index = function->region.end - 1;
      continue;
    }
    replay(operation);
    for (ValueId value : operation.results)
      if (!stage.isLast() && stage.sent[value.index])
        sent.push_back(live[value]);
  }
}

Tape::Variables Tape::variablesOf(ArrayRef<ValueId> values) const {
  Variables variables;
  for (ValueId value : values)
    if (live[value])
      variables.push_back(live[value]);
  return variables;
}

Tape::Variables Tape::rootsOf(ArrayRef<ValueId> losses) const {
  Variables roots = sent;
  llvm::append_range(roots, variablesOf(losses));
  return roots;
}

void Tape::keepOnly(ArrayRef<ValueId> values) {
  for (auto [index, variable] : llvm::enumerate(live))
    if (variable && !llvm::is_contained(values, ValueId(index)))
      variable.reset();
}

void Tape::endPass() {
  received.clear();
  sent.clear();
  keepOnly({});
}

} // namespace willfit::autograd
