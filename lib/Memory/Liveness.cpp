#include "Memory/Liveness.h"

namespace willfit {

static constexpr uint32_t Never = UINT32_MAX;

/// The operation after which each storage goes. One with a value that is never released stays.
static IdVector<StorageId, uint32_t> findDeaths(const Graph &graph, Lifetimes lifetimes) {
  IdVector<StorageId, uint32_t> deaths(graph.storages.size(), Never);
  IdVector<StorageId, int64_t> values(graph.storages.size(), 0);
  uint32_t index = 0;
  for (const Operation &operation : graph.operations) {
    bool isRelease = operation.effect == Effect::Release;
    for (ValueId result : operation.results) {
      StorageId storage = graph.values[result].storage;
      values[storage] += operation.effect != Effect::Overwrite;
      deaths[storage] = index;
    }
    if (isRelease || lifetimes.freesAtLastUse)
      for (ValueId operand : operation.operands) {
        if (!operand)
          continue;
        StorageId storage = graph.values[operand].storage;
        values[storage] -= isRelease;
        if (isRelease != lifetimes.freesAtLastUse)
          deaths[storage] = index;
      }
    ++index;
  }
  for (auto [death, remaining] : llvm::zip(deaths, values))
    if (remaining > 0)
      death = Never;
  for (ValueId resident : graph.residents)
    deaths[graph.values[resident].storage] = Never;
  return deaths;
}

/// A lone step is followed by a second like it, which finds what the first made to last.
static void repeatLoneStep(const Graph &graph, ArrayRef<size_t> steps,
                           std::vector<MemoryEvent> &events) {
  if (steps.size() != 1)
    return;
  std::vector<char> isFreed(graph.storages.size());
  for (const MemoryEvent &event : events)
    if (event.kind == MemoryEvent::Kind::Free)
      isFreed[event.storage.index] = 1;
  size_t end = events.size();
  events.reserve(2 * end);
  for (size_t index = steps.front(); index < end; ++index)
    if (events[index].kind != MemoryEvent::Kind::Allocate || isFreed[events[index].storage.index])
      events.push_back(events[index]);
}

std::vector<MemoryEvent> computeLiveness(const Graph &graph, Lifetimes lifetimes) {
  IdVector<StorageId, uint32_t> deaths = findDeaths(graph, lifetimes);
  auto isCounted = [&](StorageId storage) {
    return lifetimes.countsScalars || graph.storages[storage].role != Role::Scalar;
  };
  IdVector<StorageId, char> isScratch(graph.storages.size());
  std::vector<MemoryEvent> events;
  events.reserve(4 * graph.storages.size());
  SmallVector<size_t, 2> steps;
  const size_t count = graph.operations.size();
  std::vector<char> endsAny(count);
  for (uint32_t death : deaths)
    if (death != Never)
      endsAny[death] = 1;
  for (uint32_t index = 0; index < count; ++index) {
    const Operation &operation = graph.operations[index];
    if (operation.phase() == phase::Step)
      steps.push_back(events.size());
    if (operation.effect == Effect::Allocate)
      for (ValueId result : operation.results)
        if (StorageId storage = graph.values[result].storage; isCounted(storage)) {
          isScratch[storage] = operation.kernel != 0 && deaths[storage] != Never &&
                               graph.operations[deaths[storage]].kernel == operation.kernel;
          events.push_back({MemoryEvent::Kind::Allocate, isScratch[storage] != 0, index, storage});
        }
    if (operation.effect >= Effect::Probe || !operation.scratch.identical(0) ||
        operation.workspace || operation.library != Library::None ||
        operation.info.is(OpClass::Reduction))
      events.push_back({MemoryEvent::Kind::Mark, false, index});
    if (!endsAny[index])
      continue;
    for (ArrayRef<ValueId> values : {ArrayRef(operation.operands), ArrayRef(operation.results)})
      for (ValueId value : values) {
        StorageId storage = value ? graph.values[value].storage : StorageId();
        if (!storage || deaths[storage] != index)
          continue;
        deaths[storage] = Never;
        if (isCounted(storage))
          events.push_back({MemoryEvent::Kind::Free, isScratch[storage] != 0, index, storage});
      }
  }
  repeatLoneStep(graph, steps, events);
  return events;
}

} // namespace willfit
