#include "Eval/Blocks/CallKey.h"

namespace willfit {

/// Past these, describing a call could take longer than making it.
static constexpr size_t LongestKey = 4096;
static constexpr size_t DeepestKey = 32;

void CallKey::addTensor(const Tensor &tensor) {
  TensorState *state = tensor.operator->();
  auto *known = llvm::find(tensors, state);
  add(state != nullptr, known - tensors.begin());
  if (!state || known != tensors.end())
    return;
  // A trainable weight could leave a cast in autocast's cache.
  isWhole &= !(state->isLeaf && state->requiresGrad) && !state->indices && !state->history;
  const Graph &graph = state->builder->graph;
  const Storage &storage = graph.storageOf(state->value);
  auto *sharer = llvm::find_if(
      tensors, [&](const TensorState *each) { return &graph.storageOf(each->value) == &storage; });
  add(sharer - tensors.begin(), storage.role, storage.isQuantized());
  tensors.push_back(state);
  add(state->requiresGrad, state->isLeaf, state->isPiece, state->isWrappedNumber, state->isDoubtful,
      state->isOmitted, state->selection, tensor.dtype(), tensor.rank());
  for (auto [size, stride] : llvm::zip(state->type->shape, state->type->strides)) {
    addSize(size);
    addSize(stride);
  }
  addTensor(state->base);
}

void CallKey::addLayer(Instance &layer, size_t depth) {
  isWhole &= layer.members.empty() && layer.weights.empty() && layer.borrowed.empty() &&
             !layer.isSpeculative && !layer.isBroken && !layer.isPattern && !layer.isCopied &&
             !llvm::is_contained(layers, &layer);
  layers.push_back(&layer);
  add(std::bit_cast<uintptr_t>(layer.kind), std::bit_cast<uintptr_t>(layer.model),
      layer.range.begin, layer.range.end);
  addOptional(layer.training);
  addOptional(layer.dtype);
  addOptional(layer.requiresGrad);
  for (const Object &value : layer.hyperparameters.values)
    addObject(value, &layer, depth + 1);
}

void CallKey::addObject(const Object &value, const Instance *owner, size_t depth) {
  isWhole &= words.size() < LongestKey && depth < DeepestKey;
  if (!isWhole)
    return;
  uint64_t kind = 0;
  // Each kind that is tried counts, so that each has its own number.
  auto is = [&](const auto &found) {
    ++kind;
    if (found)
      add(kind);
    return static_cast<bool>(found);
  };
  if (const Size *size = value.get<Size>(); is(size)) {
    addSize(*size);
  } else if (const bool *flag = value.get<bool>(); is(flag)) {
    add(*flag);
  } else if (is(value.is<None>()) || is(value.is<Ellipsis>()) || is(value.is<Inferred>())) {
    return;
  } else if (const Tensor *tensor = value.get<Tensor>(); is(tensor && !owner)) {
    addTensor(*tensor);
  } else if (const Unknown *unknown = value.get<Unknown>(); is(unknown && !owner)) {
    addOptional(unknown->features);
    addOptional(unknown->channels);
  } else if (const Real *real = value.get<Real>(); is(real)) {
    add(std::bit_cast<uint64_t>(real->value), real->denominator);
    addSize(real->numerator);
  } else if (const StringRef *text = value.get<StringRef>(); is(text)) {
    addText(*text);
  } else if (const DType *dtype = value.get<DType>(); is(dtype)) {
    add(*dtype);
  } else if (const auto *model = value.get<const Function *>(); is(model)) {
    add(std::bit_cast<uintptr_t>(*model));
  } else if (const auto *type = value.get<const LayerKind *>(); is(type)) {
    add(std::bit_cast<uintptr_t>(*type));
  } else if (const auto *function = value.get<const Builtin *>();
             is(function && (*function)->call)) {
    add(std::bit_cast<uintptr_t>(*function));
  } else if (Instance *part = value.instance(); is(part && owner)) {
    isWhole &= !part->isDeclared && !part->isUsed &&
               (part->parent ? part->parent == owner : part->isAdopted && part->maker == owner);
    addText(part->name);
    add(part->site.first, part->site.second.size());
    // A stage has its name, and a loop may have made it anywhere.
    for (uint32_t position : part->parent ? ArrayRef<uint32_t>() : ArrayRef(part->site.second))
      add(position);
    addLayer(*part, depth);
  } else if (const Sequence *sequence = value.shared<Sequence>();
             is(sequence) || is(value.shared<Dict>())) {
    const Container *container = sequence;
    if (sequence) {
      add(sequence->isList, sequence->isSelection);
      addSize(sequence->symbolicLength);
    } else {
      container = value.shared<Dict>();
    }
    isWhole &= !container->isUncertain;
    if (owner && (!sequence || sequence->isList))
      collections.push_back(&value);
    add(container->items.size());
    for (const Object &item : container->items)
      addObject(item, owner, depth + 1);
  } else {
    isWhole = false;
  }
}

} // namespace willfit
