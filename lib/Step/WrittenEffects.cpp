#include "Step/WrittenEffects.h"

#include "Autograd/Recording.h"
#include "Ops/Core/Sparse.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using autograd::Node;
using autograd::Variable;

WrittenEffects::WrittenEffects(Builder &builder, autograd::Tape &tape, Replica &replica,
                               GradScaler *scaler)
    : builder(builder), module(builder.module), tape(tape), replica(replica), scaler(scaler),
      weightAt(weightsByStorage(module)), lastGradients(module.weights.size()),
      isOptimized(module.weights.size()) {
  for (const Weight &weight : module.weights)
    versions.add(variableOf(weight.value)->version);
}

void WrittenEffects::apply(const effect::Written &written) {
  builder.at.moveTo(written);
  llvm::SaveAndRestore role(builder.at.role, Role::Temporary);
  try {
    std::visit([&](const auto &action) { apply(action); }, written.action);
  } catch (const Failure &) {
    builder.at.moveTo(written);
    throw;
  }
}

std::shared_ptr<Variable> WrittenEffects::variableOf(ValueId value) const {
  if (!value)
    return nullptr;
  autograd::Tape::Variables found = tape.variablesOf(value);
  if (found.empty())
    fail(Diag::InvalidStep, "this uses a tensor that the step never makes");
  return found.front();
}

WrittenEffects::Leaf WrittenEffects::leafOf(WeightId id) {
  return {tape.weight(id), &replica.gradients[id], id, nullptr, versions[id]};
}

WrittenEffects::Leaf WrittenEffects::leafOf(ValueId value) {
  std::shared_ptr<Variable> variable = variableOf(value);
  if (WeightId id = weightAt[module.forward.values[value].storage];
      id && tape.weight(id).is(variable->tensor))
    return leafOf(id);
  return {variable->tensor,
          autograd::Tape::gradOf(*variable),
          {},
          variable->edge.node,
          variable->version};
}

std::vector<WrittenEffects::Leaf> WrittenEffects::leavesOf(const effect::Parameters &parameters,
                                                           bool withBuffers) {
  std::vector<Leaf> leaves;
  llvm::DenseSet<const Tensor *> seen;
  auto add = [&](Leaf leaf) {
    if (leaf.grad && seen.insert(leaf.grad).second)
      leaves.push_back(std::move(leaf));
  };
  for (const auto &each : parameters) {
    if (const auto *value = std::get_if<ValueId>(&each)) {
      add(leafOf(*value));
      continue;
    }
    for (WeightId id : module.weightsUnder(std::get<LayerId>(each)))
      if (withBuffers || !module.weights[id].isBuffer)
        add(leafOf(id));
  }
  return leaves;
}

std::vector<Optimizer::Parameter> WrittenEffects::optimized(ArrayRef<Leaf> leaves) {
  std::vector<Optimizer::Parameter> parameters;
  for (const Leaf &leaf : leaves)
    if (!builder.storageOf(leaf.tensor).isQuantized())
      parameters.push_back({leaf.tensor, leaf.grad});
  return parameters;
}

void WrittenEffects::apply(const effect::Differentiate &call) {
  auto variables = [&](ArrayRef<ValueId> values) {
    autograd::Tape::Variables found;
    for (ValueId value : values)
      found.push_back(variableOf(value));
    return found;
  };
  autograd::BackwardCall asked{variables(call.roots), variables(call.seeds), variables(call.inputs),
                               call.retainsGraph, call.createsGraph};
  if (call.results.empty()) {
    // The unscaled losses stay alive in the tape.
    for (std::shared_ptr<Variable> &root : asked.roots)
      root = scaler ? scaler->scaled(*root) : root;
    runBackward(builder, tape, asked, replica.gradients, replica);
    for (auto [gradient, last] : llvm::zip(replica.gradients, lastGradients))
      if (gradient)
        last = builder.graph.values[gradient->value].storage;
    return;
  }
  if (tape.isInCheckpoint())
    fail(Diag::Unsupported, "`grad` cannot be called inside a checkpoint");
  autograd::Tape::Variables gradients = runGrad(builder, tape, asked, replica);
  for (auto [result, gradient] : llvm::zip(call.results, gradients)) {
    if (result && !gradient)
      fail(Diag::InvalidStep, "no gradient reaches one of the inputs");
    if (result)
      tape.bind(result, gradient);
  }
}

void WrittenEffects::apply(const effect::MakeOptimizer &made) {
  Updater &updater = updaters[made.number];
  updater.leaves = leavesOf(made.parameters);
  if (updater.leaves.empty())
    fail(Diag::InvalidStep, "this optimizer is given no parameters");
  updater.settings = made.settings;
  updater.optimizer.emplace(builder, *made.settings, optimized(updater.leaves));
}

void WrittenEffects::apply(const effect::MakeAverage &made) {
  builder.at.role = Role::Average;
  for (const Leaf &leaf : leavesOf(made.parameters, /*withBuffers=*/true))
    updaters[made.number].averages.push_back(Kernel({"ema"}, leaf.tensor)
                                                 .storageBytes(builder.storageOf(leaf.tensor).bytes)
                                                 .make(leaf.tensor.type()));
}

void WrittenEffects::stepThroughScaler(Updater &updater) {
  bool isClipped = false;
  for (const Leaf &leaf : updater.leaves)
    isClipped |= clipped.erase(leaf.grad);
  for (const Leaf &leaf : updater.leaves)
    if (*leaf.grad)
      scaler->check(leaf.weight ? module.nameOf(module.weights[leaf.weight])
                                : builder.storageOf(leaf.tensor).name.str(),
                    leaf.grad->dtype(), *updater.settings, isClipped);
  scaler->step(*updater.settings, isClipped, [&] { updater.optimizer->step(); });
}

void WrittenEffects::apply(const effect::StepOptimizer &step) {
  Updater &updater = updaters.at(step.number);
  const Operation &write = writes.emplace_back(
      Operation{.effect = Effect::Overwrite, .range = builder.at.range, .info = {"step"}});
  // The other updates write where autograd does not see it.
  bool isSeen = updater.settings->kind->package == TorchOptim && !updater.settings->has("fused");
  for (const Leaf &leaf : updater.leaves) {
    if (leaf.weight)
      isOptimized[leaf.weight] = 1;
    if (*leaf.grad && isSeen)
      *leaf.version = {leaf.version->count + 1, &write};
  }
  if (scaler)
    stepThroughScaler(updater);
  else
    updater.optimizer->step();
  pagedBytes += std::exchange(updater.optimizer->pagedBytes, 0);
}

void WrittenEffects::apply(const effect::Clear &clear) {
  for (const Leaf &leaf : leavesOf(clear.parameters)) {
    Tensor &grad = *leaf.grad;
    if (clear.setsToNone || !grad)
      grad = {};
    else
      grad = sparse::is(grad) ? sparse::make("zero", grad, 0) : autograd::withHistory(grad, {});
  }
}

void WrittenEffects::apply(const effect::ClipByNorm &clip) {
  std::vector<Leaf> leaves = leavesOf(clip.parameters);
  for (const Leaf &leaf : leaves)
    clipped.insert(leaf.grad);
  clipGradientNorm(optimized(leaves));
  const TensorType &type = module.forward.typeOf(clip.total);
  tape.bind(clip.total,
            std::make_shared<Variable>(Variable{Kernel("total_norm", builder).make(type), &type}));
}

void WrittenEffects::apply(const effect::ReadGradient &read) {
  Leaf leaf = leafOf(read.leaf);
  if (!leaf.grad || !*leaf.grad)
    fail(Diag::InvalidStep, "no gradient has reached this tensor, so its `grad` is None");
  tape.bind(read.result, std::make_shared<Variable>(Variable{*leaf.grad, &leaf.grad->type()}));
}

void WrittenEffects::apply(const effect::WriteGradient &write) {
  Leaf leaf = leafOf(write.leaf);
  if (leaf.grad)
    *leaf.grad = write.gradient ? variableOf(write.gradient)->tensor : Tensor();
  if (leaf.weight && write.gradient)
    lastGradients[leaf.weight] = builder.graph.values[(*leaf.grad)->value].storage;
}

void WrittenEffects::apply(const effect::SetLeaf &set) {
  std::shared_ptr<Variable> variable = variableOf(set.tensor);
  variable->edge = {};
  if (!set.needsGradient)
    return;
  Node &node = *(variable->edge.node = std::make_shared<Node>());
  node.kind = Node::Kind::Leaf;
  node.sequence = UINT64_MAX;
  node.kept = {variable->tensor};
}

std::vector<StorageId> WrittenEffects::gradientStorages() const {
  std::vector<StorageId> storages;
  llvm::copy_if(lastGradients, std::back_inserter(storages),
                [](StorageId id) { return static_cast<bool>(id); });
  return storages;
}

void WrittenEffects::reportIdleParameters(Diagnostics &diagnostics) const {
  for (auto [index, weight] : llvm::enumerate(module.weights))
    if (WeightId id(index); isOptimized[id] && weight.isTrainable && !lastGradients[id] &&
                            !module.layers[weight.owner].isUnused)
      diagnostics.report(
          Diag::NoGradient, module.forward.storageOf(weight.value).range,
          fmt::format("the parameter `{}` gets no gradient, since no loss depends on it",
                      module.nameOf(weight)));
}

} // namespace willfit
