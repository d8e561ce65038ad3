#include "Runtime/Cuda/Replay.h"

#include "Runtime/Cuda/GraphPool.h"
#include "Runtime/Cuda/Versions.h"

namespace willfit {
namespace {

using Block = CachingAllocator::Block;

class Replayer {
public:
  Replayer(const Workload &work, int64_t capacity, Unknowns unknowns)
      : work(work), graph(work.graph), version(work.target), valuation(work.valuation),
        isWorst(unknowns == Unknowns::Worst), pool(recordGraphs(work, isWorst)),
        allocator(work.allocator, std::max<int64_t>(capacity - pool.reservedBytes, 0),
                  [this](int64_t size) { return placeSegment(size); }),
        held(graph.storages.size()) {}

  Replay run(std::vector<int64_t> *trace = nullptr) {
    for (bool isInput : {false, true})
      for (ValueId resident : graph.residents)
        if ((graph.storageOf(resident).role == Role::Input) == isInput)
          take(valuation(graph.storageOf(resident).bytes));
    int64_t residentBytes = allocator.peakAllocatedBytes();
    if (isWorst && work.keptOutputs)
      for (Size bytes : *work.keptOutputs)
        take(valuation(bytes));
    ArrayRef<MemoryEvent> events = work.events;
    play(events.take_front(work.memory.firstEvent));
    constexpr int MostSteps = 8;
    int64_t before = -1;
    for (int step = 0;
         step < MostSteps && before != allocator.peakReservedBytes() && !result.hasRunOut; ++step) {
      before = allocator.peakReservedBytes();
      if (trace)
        playTraced(events.drop_front(work.memory.firstEvent), *trace);
      else
        play(events.drop_front(work.memory.firstEvent));
      carryOver(events.drop_front(work.memory.firstEvent));
    }
    // The two pools peak at different times.
    result.allocatedBytes = pool.reservedBytes == 0
                                ? allocator.peakAllocatedBytes()
                                : std::max({allocator.peakAllocatedBytes(), work.peakBytes,
                                            pool.allocatedBytes + residentBytes});
    result.reservedBytes = reservedBytes();
    return result;
  }

private:
  /// The driver hands out falling addresses, so ties used to go to the newest segment.
  int64_t placeSegment(int64_t size) {
    return version.prefersOldestSegment() ? std::exchange(nextAddress, nextAddress + size)
                                          : nextAddress -= size;
  }

  int64_t reservedBytes() const { return allocator.peakReservedBytes() + pool.reservedBytes; }

  Block *take(int64_t bytes) {
    Block *block = bytes > 0 && !result.hasRunOut ? allocator.allocate(bytes) : nullptr;
    if (bytes > 0 && !block && !std::exchange(result.hasRunOut, true))
      result.failedAt = current;
    return block;
  }

  void give(Block *block) {
    if (block)
      allocator.free(block);
  }

  /// Each thread has its own cuBLAS handle, and the backward pass runs on a second.
  void useLibraries(const Operation &operation) {
    Block *scratch = take(valuation(operation.scratch));
    if (operation.library != Library::None && !version.keepsBlasWorkspace()) {
      give(take(version.blasWorkspaceBytes()));
    } else if (operation.library != Library::None) {
      if (!std::exchange(hasBlasWorkspace[isBackward], true))
        take(version.blasWorkspaceBytes());
      if (operation.library == Library::BlasWithEpilogue && version.hasLtWorkspace() &&
          !std::exchange(hasLtWorkspace, version.keepsLtWorkspace()))
        if (Block *block = take(MiB); !hasLtWorkspace)
          give(block);
    }
    // cuDNN skips a plan whose workspace does not fit, so this never runs a job out of memory.
    if (const LibraryWorkspace *workspace = operation.workspace)
      if (int64_t bytes = valuation(isWorst ? workspace->largest : workspace->expected); bytes > 0)
        give(allocator.allocate(bytes));
    give(scratch);
  }

  void play(ArrayRef<MemoryEvent> events) {
    for (const MemoryEvent &event : events) {
      current = &graph.operations[event.operation];
      if (event.kind == MemoryEvent::Kind::Free) {
        give(std::exchange(held[event.storage], nullptr));
      } else if (pool.reservedBytes > 0 && isCompiledKernel(*current)) {
        continue;
      } else if (event.kind == MemoryEvent::Kind::Allocate) {
        const Storage &storage = graph.storages[event.storage];
        int64_t bytes = valuation(storage.bytes);
        held[event.storage] = take(isWorst ? bytes + storage.marginOf(bytes) : bytes);
      } else if (current->effect == Effect::Phase) {
        isBackward = current->phase() == phase::Backward;
      } else {
        useLibraries(*current);
      }
    }
  }

  void playTraced(ArrayRef<MemoryEvent> step, std::vector<int64_t> &trace) {
    std::vector<int64_t> reserved{reservedBytes()};
    for (const MemoryEvent &event : step) {
      play(event);
      reserved.push_back(reservedBytes());
    }
    if (trace.empty() || reserved.back() > trace.back())
      trace = std::move(reserved);
  }

  /// What this step leaves for the next takes the place of what the step before left for it.
  void carryOver(ArrayRef<MemoryEvent> step) {
    std::vector<Block *> left;
    std::vector<uint32_t> inherited;
    uint32_t firstMade = UINT32_MAX;
    for (const MemoryEvent &event : step)
      if (event.kind == MemoryEvent::Kind::Allocate)
        firstMade = std::min(firstMade, event.storage.index);
    for (const MemoryEvent &event : step) {
      if (event.kind == MemoryEvent::Kind::Allocate && held[event.storage])
        left.push_back(std::exchange(held[event.storage], nullptr));
      else if (event.kind == MemoryEvent::Kind::Free && event.storage.index < firstMade)
        inherited.push_back(event.storage.index);
    }
    llvm::sort(inherited);
    for (auto [index, block] : llvm::enumerate(left)) {
      if (index < inherited.size())
        held[StorageId(inherited[index])] = block;
      else
        give(block);
    }
  }

  const Workload &work;
  const Graph &graph;
  CudaVersion version;
  SizeContext::Valuation &valuation;
  bool isWorst;
  int64_t nextAddress = 0;
  GraphPool pool;
  CachingAllocator allocator;
  IdVector<StorageId, Block *> held;
  const Operation *current = nullptr;
  bool isBackward = false;
  std::array<bool, 2> hasBlasWorkspace{};
  bool hasLtWorkspace = false;
  Replay result;
};

} // namespace

Replay replayAllocations(const Workload &work, int64_t capacity, Unknowns unknowns) {
  return Replayer(work, capacity, unknowns).run();
}

std::vector<int64_t> traceReserved(const Workload &work, int64_t capacity) {

  std::vector<int64_t> trace;
  Replay replay = Replayer(work, capacity, Unknowns::Expected).run(&trace);
  // Past the point of running out, it shows what a card without a limit would reserve.
  return replay.hasRunOut && capacity < INT64_MAX ? traceReserved(work, INT64_MAX) : trace;
}

} // namespace willfit
