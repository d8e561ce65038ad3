#include "Memory/Accounting.h"

namespace willfit {

using Kind = MemoryEvent::Kind;

static int64_t addBytes(int64_t total, int64_t bytes, SourceRange range) {
  if (__builtin_add_overflow(total, bytes, &total))
    throw Failure{.id = Diag::Overflow,
                  .message = "the bytes in use here do not fit in 64 bits",
                  .range = range};
  return total;
}

static std::vector<StorageId> liveAfter(const Graph &graph, ArrayRef<MemoryEvent> events) {
  std::vector<char> isLive(graph.storages.size());
  for (ValueId resident : graph.residents)
    isLive[graph.values[resident].storage.index] = 1;
  for (const MemoryEvent &event : events)
    if (event.kind != Kind::Mark && !event.isScratch)
      isLive[event.storage.index] = static_cast<char>(event.kind == Kind::Allocate);
  std::vector<StorageId> live;
  for (size_t index = 0; index < isLive.size(); ++index)
    if (isLive[index])
      live.emplace_back(index);
  return live;
}

/// The storages lie far apart, so each is looked up once.
static void sortLargestFirst(const Graph &graph, std::vector<StorageId> &ids) {
  std::vector<std::pair<int64_t, uint32_t>> keys;
  keys.reserve(ids.size());
  for (StorageId id : ids)
    keys.emplace_back(-graph.storages[id].bytes.value(), id.index);
  llvm::stable_sort(keys, llvm::less_first());
  for (auto [id, key] : llvm::zip(ids, keys))
    id = StorageId(key.second);
}

int64_t MemoryAccount::peakIn(StringRef phase) const {
  for (auto [name, bytes] : phasePeaks)
    if (name == phase)
      return bytes;
  return 0;
}

MemoryAccount accountMemory(const Graph &graph, ArrayRef<MemoryEvent> events) {
  int64_t live = 0;
  for (ValueId resident : graph.residents)
    live = addBytes(live, graph.storageOf(resident).bytes.value(), graph.storageOf(resident).range);
  MemoryAccount account{.startBytes = live, .peakBytes = live};
  StringRef currentPhase = phase::Forward;
  size_t phaseIndex = 0;
  int64_t scratch = 0;
  bool isDefaultLoop = false;
  size_t iterations = 0;
  size_t eventsToPeak = 0;
  std::optional<size_t> eventsOfForward;
  for (auto [index, event] : llvm::enumerate(events)) {
    const Operation &operation = graph.operations[event.operation];
    int64_t kernelScratch = 0;
    if (event.isScratch) {
      int64_t bytes = graph.storages[event.storage].bytes.value();
      scratch = addBytes(scratch, event.kind == Kind::Allocate ? bytes : -bytes, operation.range);
    } else if (event.kind == Kind::Free) {
      live -= graph.storages[event.storage].bytes.value();
    } else if (event.kind == Kind::Allocate) {
      const Storage &storage = graph.storages[event.storage];
      live = addBytes(live, storage.bytes.value(), operation.range);
      if (storage.role != Role::Scalar &&
          __builtin_add_overflow(account.allocatedBytes, storage.bytes.value(),
                                 &account.allocatedBytes))
        account.allocatedBytes = INT64_MAX;
      if (live > account.peakBytes) {
        account.peakBytes = live;
        account.peakOperation = &operation;
        account.peakPhase = currentPhase;
        eventsToPeak = index + 1;
      }
    } else if (operation.effect == Effect::Probe) {
      // A step's loop passes it again.
      if (iterations > 0)
        llvm::erase_if(account.probes,
                       [&](const Probe &each) { return each.label == operation.info.name; });
      account.probes.push_back({operation.info.name, live, account.peakBytes});
    } else if (operation.effect == Effect::BeginIteration) {
      ++iterations;
    } else if (operation.effect != Effect::Phase) {
      kernelScratch = operation.scratch.value();
    } else if (operation.phase() == phase::Step) {
      account = {.firstEvent = index, .startBytes = live, .peakBytes = live};
      eventsToPeak = index;
      isDefaultLoop = true;
    } else {
      currentPhase = operation.info.name;
      auto names = llvm::make_first_range(account.phasePeaks);
      phaseIndex = std::distance(names.begin(), llvm::find(names, currentPhase));
      if (phaseIndex == account.phasePeaks.size())
        account.phasePeaks.emplace_back(currentPhase, 0);
      if (currentPhase == phase::Backward) {
        account.afterForwardBytes = live;
        eventsOfForward = index;
      } else if (currentPhase == phase::Forward && isDefaultLoop) {
        account.probes.clear(); // each micro-batch passes them again
      }
    }
    if (phaseIndex < account.phasePeaks.size())
      account.phasePeaks[phaseIndex].second = std::max(account.phasePeaks[phaseIndex].second, live);
    int64_t withScratch =
        addBytes(addBytes(live, scratch, operation.range), kernelScratch, operation.range);
    account.peakWithScratchBytes = std::max(account.peakWithScratchBytes, withScratch);
  }
  if (!eventsOfForward)
    account.afterForwardBytes = live;
  account.peakWithScratchBytes = std::max(account.peakWithScratchBytes, account.peakBytes);
  account.liveAfterForward =
      liveAfter(graph, events.take_front(eventsOfForward.value_or(events.size())));
  account.liveAtPeak = liveAfter(graph, events.take_front(eventsToPeak));
  sortLargestFirst(graph, account.liveAtPeak);
  return account;
}

} // namespace willfit
