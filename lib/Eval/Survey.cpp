#include "Eval/Survey.h"

#include "Adapt/Adaptation.h"
#include "Ops/Python/Python.h"
#include "Support/Limits.h"
#include "Support/Steps.h"

namespace willfit {

/// For each model. Past this many its blocks all differ, and comparing them would only cost time.
static constexpr size_t MostPrecedents = 32;

static bool resembles(const Object &a, const Object &b, size_t depth);

static bool allResemble(ArrayRef<Object> a, ArrayRef<Object> b, size_t depth = 0) {
  StepBudget::spend(a.size());
  return depth < limits::Nesting &&
         std::ranges::equal(
             a, b, [&](const Object &x, const Object &y) { return resembles(x, y, depth + 1); });
}

static bool resembles(const Object &a, const Object &b, size_t depth) {
  if (!a.isSameKind(b))
    return false;
  if (const Tensor *tensor = a.get<Tensor>())
    return tensor->type().identical(b.get<Tensor>()->type());
  if (const Sequence *sequence = a.shared<Sequence>())
    return allResemble(sequence->items, b.shared<Sequence>()->items, depth);
  if (const Dict *dict = a.shared<Dict>())
    return allResemble(dict->items, b.shared<Dict>()->items, depth);
  if (const Instance *x = a.instance(), *y = b.instance(); x)
    return x->model == y->model && x->kind == y->kind &&
           allResemble(x->hyperparameters.values, y->hyperparameters.values, depth);
  if (const Size *size = a.get<Size>())
    return size->identical(*b.get<Size>());
  return !a.is<Unknown>() && (a.is<Ellipsis>() || a.is<Inferred>() || python::equals(a, b));
}

/// The layers that were made for a block are in the copy too, and must not be found a second time.
static void discardParts(const Instance &block) {
  for (const Object &argument : block.hyperparameters.values)
    argument.forEachLeaf([&](const Object &leaf) {
      if (Instance *part = leaf.instance();
          part && (part->parent ? part->parent : part->maker) == &block) {
        part->isSpeculative = true;
        discardParts(*part);
      }
    });
}

Object Survey::call(Instance &layer, const Arguments &inputs, function_ref<Object()> runBody) {
  StringRef list = StringRef(layer.name).rtrim("0123456789");
  bool isNumbered = list.size() < layer.name.size() && (list.empty() || list.ends_with("."));
  if (!isNumbered || layer.isSpeculative)
    return runBody();
  // A call that only declares layers, as reading a model's attribute makes, has no real inputs.
  std::vector<Object> given;
  if (!layer.builder().isMuted)
    given.assign(inputs.values.begin(), inputs.values.end());
  // Its parts are gone if it was passed over then, so it must be passed over again.
  if (const Instance *original = copies.lookup(&layer))
    for (const Precedent &earlier : llvm::reverse(precedents[layer.model]))
      if (earlier.layer == original)
        return earlier.output;
  bool hasRun = !layer.members.empty();
  for (const Precedent &earlier : precedents[layer.model])
    if (!hasRun &&
        allResemble(earlier.layer->hyperparameters.values, layer.hyperparameters.values) &&
        allResemble(earlier.inputs, given)) {
      copies.insert({&layer, earlier.layer});
      discardParts(layer);
      return earlier.output;
    }
  Object output = runBody();
  if (std::vector<Precedent> &known = precedents[layer.model]; known.size() < MostPrecedents)
    known.push_back({&layer, std::move(given), output});
  return output;
}

static void copyContents(Module &module, LayerId from, LayerId to) {
  const Layer original = module.layers[from];
  module.layers[to].experts = original.experts;
  for (WeightId id : original.weights) {
    Weight weight = module.weights[id];
    if (weight.owner == from) {
      weight.owner = to;
      id = module.weights.add(weight);
    }
    module.layers[to].weights.push_back(id);
  }
  for (LayerId id : original.children) {
    const Layer &child = module.layers[id];
    LayerId copy =
        module.layers.add({.path = module.layers[to].path + child.path.substr(original.path.size()),
                           .type = child.type,
                           .parent = to,
                           .isModel = child.isModel});
    module.layers[to].children.push_back(copy);
    copyContents(module, id, copy);
  }
}

// A block inside another is passed over first, so each is whole by the time that it is copied.
void Survey::fillIn(Module &module) const {
  for (auto [block, original] : copies)
    if (module.weights.size() < limits::Weights && module.layers.size() < limits::Instances)
      copyContents(module, original->id, block->id);
}

size_t outline(const Module &module) {
  const Layer *head = headLayer(module);
  size_t sum = 0;
  for (const Weight &weight : module.weights)
    if (const Layer &owner = module.layers[weight.owner]; !weight.isBuffer)
      sum += llvm::hash_combine(owner.path, weight.name, owner.type,
                                module.forward.typeOf(weight.value).rank(), &owner == head,
                                module.expertsOf(weight) != nullptr, weight.isKeptInF32);
  return sum;
}

} // namespace willfit
