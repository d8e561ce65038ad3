// The tape's part in `torch.compile`: a region runs as its kernels, and leaves one node.
#include "Autograd/Tape.h"
#include "Runtime/Compile/Aot/Function.h"

namespace willfit::autograd {

struct Compiler {
  aot::Regions regions;
  aot::Setup setup;
  /// By their first operation.
  std::map<size_t, aot::Function> functions = {};
};

void Tape::compile(const aot::Setup &setup, const Hooks &hooks) {
  llvm::BitVector breaks(source.operations.size() + 1);
  hooks.addGraphBreaks(breaks);
  for (auto [index, operation] : llvm::enumerate(source.operations))
    if (operation.effect < Effect::Release && !stage.runs(index))
      breaks.set(index);
  compiler =
      std::make_shared<Compiler>(Compiler{aot::Regions(builder.module, std::move(breaks)), setup});
}

aot::Function *Tape::compiledAt(size_t index) const {
  if (!compiler)
    return nullptr;
  auto found = compiler->functions.find(index);
  return found == compiler->functions.end() ? nullptr : &found->second;
}

aot::Function *Tape::compileFrom(size_t index, size_t end) {
  if (!compiler || !compiler->regions.startsAt(index))
    return nullptr;
  if (aot::Function *known = compiledAt(index))
    return known;
  aot::Region region =
      openCheckpoint
          ? compiler->regions.from(index, std::min(end, openCheckpoint->call->end), nullptr)
          : compiler->regions.from(index, end, &checkpoints);
  SmallVector<bool, 0> needsGradient;
  for (ValueId value : region.inputs)
    needsGradient.push_back(live[value] && edgeOf(*live[value]).node);
  builder.at.moveTo(source.operations[index]);
  return &compiler->functions
              .try_emplace(index, builder, compiler->regions, std::move(region), needsGradient,
                           compiler->setup)
              .first->second;
}

/// An input that the typed IR has and no run makes, as the gradient that a step did not get.
static Tensor orStandIn(Builder &builder, Tensor tensor, const TensorType &type) {
  return tensor ? tensor : Kernel("absent", builder).storageBytes(0).make(type);
}

void Tape::runCompiled(aot::Function &function, Hooks &hooks) {
  const aot::Region &region = function.region;
  builder.at.moveTo(source.operations[region.begin]);
  aot::Function::Tensors inputs;
  std::shared_ptr<Node> node = function.isTracked() ? makeNode() : nullptr;
  for (ValueId value : region.inputs) {
    inputs.push_back(
        orStandIn(builder, live[value] ? live[value]->tensor : Tensor(), source.typeOf(value)));
    if (node)
      node->next.push_back(live[value] ? edgeOf(*live[value]) : Edge());
  }
  aot::Function::Results results =
      function.forward(inputs, [&](size_t at) { hooks.forwardReaches(at); });
  if (node) {
    node->kind = Node::Kind::Compiled;
    node->function = &function;
    node->reentered = isReentrant ? openCheckpoint : nullptr;
    node->operation = &source.operations[region.end - 1];
    for (const Tensor &tensor : results.saved) {
      // Each belongs to the layer that made it, and not to the one that ends the region.
      if (!openCheckpoint)
        markSaved(tensor, builder.storageOf(tensor).call);
      save(*node, false, 0, Variable{tensor, &tensor.type()});
    }
  }
  for (auto [index, value] : llvm::enumerate(region.outputs)) {
    live[value] =
        std::make_shared<Variable>(Variable{results.outputs[index], &source.typeOf(value)});
    if (function.isDifferentiable(index))
      live[value]->edge = {node, static_cast<uint32_t>(index)};
    if (!stage.isLast() && stage.sent[value.index])
      sent.push_back(live[value]);
  }
  for (ValueId value : region.consumed)
    live[value].reset();
  for (const Operation &each :
       ArrayRef(source.operations).slice(region.begin, region.end - region.begin))
    if (each.effect == Effect::Probe)
      replay(each);
}

size_t Tape::recomputeCompiled(const aot::Function &function,
                               std::map<uint32_t, Recomputed> &values,
                               function_ref<void(const Tensor &)> fill) {
  const aot::Region &region = function.region;
  aot::Function::Tensors inputs;
  for (ValueId value : region.inputs) {
    Tensor known = values[value.index].tensor;
    // A checkpoint does not capture the weight of a cached cast that was made before it.
    if (!known && source.storageOf(value).role == Role::Parameter)
      known = weightAt(value);
    inputs.push_back(orStandIn(builder, known, source.typeOf(value)));
  }
  aot::Function::Results results =
      function.forward(inputs, [&](size_t at) { forwardHooks->recomputationReaches(at); });
  llvm::for_each(results.saved, fill);
  for (auto [value, output] : llvm::zip(region.outputs, results.outputs))
    values[value.index] = {output};
  for (ValueId value : region.consumed)
    values.erase(value.index);
  return region.end;
}

} // namespace willfit::autograd
