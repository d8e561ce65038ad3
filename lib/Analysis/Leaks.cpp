#include "Analysis/Leaks.h"

#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/MapVector.h>

namespace willfit {
namespace {

/// The operations of a loop over `steps()`: where its last three iterations begin, and its end.
struct LastIterations {
  size_t first;
  size_t second;
  size_t third;
  size_t end;
};

/// Inner loops come before those around them.
std::vector<LastIterations> findStepLoops(const Graph &graph) {
  std::vector<LastIterations> loops;
  llvm::DenseMap<uint32_t, SmallVector<size_t, 3>> begins;
  for (auto [index, operation] : llvm::enumerate(graph.operations)) {
    if (operation.effect != Effect::BeginIteration && operation.effect != Effect::EndIteration)
      continue;
    SmallVector<size_t, 3> &open = begins[operation.range.begin];
    if (operation.effect == Effect::BeginIteration) {
      open.push_back(index);
    } else if (open.size() == 3) {
      loops.push_back({open[0], open[1], open[2], index});
      open.clear();
    }
  }
  return loops;
}

class LeakFinder {
public:
  LeakFinder(Module &module, const Rank &rank, Diagnostics &diagnostics)
      : module(module), rank(rank), graph(rank.graph()), diagnostics(diagnostics),
        lives(graph.storages.size()) {
    for (const MemoryEvent &event : rank.events)
      if (event.kind != MemoryEvent::Kind::Mark && !event.isScratch)
        (event.kind == MemoryEvent::Kind::Allocate ? lives[event.storage].made
                                                   : lives[event.storage].freed) = event.operation;
  }

  void run() {
    findNeedlessGraphs();
    std::vector<LastIterations> written = findStepLoops(module.forward);
    for (auto [loop, source] : llvm::zip(findStepLoops(graph), written)) {
      findGrowth(loop, source);
      findStaleOutputs(loop);
    }
  }

private:
  struct Life {
    size_t made = SIZE_MAX;
    size_t freed = SIZE_MAX;

    bool spans(size_t operation) const { return made < operation && operation <= freed; }
  };

  int64_t bytesOf(StorageId id) const { return graph.storages[id].bytes.value(); }

  std::vector<StorageId> storagesThat(function_ref<bool(StorageId, const Life &)> pass) const {
    std::vector<StorageId> found;
    for (auto [index, life] : llvm::enumerate(lives))
      if (life.made != SIZE_MAX && pass(StorageId(index), life))
        found.emplace_back(index);
    return found;
  }

  int64_t totalOf(ArrayRef<StorageId> storages) const {
    int64_t bytes = 0;
    for (StorageId id : storages)
      bytes += bytesOf(id);
    return bytes;
  }

  /// The call in the step's own body that this one is under; the root's for the body itself.
  CallId outermost(CallId call) const {
    while (call && call != RootCall && module.calls[call].caller != RootCall)
      call = module.calls[call].caller;
    return call ? call : RootCall;
  }

  /// Where the step's own body made it.
  SourceRange placeOf(StorageId id) const {
    CallId call = outermost(graph.storages[id].call);
    return call == RootCall ? graph.storages[id].range : module.calls[call].range;
  }

  StorageId largestOf(ArrayRef<StorageId> storages) const {
    return *llvm::max_element(storages,
                              [&](StorageId a, StorageId b) { return bytesOf(a) < bytesOf(b); });
  }

  /// Each place is reported once, though several loops and passes may show it.
  bool isNew(Diag id, SourceRange range) { return reported.emplace(id, range.begin).second; }

  void findNeedlessGraphs() {
    llvm::DenseSet<uint32_t> differentiated;
    for (const Operation &operation : graph.operations)
      if (CallId call = outermost(operation.call); operation.isBackward && call != RootCall)
        differentiated.insert(module.calls[call].range.begin);
    llvm::MapVector<uint32_t, int64_t> savedBy;
    for (const Storage &storage : graph.storages)
      if (CallId call = outermost(storage.savedBy);
          call != RootCall && storage.role == Role::Saved && outermost(storage.call) == call &&
          !differentiated.contains(module.calls[call].range.begin))
        savedBy[call.index] += storage.bytes.value();
    auto calls = savedBy.takeVector();
    llvm::stable_sort(calls, [](const auto &a, const auto &b) { return a.second > b.second; });
    for (auto [index, bytes] : calls)
      if (SourceRange range = module.calls[CallId(index)].range; isNew(Diag::NeedlessGraph, range))
        diagnostics
            .report(Diag::NeedlessGraph, range,
                    fmt::format("this call of `{}` saves {} for a backward pass that never comes",
                                module.nameOf(CallId(index)), formatBytes(bytes)))
            .note({}, "run it under `no_grad`");
  }

  /// The operation that joins the last iteration's graph to the first's, and how many each adds.
  std::pair<const Operation *, int64_t> findChain(const LastIterations &loop) const {
    const Graph &forward = module.forward;
    llvm::DenseSet<uint32_t> trainable;
    for (const Weight &weight : module.weights)
      if (weight.isTrainable)
        trainable.insert(forward.values[weight.value].storage.index);
    enum class Reach : uint8_t { None, Graph, FirstIteration };
    IdVector<ValueId, Reach> reaches(forward.values.size());
    const Operation *link = nullptr;
    int64_t nodes = 0;
    for (size_t index = loop.first; index < loop.end; ++index) {
      const Operation &operation = forward.operations[index];
      Reach reach = Reach::None;
      for (ValueId operand :
           operation.isTracked ? ArrayRef(operation.operands) : ArrayRef<ValueId>())
        if (operand)
          reach =
              std::max({reach, reaches[operand],
                        trainable.contains(forward.values[operand].storage.index) ? Reach::Graph
                                                                                  : Reach::None});
      if (reach == Reach::None || operation.effect == Effect::Alias)
        continue;
      for (ValueId result : operation.results)
        if (isFloating(forward.typeOf(result).dtype))
          reaches[result] = index < loop.second ? Reach::FirstIteration : reach;
      nodes += index > loop.third;
      if (index > loop.third && reach == Reach::FirstIteration && !link)
        link = &operation;
    }
    return {link, nodes};
  }

  void findGrowth(const LastIterations &loop, const LastIterations &source) {
    auto liveAt = [&](size_t operation) {
      return storagesThat([&](StorageId, const Life &life) { return life.spans(operation); });
    };
    int64_t growth = totalOf(liveAt(loop.end)) - totalOf(liveAt(loop.third));
    auto [link, nodes] = findChain(source);
    if (growth <= 0) {
      if (link && isNew(Diag::KeptGraph, link->range))
        diagnostics
            .report(Diag::KeptGraph, link->range,
                    fmt::format("this keeps every step's graph: {} more on the host each step, "
                                "though the backward pass has freed their tensors",
                                counted(nodes, "operation")))
            .note({}, "keep `.item()` or `.detach()` of it instead");
      return;
    }
    auto madeSince = [&](size_t begin, size_t end) {
      return storagesThat([&](StorageId, const Life &life) {
        return life.made > begin && life.made < end && life.spans(loop.end);
      });
    };
    // A tensor that is replaced by a larger one leaves nothing old.
    std::vector<StorageId> kept = madeSince(loop.second, loop.third);
    if (kept.empty())
      kept = madeSince(loop.third, loop.end);
    bool hasGraph = link || llvm::any_of(kept, [&](StorageId id) {
                      return static_cast<bool>(graph.storages[id].savedBy);
                    });
    SourceRange range = link ? link->range : placeOf(largestOf(kept));
    if (!isNew(Diag::KeptGraph, range))
      return;
    std::string cost = formatBytes(growth);
    diagnostics
        .report(Diag::KeptGraph, range,
                fmt::format("this is kept from every step{}, so each takes {} more than the last",
                            hasGraph ? " with its graph" : "", cost))
        .note({}, hasGraph ? "keep `.item()` or `.detach()` of it instead"
                           : "keep it on the host, or only a sum of it");
    module.doubts.push_back(fmt::format("each step keeps {} more than the last", cost));
  }

  /// The highest that memory rises in the last iteration, from its start, if `gone` were freed
  /// first.
  int64_t riseWithout(const LastIterations &loop, ArrayRef<StorageId> gone) const {
    IdVector<StorageId, char> isGone(graph.storages.size());
    for (StorageId id : gone)
      isGone[id] = true;
    int64_t bytes = -totalOf(gone);
    int64_t highest = bytes;
    auto *first = llvm::partition_point(ArrayRef(rank.events), [&](const MemoryEvent &each) {
      return each.operation < loop.third;
    });
    for (const MemoryEvent &event : ArrayRef(first, ArrayRef(rank.events).end())) {
      if (event.operation > loop.end)
        break;
      if (event.kind == MemoryEvent::Kind::Mark || event.isScratch || isGone[event.storage])
        continue;
      bytes += bytesOf(event.storage) * (event.kind == MemoryEvent::Kind::Allocate ? 1 : -1);
      highest = std::max(highest, bytes);
    }
    return highest;
  }

  void findStaleOutputs(const LastIterations &loop) {
    // Nearly every loop holds something small over, which is not worth a `del`.
    constexpr int64_t LeastShareOfPeak = 50;
    llvm::DenseSet<uint32_t> read;
    for (const Operation &operation :
         ArrayRef(graph.operations).slice(loop.third, loop.end - loop.third))
      for (ValueId operand : operation.operands)
        if (operand && operation.effect != Effect::Release)
          read.insert(graph.values[operand].storage.index);
    std::vector<StorageId> stale = storagesThat([&](StorageId id, const Life &life) {
      return life.made > loop.second && life.spans(loop.third) && life.freed < loop.end &&
             !read.contains(id.index) &&
             !llvm::is_contained({Role::Gradient, Role::Input}, graph.storages[id].role);
    });
    int64_t cost = riseWithout(loop, {}) - riseWithout(loop, stale);
    if (cost <= rank.memory.peakBytes / LeastShareOfPeak)
      return;
    if (SourceRange range = placeOf(largestOf(stale)); isNew(Diag::StaleOutput, range))
      diagnostics
          .report(Diag::StaleOutput, range,
                  fmt::format("what this made in the last step is still alive in the next, and "
                              "adds {} to that step's peak",
                              formatBytes(cost)))
          .note({}, "`del` it at the end of the step, or move the step into a function");
  }

  Module &module;
  const Rank &rank;
  const Graph &graph;
  Diagnostics &diagnostics;
  IdVector<StorageId, Life> lives;
  std::set<std::pair<Diag, uint32_t>> reported;
};

} // namespace

void reportLeaks(Module &module, const Rank &rank, Diagnostics &diagnostics) {
  LeakFinder(module, rank, diagnostics).run();
}

} // namespace willfit
