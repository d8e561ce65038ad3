#include "Parallel/WeightFetcher.h"

#include "Parallel/Replica.h"

namespace willfit {

WeightFetcher::WeightFetcher(Builder &builder, const Limits &limits,
                             IdVector<WeightId, Sharded> sharded)
    : builder(builder), limits(limits), weights(std::move(sharded)), states(weights.size()),
      weightAt(weightsByStorage(builder.module)), weightsOf(builder.module.layers.size()),
      baseOf(weightsOf.size()), baseBefore(weightsOf.size()) {
  const Module &module = builder.module;
  auto add = [&](LayerId layer, WeightId id) {
    if (id && weights[id].elements > 0 && !llvm::is_contained(weightsOf[layer], id))
      weightsOf[layer].push_back(id);
  };
  for (auto [index, layer] : llvm::enumerate(module.layers))
    for (WeightId id : layer.weights)
      add(LayerId(index), id);
  for (const Operation &operation : module.forward.operations)
    for (ValueId value : operation.operands)
      if (value && operation.call && operation.effect < Effect::Release)
        add(module.calls[operation.call].layer, weightAt[module.forward.values[value].storage]);
  separateBaseLayers();
  missesEnd = IdVector<LayerId, char>(weightsOf.size());
}

void WeightFetcher::separateBaseLayers() {
  const Module &module = builder.module;
  dropout = weightsOf.add({});
  auto isTrained = [&](WeightId id) { return module.weights[id].isTrainable; };
  for (auto [index, layer] : llvm::enumerate(module.layers))
    // DoRA and fused kernels read the base weight beside the adapter's, so those stay in one piece.
    if (layer.path.ends_with(".lora_A") && !weightsOf[layer.parent].empty() &&
        llvm::none_of(weightsOf[layer.parent], isTrained)) {
      LayerId base = weightsOf.add(std::exchange(weightsOf[layer.parent], {}));
      baseOf[layer.parent] = baseBefore[LayerId(index)] = base;
    }
}

void WeightFetcher::indexTrace() {
  uses.clear();
  elementsBefore = {0};
  for (State &state : states)
    state.steps.clear();
  for (auto [index, layer] : llvm::enumerate(trace)) {
    int64_t elements = elementsBefore.back();
    for (WeightId id : weightsOf[layer]) {
      uses.push_back({id, static_cast<int64_t>(index)});
      states[id].steps.push_back(uses.back().step);
      elements = checkedAdd(elements, weights[id].elements);
    }
    elementsBefore.push_back(elements);
  }
}

void WeightFetcher::restart() {
  dropUnclaimed();
  if (isRecording && !trace.empty()) {
    indexTrace();
    followsTrace = true;
  }
  isRecording = !followsTrace;
  for (State &state : states)
    state.fetchedFor = -1;
  step = liveElements = 0;
  nextUse = 0;
}

void WeightFetcher::dropUnclaimed() {
  for (auto [index, state] : llvm::enumerate(states))
    if (state.isUnclaimed) {
      wait(WeightId(index));
      drop(WeightId(index));
    }
}

void WeightFetcher::rehearse(LayerId layer) {
  if (baseBefore[layer])
    trace.push_back(dropout);
  trace.push_back(layer);
  if (baseOf[layer])
    trace.push_back(baseOf[layer]);
}

void WeightFetcher::enterForward(LayerId layer, bool hasGradients) {
  if (layer == RootLayer && running.empty())
    restart();
  if (LayerId base = baseBefore[layer]) {
    release(base, {});
    startForward(dropout, hasGradients);
  }
  startForward(layer, hasGradients);
  if (LayerId base = baseOf[layer])
    startForward(base, hasGradients);
}

void WeightFetcher::leaveForward(LayerId layer) {
  // With the adapters switched off, the base layer runs to the end.
  if (LayerId base = baseOf[layer];
      base && llvm::is_contained(states[weightsOf[base].front()].users, base))
    release(base, {});
  release(layer, {});
}

void WeightFetcher::startForward(LayerId layer, bool hasGradients) {
  missesEnd[layer] = static_cast<char>(!hasGradients);
  fetch(layer);
  for (WeightId id : weightsOf[layer])
    if (!running.empty() && !builder.module.weights[id].isTrainable) {
      states[id].users.push_back(running.back().layer);
      running.back().recomputed.push_back(id);
    }
}

void WeightFetcher::enterBackward(LayerId layer) {
  running.push_back({layer});
  fetch(layer);
}

void WeightFetcher::leaveBackward() {
  if (running.size() > 1 && running.back().layer == baseOf[running[running.size() - 2].layer])
    finishBackward();
  LayerId base = baseBefore[running.back().layer];
  finishBackward();
  if (base) {
    fetch(dropout);
    enterBackward(base);
  }
}

void WeightFetcher::finishBackward() {
  if (missesEnd[running.back().layer])
    unended.push_back(running.back());
  else
    release(running.back().layer, running.back().recomputed);
  running.pop_back();
}

void WeightFetcher::endBackward() {
  while (!running.empty())
    finishBackward();
  for (const Running &each : std::exchange(unended, {}))
    release(each.layer, each.recomputed);
}

void WeightFetcher::releaseAll() {
  for (auto [index, state] : llvm::enumerate(states)) {
    wait(WeightId(index));
    state.users.clear();
    drop(WeightId(index));
  }
}

void WeightFetcher::gatherPersistent() {
  for (auto [index, weight] : llvm::enumerate(weights))
    if (weight.persists)
      gather(WeightId(index));
}

Tensor WeightFetcher::viewedBy(ValueId value) const {
  const Module &module = builder.module;
  WeightId id = weightAt[module.forward.values[value].storage];
  return id && module.weights[id].value != value ? states[id].whole : Tensor();
}

void WeightFetcher::fetch(LayerId layer) {
  if (followsTrace && (step >= std::ssize(trace) || trace[step] != layer)) {
    followsTrace = false;
    trace.clear();
    dropUnclaimed();
  }
  if (isRecording)
    trace.push_back(layer);
  SmallVector<WeightId> absent;
  llvm::copy_if(weightsOf[layer], std::back_inserter(absent),
                [&](WeightId id) { return !states[id].isPresent; });
  gather(absent);
  for (WeightId id : weightsOf[layer]) {
    states[id].users.push_back(layer);
    wait(id);
  }
  if (followsTrace)
    prefetch(layer);
  ++step;
}

void WeightFetcher::prefetch(LayerId layer) {
  auto takeNext = [&] {
    auto [id, usedAt] = uses[nextUse++];
    states[id].fetchedFor = std::max(states[id].fetchedFor, usedAt);
    return id;
  };
  for (int64_t unforeseen = llvm::count_if(
           weightsOf[layer], [&](WeightId id) { return states[id].fetchedFor < step; });
       unforeseen > 0 && nextUse < uses.size(); --unforeseen)
    takeNext();
  std::vector<WeightId> wanted;
  for (int64_t room = std::min(limits.live - liveElements, limits.prefetch);
       room > 0 && nextUse < uses.size();)
    if (WeightId id = takeNext(); !std::exchange(states[id].isPresent, true)) {
      wanted.push_back(id);
      states[id].isUnclaimed = true;
      room -= weights[id].elements;
    }
  gather(wanted);
}

Tensor WeightFetcher::allocate(int64_t bytes) {
  return bytes > 0
             ? makeBuffer(builder, Role::Communication, "all_gather", {DType::U8, Size(bytes)})
             : Tensor();
}

void WeightFetcher::gather(ArrayRef<WeightId> wanted) {
  auto gathering = wanted.size() > 1 ? std::make_shared<Gathering>(Gathering{wanted, {}}) : nullptr;
  int64_t bytes = 0;
  for (WeightId id : wanted) {
    states[id].isPresent = true;
    states[id].gathering = gathering;
    liveElements += weights[id].elements;
    bytes = checkedAdd(bytes, weights[id].bytes);
  }
  if (!wanted.empty())
    (gathering ? gathering->flat : states[wanted.front()].whole) = allocate(bytes);
}

/// The first weight to be asked for has them all copied out of the flat buffer.
void WeightFetcher::wait(WeightId id) {
  states[id].isUnclaimed = false;
  if (std::shared_ptr<Gathering> gathering = std::exchange(states[id].gathering, nullptr))
    for (WeightId each : std::exchange(gathering->weights, {}))
      states[each].whole = allocate(weights[each].bytes);
}

bool WeightFetcher::isNeededSoon(WeightId id) const {
  const State &state = states[id];
  auto next = llvm::lower_bound(state.steps, step);
  return weights[id].persists || state.fetchedFor > step ||
         (next != state.steps.end() &&
          elementsBefore[*next] - elementsBefore[step] < limits.reuseDistance);
}

void WeightFetcher::release(LayerId layer, ArrayRef<WeightId> recomputed) {
  for (WeightId id : weightsOf[layer]) {
    llvm::erase(states[id].users, layer);
    if (!followsTrace || !isNeededSoon(id))
      drop(id);
  }
  for (WeightId id : recomputed) {
    llvm::erase(states[id].users, layer);
    if (!weights[id].persists)
      drop(id);
  }
}

void WeightFetcher::drop(WeightId id) {
  State &state = states[id];
  if (!state.isPresent || !state.users.empty() || state.gathering)
    return;
  state.isPresent = state.isUnclaimed = false;
  state.whole = {};
  liveElements -= weights[id].elements;
}

} // namespace willfit
