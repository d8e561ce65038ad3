#include "Runtime/Compile/Aot/Tracer.h"

#include "Ops/Operators.h"
#include "Support/Steps.h"

#include <llvm/ADT/Hashing.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit::aot {

Slot *Tracer::addPrimal(ValueId value, bool needsGradient) {
  const Storage &storage = forward.graph.storageOf(value);
  Term primal = joint.add(Kind::Input, storage.role == Role::Scalar ? "scalar" : "primal",
                          &forward.graph.typeOf(value));
  primal.node().isStatic = storage.role == Role::Parameter || storage.role == Role::Buffer;
  primal.node().packed = storage.format ? &*storage.format : nullptr;
  joint.primals.push_back(primal.id);
  return bind(forward, value,
              {.variable = define(primal, needsGradient), .input = joint.primals.size() - 1});
}

/// As `expandQuantizedWeights` does for eager operations.
Term Tracer::unpacked(Term weight, const Operation &user, const TensorType &result) {
  const PackedFormat *format = weight ? weight.node().packed : nullptr;
  if (!format || user.effect != Effect::Allocate || user.info.has(trait::ReadsPacked) ||
      result.rank() == 0 ||
      (!isInBackward && product(ArrayRef(result.shape).drop_back()) < format->expandsFromRows))
    return weight;
  const TensorType *type = joint.keep({weight.dtype(), ArrayRef(weight.shape()).take_back(2)});
  Term whole = joint.add(Kind::Extern, "dequantize", type, weight, {}, joint.unique());
  whole.node().origin =
      &joint.derived.emplace_back(Operation{.effect = Effect::Allocate,
                                            .call = user.call,
                                            .range = user.range,
                                            .info = {"dequantize"},
                                            .scratch = type->numel() * format->scratchPerElement});
  return whole;
}

Variables Tracer::apply(const Scope &scope, const Operation &operation, const Variables &operands,
                        bool isTracked) {
  StepBudget::spend(operands.size());
  joint.origin = &operation;
  SmallVector<const TensorType *, 3> types;
  for (ValueId result : operation.results) {
    const TensorType &type = scope.graph.typeOf(result);
    types.push_back(operation.effect == Effect::Overwrite ? joint.keep(type.like()) : &type);
  }
  Terms terms;
  for (Traced *operand : operands)
    terms.push_back(operand ? unpacked(operand->value, operation, *types.front()) : Term());
  // The same step of the same line has the same constants in each layer that runs it.
  uint64_t constants = joint.unique();
  if (&scope == &forward)
    constants = llvm::hash_combine(operation.range.begin, operation.range.end,
                                   countAt[{operation.call.index, operation.range.begin}]++);
  Site site{joint, operation, terms, types, constants};
  decompose(site);
  site.results.resize(types.size());
  isTracked &= llvm::any_of(operands, [](Traced *each) { return each && each->needsGradient; });
  Variables results;
  for (Term result : site.results)
    results.push_back(define(result, isTracked && result && isInexact(result.dtype())));
  if (isTracked)
    tape.push_back({&operation, joint.source, operands, results, std::move(site.gradient)});
  return results;
}

Traced *Tracer::read(const Scope &scope, Slot &slot) {
  uint32_t writes = slot.root().writes;
  SmallVector<Slot *> stale;
  for (Slot *each = &slot; each->parent && each->writes != writes; each = each->parent)
    stale.push_back(each);
  for (Slot *each : llvm::reverse(stale)) {
    each->variable = apply(scope, *each->view, {each->parent->variable},
                           each->view->info.derivative != nullptr)[each->piece];
    each->writes = writes;
  }
  return slot.variable;
}

/// What the view's parent holds, now that the view has been written to.
Traced *Tracer::rebuilt(const Slot &view) {
  Traced *base = view.parent->variable;
  Term part = view.variable->value;
  const TensorType *baseType = &base->value.type();
  const TensorType *partType = &part.type();
  ArrayRef<Size> attributes = view.view->attributes;
  Term whole;
  GradientRule rule;
  if (Kind kind = kindOfView(*view.view, *baseType, *partType); kind == Kind::Permute) {
    Shape inverse(attributes.size());
    for (auto [axis, from] : llvm::enumerate(attributes))
      inverse[from.value()] = static_cast<int64_t>(axis);
    whole = permuted(part, inverse);
    rule = [=](Term grad) { return Terms{Term(), permuted(grad, attributes)}; };
  } else if (kind != Kind::Slice) {
    whole = reshaped(part, baseType->shape);
    rule = [=](Term grad) { return Terms{Term(), reshaped(grad, partType->shape)}; };
  } else {
    StringRef name = partType->rank() < baseType->rank() ? "select_scatter" : "slice_scatter";
    const TensorType *dense = joint.keep(baseType->like());
    whole =
        joint.add(Kind::SliceScatter, name, dense, {base->value, part}, attributes, joint.unique());
    rule = [=, this, viewName = view.view->info.name](Term grad) {
      Term piece = joint.add(Kind::Slice, viewName, partType, grad, attributes, joint.unique());
      Term zeros = joint.full(partType->dtype, partType->shape);
      return Terms{
          joint.add(Kind::SliceScatter, name, dense, {grad, zeros}, attributes, joint.unique()),
          piece};
    };
  }
  // Autograd does not see a write through `detach`.
  if (!view.view->info.derivative)
    rule = [](Term grad) { return Terms{grad}; };
  Traced *result = define(whole, base->needsGradient || view.variable->needsGradient);
  if (result->needsGradient)
    tape.push_back({joint.source, joint.source, {base, view.variable}, {result}, std::move(rule)});
  return result;
}

void Tracer::write(Slot &slot, Traced *variable) {
  uint32_t writes = ++slot.root().writes;
  slot.variable = variable;
  for (Slot *each = &slot; each->parent; each = each->parent) {
    each->writes = writes;
    each->parent->variable = rebuilt(*each);
  }
}

void Tracer::follow(Scope &scope, const Operation &operation) {
  if (operation.results.empty() || (&scope == &forward && operation.info.has(trait::StaysCached)))
    return;
  if (&scope == &forward && operation.effect == Effect::Alias &&
      replacedProducts.contains(operation.operands[0].index)) {
    scope.slots[operation.results[0].index] = scope.slots.lookup(operation.operands[0].index);
    return;
  }
  Variables operands;
  for (ValueId value : operation.operands) {
    if (const Operation *cast = value && &scope == &forward ? regions.cachedCast(value) : nullptr)
      operands.push_back(apply(scope, *cast,
                               {read(scope, *scope.slots.at(cast->operands[0].index))},
                               operation.isTracked)
                             .front());
    else
      operands.push_back(value ? read(scope, *scope.slots.at(value.index)) : nullptr);
  }
  Variables results = apply(scope, operation, operands, operation.isTracked && !isInBackward);
  Slot *first = operands.empty() ? nullptr : scope.slots.lookup(operation.operands[0].index);
  if (operation.effect == Effect::Overwrite) {
    if (!operation.isTracked && operands[0]->needsGradient) {
      results[0]->needsGradient = true;
      tape.push_back({&operation, joint.source, {operands[0]}, results, [](Term grad) {
                        return Terms{grad};
                      }});
    }
    write(*first, results[0]);
    scope.slots[operation.results[0].index] = first;
    return;
  }
  for (auto [index, value] : llvm::enumerate(operation.results))
    // The pieces of an unsafe split are written to only once their base is no longer needed.
    if (operation.effect == Effect::Allocate || !first || operation.info.name == "unsafe_split")
      bind(scope, value, {results[index]});
    else
      bind(scope, value, {results[index], first, &operation, index, first->root().writes});
}

Tensor Tracer::standIn(Scope &scope, Traced *variable) {
  Tensor tensor =
      builder.resident(Role::Temporary, "", variable->value.type(), variable->needsGradient);
  tensor->isLeaf = false;
  tensor->isWrappedNumber = variable->value.node().isNumber();
  bind(scope, tensor->value, {variable});
  return tensor;
}

void Tracer::followScratch(Scope &scope) {
  for (Operation &emitted : scratch.operations)
    if (!emitted.results.empty())
      follow(scope, joint.derived.emplace_back(std::move(emitted)));
  scratch.operations.clear();
}

/// The operations that led to the product are left dead.
void Tracer::replaceByAttention(const Operation &product, const WrittenAttention &attention) {
  llvm::SaveAndRestore modes(builder.modes, {.gradEnabled = product.isTracked});
  builder.at.moveTo(product);
  Scope scope{scratch};
  SmallVector<Tensor, 4> inputs;
  for (ValueId value : attention.inputs)
    inputs.push_back(standIn(scope, read(forward, *forward.slots.at(value.index))));
  inputs.resize(4);
  Tensor result = ops::scaledDotProductAttention(inputs[0], inputs[1], inputs[2], inputs[3],
                                                 {attention.hasDropout ? 0.1 : 0, false, false});
  // The product's result is viewed at once in the shape that this has.
  followScratch(scope);
  bind(forward, product.results[0], {read(scope, *scope.slots.at(result->value.index))});
  replacedProducts.insert(product.results[0].index);
}

std::vector<TracedOutput> Tracer::run(const Region &region, ArrayRef<bool> needsGradient) {
  std::vector<std::pair<Slot *, Traced *>> inputs;
  for (auto [value, needs] : llvm::zip(region.inputs, needsGradient)) {
    Slot *slot = addPrimal(value, needs);
    inputs.emplace_back(slot, slot->variable);
  }
  // Autocast's conversions spoil the patterns.
  std::map<const Operation *, WrittenAttention> attentions;
  if (!builder.modes.autocast && fusesAttention)
    attentions = findWrittenAttention(forward.graph, region, joint.isCuda);
  size_t checkpoint = 0;
  for (size_t index = region.begin; index < region.end; ++index) {
    while (checkpoint < region.checkpoints.size() && region.checkpoints[checkpoint]->end <= index)
      ++checkpoint;
    bool isInside =
        checkpoint < region.checkpoints.size() && region.checkpoints[checkpoint]->begin <= index;
    joint.checkpoint = isInside ? checkpoint + 1 : 0;
    const Operation &operation = forward.graph.operations[index];
    if (operation.results.empty())
      continue;
    joint.source = &operation;
    if (auto found = attentions.find(&operation); found != attentions.end())
      replaceByAttention(operation, found->second);
    else
      follow(forward, operation);
  }
  joint.checkpoint = 0;
  std::vector<TracedOutput> outputs;
  Variables differentiable;
  for (ValueId value : region.outputs) {
    const Operation *cast = regions.cachedCast(value);
    Slot &slot = cast ? *bind(forward, value,
                              {apply(forward, *cast,
                                     {read(forward, *forward.slots.at(cast->operands[0].index))},
                                     cast->isTracked)[0]})
                      : *forward.slots.at(value.index);
    Traced *variable = read(forward, slot);
    if (const TensorType &type = forward.graph.typeOf(value); !variable->value)
      variable->value = joint.full(type.dtype, type.shape);
    outputs.push_back({slot.root().input, variable->needsGradient});
    if (!slot.root().input)
      joint.outputs.push_back(variable->value.id);
    if (variable->needsGradient)
      differentiable.push_back(variable);
  }
  for (auto [slot, original] : inputs)
    if (slot->writes > 0)
      joint.add(Kind::Write, "copy_", &original->value.type(),
                {original->value, slot->variable->value});

  isInBackward = true;
  for (Traced *variable : differentiable) {
    const TensorType &type = variable->value.type();
    Term tangent = joint.add(Kind::Input, "tangent",
                             joint.keep({type.dtype, type.shape, type.suggestedFormat()}));
    tangent.node().isTangent = true;
    joint.tangents.push_back(tangent.id);
    variable->gradient = variable->gradient ? variable->gradient + tangent : tangent;
  }
  for (const Recorded &recorded : llvm::reverse(tape))
    differentiate(recorded);
  for (auto [slot, original] : inputs)
    joint.gradients.push_back(original->gradient.id);
  return outputs;
}

std::vector<TracedOutput> trace(Joint &joint, const Regions &regions, const Region &region,
                                ArrayRef<bool> needsGradient, const Kernels &kernels,
                                const Setup &setup) {
  // A decomposition with its gradient is about this many nodes. Growing would move them all.
  constexpr size_t NodesPerOperation = 12;
  joint.nodes.reserve(NodesPerOperation * (region.end - region.begin));
  return Tracer(joint, regions, kernels, setup).run(region, needsGradient);
}

} // namespace willfit::aot
