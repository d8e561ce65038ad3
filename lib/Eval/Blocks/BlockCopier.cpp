// Which blocks are alike, and whether they stay so.
#include "Eval/Blocks/BlockCopier.h"

#include "Eval/Evaluator.h"

namespace willfit {

BlockCopier::BlockCopier(Evaluator &evaluator, const BlockDigests &planned, bool samples)
    : evaluator(evaluator), builder(evaluator.builder), module(builder.module), repeater(builder),
      planned(planned), samples(samples) {}

/// What a trainer or a decoder changes, it changes between calls of the root. So one caller's call
/// stands for all of that.
CallKey BlockCopier::describeCall(const Arguments &inputs) const {
  CallKey key;
  const Origin &at = builder.at;
  // A muted call with an unknown input only declares the block's parts.
  key.isWhole = builder.isMuted == inputs.hasUnknown() && evaluator.reporter.speculation == 0 &&
                at.kernel == 0 && at.call;
  if (!key.isWhole)
    return key;
  key.add(builder.isMuted, (builder.isMuted ? at.call : module.calls[at.call].caller).index,
          at.range.begin, at.range.end, at.role, builder.modes.gradEnabled,
          builder.modes.cachesCasts, evaluator.isInAutocast(), module.hasQuantizedWeights);
  key.addOptional(builder.modes.autocast);
  for (const Object &input : inputs.values)
    key.addInput(input);
  return key;
}

static StringRef listOf(const Instance &layer) { return StringRef(layer.name).rtrim("0123456789"); }

static bool isNumbered(const Instance &layer) {
  StringRef list = listOf(layer);
  return layer.parent && list.size() < layer.name.size() && (list.empty() || list.ends_with("."));
}

void BlockCopier::describeBlock(Instance &layer, CallKey &key) const {
  key.add(layer.parent->id.index, planned.of(layer.path()));
  key.addText(listOf(layer));
  for (const Instance *outer = layer.parent; outer; outer = outer->parent) {
    ArrayRef<KeptInF32> kept = module.layers[outer->id].keptInF32;
    key.add(kept.size());
    for (const KeptInF32 &each : kept)
      key.isWhole &= llvm::none_of(each.pattern, llvm::isDigit);
  }
  key.addLayer(layer);
  // A caller's `routed` may have marked them already.
  for (const Instance *each : key.layers)
    key.add(module.layers[each->id].experts, module.layers[each->id].chosenExperts);
}

void BlockCopier::describeHoldings(const Holdings &holdings, CallKey &key) const {
  for (const std::shared_ptr<Cache> &cache : holdings.caches)
    if (const Tensor *tensor = cache->heldTensor())
      key.addTensor(*tensor);
  Survivors held = heldInCaches(holdings);
  key.isWhole &= held.areAllCounted();
  key.add(held.size());
  for (ValueId weight : holdings.cast) {
    auto found = builder.castCache.find(weight.index);
    key.addTensor(found == builder.castCache.end() ? Tensor() : found->second);
  }
}

/// `freeze` and `upcast` go by the order in which weights are made.
bool BlockCopier::mayFollow(const Block &original, const CallKey &key, size_t callsMade) const {
  const Stretch &stretch = original.last.stretch;
  for (const std::vector<bool> *chosen : {&evaluator.layers.frozen, &evaluator.layers.upcast}) {
    auto isChosen = [&](size_t index) { return index < chosen->size() && (*chosen)[index]; };
    for (size_t from = stretch.begin.weights, to = module.weights.size();
         !chosen->empty() && from < stretch.end.weights; ++from, ++to)
      if (isChosen(from) != isChosen(to))
        return false;
  }
  return !original.isWithdrawn && original.calls == callsMade + 1 &&
         original.last.key == key.words && repeater.hasRoomFor(stretch);
}

BlockCopier::Block &BlockCopier::addBlock(const CallKey &key, Block *original) {
  Block &block = blocks.emplace_back(Block{key.layers, original});
  block.firstValue = ValueId(builder.graph.values.size());
  byLayer[key.layers.front()] = &block;
  for (auto [index, layer] : llvm::enumerate(key.layers)) {
    block.counterparts.layers.add((original ? original->layers[index] : layer)->id, layer->id);
    layer->isCopied = original && index > 0;
  }
  for (const Object *collection : key.collections)
    watch(*collection);
  if (original) {
    original->copies.push_back(block.id());
    copies.push_back(&block);
  }
  return block;
}

Object BlockCopier::callFirst(Instance &layer, const Arguments &inputs,
                              function_ref<Object()> runBody) {
  CallKey key = describeCall(inputs);
  size_t inputCount = key.tensors.size();
  describeBlock(layer, key);
  // The first of a list often gets other inputs than the rest, which unknown ones do not show.
  if (!key.isWhole || (builder.isMuted && (samples || listsBegun.insert(layer.parent).second)))
    return runBody();
  Block *&original = originals[llvm::hash_combine_range(key.words)];
  if (!original || !mayFollow(*original, key, 0)) {
    original = &addBlock(key, nullptr);
    return record(*original, inputs, key, inputCount, runBody);
  }
  if (std::optional<Object> output = samples ? leaveOut(*original, key) : std::nullopt)
    return *output;
  if (original->copies.empty() && !samples)
    repeater.expect(original->last.stretch, layer.parent->children.size());
  return repeat(addBlock(key, original), key);
}

Object BlockCopier::call(Instance &layer, const Arguments &inputs, bool isFirst,
                         function_ref<Object()> runBody) {
  /// Each call lengthens the search for counterparts.
  constexpr size_t MostCalls = 16;
  if (hasGivenUp || !isNumbered(layer))
    return runBody();
  Block *block = byLayer.lookup(&layer);
  if (!block)
    return isFirst && !hasEnded ? callFirst(layer, inputs, runBody) : runBody();
  if (!block->original &&
      (block->copies.empty() || block->calls == MostCalls || samples || hasEnded)) {
    withdraw(*block);
    return runBody();
  }
  CallKey key = describeCall(inputs);
  size_t inputCount = key.tensors.size();
  describeHoldings(block->holdings, key);
  if (!key.isWhole || hasEnded)
    throw Abort();
  if (!block->original)
    return record(*block, inputs, key, inputCount, runBody);
  auto isUntouched = [](const Instance *each) { return each->members.empty(); };
  if (!mayFollow(*block->original, key, block->calls) || !llvm::all_of(block->layers, isUntouched))
    throw Abort();
  return repeat(*block, key);
}

void BlockCopier::withdraw(Block &original) {
  original.isWithdrawn = true;
  if (!original.copies.empty())
    throw Abort();
}

void BlockCopier::giveUp() {
  hasGivenUp = true;
  if (hasCopies())
    throw Abort();
}

void BlockCopier::noteCall(const Instance &layer) {
  noteUse(byLayer.contains(&layer) ? *layer.parent : layer);
}

void BlockCopier::noteUse(const Instance &used) {
  for (const Instance *layer = &used; layer; layer = layer->parent ? layer->parent : layer->maker) {
    Block *block = byLayer.lookup(layer);
    if (layer->isCopied || (block && block->original))
      throw Abort();
    if (block && block->isRunning)
      return;
    if (block)
      withdraw(*block);
  }
}

void BlockCopier::watch(const Object &value) {
  const Container *collection = value.shared<Sequence>();
  collection = collection ? collection : value.shared<Dict>();
  if (collection && watched.try_emplace(collection, value).second)
    for (const Object &item : collection->items)
      watch(item);
}

void BlockCopier::noteConstant(const Object &value, bool ranOperators) {
  bool holdsState = false;
  value.forEachLeaf(
      [&](const Object &leaf) { holdsState |= leaf.instance() || leaf.shared<BoundMethod>(); });
  if (holdsState || ranOperators)
    giveUp();
  else
    watch(value);
}

void BlockCopier::noteChange(const Container &collection) {
  if (watched.contains(&collection))
    giveUp();
}

/// The end of a run can still add to an original, as it does an adapter to a part never called.
template <typename IdType> static IdType counterpartIn(const Renumbering<IdType> &ids, IdType id) {
  if (IdType found = ids(id))
    return found;
  throw Abort();
}

void BlockCopier::copyParts(const Block &copy, LayerId from, LayerId to) {
  const Layer &original = module.layers[from];
  Layer &layer = module.layers[to];
  layer.weights.reserve(original.weights.size());
  for (WeightId id : original.weights) {
    WeightId own = layer.weights.emplace_back(counterpartIn(copy.counterparts.weights, id));
    module.weights[own].isTrainable = module.weights[id].isTrainable;
  }
  for (LayerId id : original.borrowed)
    layer.borrowed.push_back(counterpartIn(copy.counterparts.layers, id));
  layer.children.reserve(original.children.size());
  for (LayerId id : original.children) {
    LayerId own = layer.children.emplace_back(counterpartIn(copy.counterparts.layers, id));
    const Layer &child = module.layers[id];
    Layer &part = module.layers[own];
    part.path.reserve(layer.path.size() + child.path.size() - original.path.size());
    part.path.append(layer.path).append(child.path, original.path.size());
    part.type = child.type;
    part.range = child.range;
    part.parent = to;
    part.isUnused = child.isUnused;
    part.isModel = child.isModel;
    copiedParts.emplace_back(id, own);
    copyParts(copy, id, own);
  }
}

void BlockCopier::endCalls() {
  for (const Block *copy : copies)
    if (copy->calls != copy->original->calls || !copy->original->isSettled)
      throw Abort();
  hasEnded = true;
}

// A copy inside an original must be whole before that is copied.
void BlockCopier::finish() {
  auto depthOf = [&](const Block *block) {
    return llvm::count(module.layers[block->id()].path, '.');
  };
  llvm::stable_sort(copies,
                    [&](const Block *a, const Block *b) { return depthOf(a) > depthOf(b); });
  for (const Block *copy : copies)
    copyParts(*copy, copy->original->id(), copy->id());
}

} // namespace willfit
