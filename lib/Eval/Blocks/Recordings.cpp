// Recording an original's call, and repeating it for a copy.
#include "Eval/Blocks/BlockCopier.h"

#include "Eval/Evaluator.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

static SmallVector<ValueId, 8> valuesOf(ArrayRef<TensorState *> tensors) {
  return llvm::to_vector<8>(llvm::map_range(tensors, std::mem_fn(&TensorState::value)));
}

/// The block keeps what a call makes, for its later calls. What the call was given serves it alone.
Counterparts BlockCopier::counterpartsInCall(Block &block, const Recording &recording,
                                             ArrayRef<ValueId> given, CallId call,
                                             const Extent &start) const {
  Counterparts all = block.counterparts;
  for (auto [from, to] : llvm::zip(recording.given, given)) {
    all.values.add(from, to);
    all.storages.add(module.forward.values[from].storage, module.forward.values[to].storage);
  }
  all.calls.add(recording.call, call);
  all.add(recording.stretch, start);
  block.counterparts.add(recording.stretch, start);
  return all;
}

/// A layer that has not been called gets its weights only when the run ends.
bool BlockCopier::arePartsSettled(const Block &original) {
  auto isSettled = [](const Instance &layer) {
    bool isBuiltinPart = layer.parent && layer.parent->kind && layer.isDeclared &&
                         layer.parent->typeName() != "Sequential";
    return layer.isCopied || layer.isSpeculative ||
           (layer.parent && (layer.isUsed || isBuiltinPart) && !layer.isBroken &&
            (layer.isDeclared || (layer.kind && !layer.kind->declare)));
  };
  return llvm::all_of(llvm::make_pointee_range(original.layers), isSettled) &&
         llvm::all_of(llvm::make_pointee_range(original.parts), isSettled);
}

bool BlockCopier::recordOutput(Recording &recording, const Object &output) {
  auto isPlain = [](const Object &item) {
    return item.is<Tensor>() || item.is<None>() || item.is<Unknown>() || item.isNumber();
  };
  auto withoutTensor = [&](const Object &item) {
    const Tensor *tensor = item.get<Tensor>();
    recording.outputs.push_back(recording.survivors.add(tensor ? *tensor : Tensor()));
    return tensor ? Object() : item;
  };
  const auto *shared = output.get<std::shared_ptr<Sequence>>();
  if (!shared) {
    recording.output = withoutTensor(output);
    return isPlain(output);
  }
  const Sequence &sequence = **shared;
  if (shared->use_count() > 1 || sequence.isSelection || sequence.isUncertain ||
      !sequence.symbolicLength.isConstant() || !llvm::all_of(sequence.items, isPlain))
    return false;
  std::vector<Object> items(sequence.items.size());
  llvm::transform(sequence.items, items.begin(), withoutTensor);
  recording.output = sequence.isList ? Object::list(items) : Object::tuple(items);
  return true;
}

Survivors BlockCopier::heldInCaches(const Holdings &holdings) {
  Survivors held;
  for (const std::shared_ptr<Cache> &cache : holdings.caches)
    if (const Tensor *tensor = cache->heldTensor())
      held.add(*tensor);
  return held;
}

void BlockCopier::recordHoldings(Block &original, size_t firstCache) {
  Recording &recording = original.last;
  Holdings &holdings = original.holdings;
  recording.cachesMade = caches.size() - firstCache;
  llvm::append_range(holdings.caches, llvm::drop_begin(caches, firstCache));
  for (const std::shared_ptr<Cache> &cache : holdings.caches) {
    const Tensor *held = cache->heldTensor();
    recording.cached.push_back(recording.survivors.add(held ? *held : Tensor()));
  }
  for (const auto &[key, cast] : llvm::make_range(
           builder.castCache.lower_bound(original.firstValue.index), builder.castCache.end())) {
    if (!cast || cast->value.index < recording.stretch.begin.values)
      continue;
    recording.cast.emplace_back(ValueId(key), recording.survivors.add(cast));
    if (!llvm::is_contained(holdings.cast, ValueId(key)))
      holdings.cast.emplace_back(key);
  }
}

Object BlockCopier::record(Block &original, const Arguments &inputs, const CallKey &key,
                           size_t inputCount, function_ref<Object()> runBody) {
  ArrayRef<TensorState *> given = ArrayRef(key.tensors).take_front(inputCount);
  Recording &recording = original.last = {.key = {key.words.begin(), key.words.end()},
                                          .call = builder.at.call,
                                          .stretch = {repeater.extent(), {}},
                                          .given = valuesOf(key.tensors),
                                          .inputCount = inputCount,
                                          .survivors = Survivors(given)};
  // None of this may be different afterwards.
  auto surroundings = [&, range = builder.at.range] {
    llvm::SaveAndRestore at(builder.at.range, range);
    return std::tuple(describeCall(inputs).words, valuesOf(given), builder.selections.count,
                      module.scoredLogits.size());
  };
  const auto before = surroundings();
  auto references = llvm::to_vector(llvm::map_range(given, std::mem_fn(&TensorState::references)));
  size_t heldBefore = heldInCaches(original.holdings).size();
  size_t firstInstance = evaluator.layers.all().size();
  size_t firstCache = caches.size();
  ++original.calls;

  original.isWithdrawn = true; // in case the body fails
  llvm::SaveAndRestore running(original.isRunning, true);
  Object output = runBody();
  original.isWithdrawn = false;

  recording.lastRange = builder.at.range;
  const Extent &begin = recording.stretch.begin;
  const Extent &end = recording.stretch.end = repeater.extent();
  bool isOutputPlain = recordOutput(recording, output);
  recordHoldings(original, firstCache);
  for (const Instance &part : llvm::drop_begin(evaluator.layers.all(), firstInstance))
    original.parts.push_back(&part);
  original.isSettled = arePartsSettled(original);
  recordDeclarations(original);
  size_t weights = end.weights - begin.weights;
  bool keptNoTensor =
      end.handles + heldBefore == begin.handles + weights + recording.survivors.size() &&
      end.residents - begin.residents == weights && recording.survivors.areAllCounted(references);
  bool hasItsParts = original.isSettled || builder.isMuted;
  if (!isOutputPlain || !keptNoTensor || !hasItsParts || surroundings() != before ||
      evaluator.layers.hasAdapter(*original.layers.front()) ||
      !repeater.isCovered(
          recording.stretch,
          counterpartsInCall(original, recording, recording.given, recording.call, begin)))
    withdraw(original);
  return output;
}

void BlockCopier::recordDeclarations(Block &original) {
  auto recordOf = [&](LayerId id) {
    const Layer &layer = module.layers[id];
    if (layer.experts != 0 || layer.separateGroups != 0 || !layer.keptInF32.empty())
      original.declarations.push_back(
          {id, layer.experts, layer.chosenExperts, layer.separateGroups, layer.keptInF32});
  };
  original.declarations.clear();
  for (const Instance *layer : original.layers)
    recordOf(layer->id);
  const Stretch &stretch = original.last.stretch;
  original.layerSpans.emplace_back(stretch.begin.layers, stretch.end.layers);
  for (auto [begin, end] : original.layerSpans)
    for (uint32_t index = begin; index < end; ++index)
      recordOf(LayerId(index));
}

void BlockCopier::repeatHoldings(Block &copy, ArrayRef<Tensor> handles, const Counterparts &of) {
  const Recording &recording = copy.original->last;
  for (size_t made = 0; made < recording.cachesMade; ++made)
    noteCache(copy.holdings.caches.emplace_back(evaluator.decoder->makeCache()));
  for (auto [cache, like, place] :
       llvm::zip(copy.holdings.caches, copy.original->holdings.caches, recording.cached)) {
    cache->becomeLike(*like);
    if (place != Survivors::Undefined)
      *cache->heldTensor() = handles[place];
  }
  for (auto [weight, place] : recording.cast) {
    ValueId own = of.values(weight);
    builder.castCache[own.index] = handles[place];
    if (!llvm::is_contained(copy.holdings.cast, own))
      copy.holdings.cast.push_back(own);
  }
}

Object BlockCopier::repeat(Block &copy, const CallKey &key) {
  const Block &original = *copy.original;
  const Recording &recording = original.last;
  const Extent start = repeater.extent();
  Counterparts of =
      counterpartsInCall(copy, recording, valuesOf(key.tensors), builder.at.call, start);
  repeater.repeat(recording.stretch, of);
  for (uint32_t index = start.calls; !evaluator.layers.isUnlisted && index < module.calls.size();
       ++index)
    module.layers[module.calls[CallId(index)].layer].calls.emplace_back(index);
  ++copy.calls;
  for (const Declarations &declared : original.declarations) {
    Layer &layer = module.layers[of.layers(declared.layer)];
    layer.experts = declared.experts;
    layer.chosenExperts = declared.chosenExperts;
    layer.separateGroups = declared.separateGroups;
    layer.keptInF32 = declared.keptInF32;
  }

  // The releases of what the caches held are among the operations already.
  llvm::SaveAndRestore mute(builder.isMuted, true);
  SmallVector<Tensor, 16> handles = recording.survivors.remake(
      repeater, ArrayRef(key.tensors).take_front(recording.inputCount), of.values);
  repeatHoldings(copy, handles, of);
  builder.at.range = recording.lastRange;

  const Sequence *sequence = recording.output.shared<Sequence>();
  std::vector<Object> items = sequence ? sequence->items : std::vector{recording.output};
  for (auto [item, place] : llvm::zip(items, recording.outputs))
    if (place != Survivors::Undefined)
      item = handles[place];
  return !sequence          ? items.front()
         : sequence->isList ? Object::list(std::move(items))
                            : Object::tuple(std::move(items));
}

/// Nothing unless the original has its samples, and gives a tensor that its first input can stand
/// for.
std::optional<Object> BlockCopier::leaveOut(Block &original, const CallKey &key) {
  const Recording &recording = original.last;
  ArrayRef<ValueId> outputs = module.calls[recording.call].outputs;
  // One more block follows the sample, since a compiler treats the last one otherwise.
  if (original.copies.size() < Sample::Count || key.tensors.empty() || outputs.size() != 1 ||
      recording.output.shared<Sequence>() ||
      !key.tensors.front()->type->identical(module.forward.typeOf(outputs.front())))
    return std::nullopt;
  auto sample = llvm::find_if(
      module.samples, [&](const Sample &each) { return each.blocks.front() == original.id(); });
  if (sample == module.samples.end())
    sample = module.samples.insert(sample,
                                   Sample{{original.id(), original.copies[0], original.copies[1]}});
  ++sample->others;
  for (Instance *part : llvm::drop_begin(key.layers))
    part->isCopied = true;
  return Repeater::share(*key.tensors.front());
}

} // namespace willfit
