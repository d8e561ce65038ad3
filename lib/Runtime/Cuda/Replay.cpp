#include "Runtime/Cuda/Replay.h"

#include "Device/Allocator.h"
#include "Device/Calibration.h"
#include "Runtime/Cuda/GraphPool.h"
#include "Runtime/Cuda/Staging.h"
#include "Runtime/Cuda/Versions.h"

#include <llvm/ADT/BitVector.h>

#include <set>

namespace willfit {
namespace {

using Block = CachingAllocator::Block;

/// More than any run asks for, and small enough to double.
constexpr int64_t BoundlessCard = int64_t{1} << 60;

class Replayer {
public:
  Replayer(const Workload &work, int64_t capacity, Unknowns unknowns)
      : work(work), graph(work.graph), version(work.target), valuation(work.valuation),
        unknowns(unknowns), pool(recordGraphs(work, unknowns.isWorst)),
        allocator(work.allocator,
                  std::clamp<int64_t>(capacity - pool.reservedBytes, 0, BoundlessCard),
                  [this](int64_t size) { return placeSegment(size); }),
        held(graph.storages.size()), isZeroedLate(graph.storages.size()) {
    if (unknowns.zeroesLate && work.keptGradients)
      for (StorageId gradient : *work.keptGradients)
        isZeroedLate.set(gradient.index);
  }

  Replay run(std::vector<int64_t> *trace = nullptr) {
    for (ValueId resident : graph.residents)
      if (graph.storageOf(resident).role != Role::Input)
        take(valuation(graph.storageOf(resident).bytes));
    moveInputs();
    int64_t residentBytes = allocator.peakAllocatedBytes();
    if (unknowns.isWorst && work.keptOutputs)
      for (const Storage *output : *work.keptOutputs)
        outputs.push_back({output, take(valuation(output->bytes))});
    ArrayRef<MemoryEvent> events = work.events;
    play(events.take_front(work.memory.firstEvent));
    constexpr int MostSteps = 8;
    // A full card reserves no more from step to step, while its blocks may still shift.
    int leastSteps = unknowns.movesInputs ? 2 : 1;
    int64_t before = 0;
    for (int step = 0; step < MostSteps && !result.hasRunOut &&
                       (step < leastSteps || before != allocator.peakReservedBytes());
         ++step) {
      before = allocator.peakReservedBytes();
      if (unknowns.movesInputs)
        moveInputs();
      if (trace)
        playTraced(events.drop_front(work.memory.firstEvent), *trace);
      else
        play(events.drop_front(work.memory.firstEvent));
      if (step == 0)
        findCarried(events.drop_front(work.memory.firstEvent));
      carryOver();
    }
    // The two pools peak at different times.
    result.allocatedBytes = pool.reservedBytes == 0
                                ? allocator.peakAllocatedBytes()
                                : std::max({allocator.peakAllocatedBytes(), work.peakBytes,
                                            pool.allocatedBytes + residentBytes});
    result.reservedBytes = reservedBytes();
    result.hasFilledCard = allocator.hasBeenRefused();
    return result;
  }

private:
  /// The loop's variable holds an output until the next replaces it. While the backward pass needs
  /// that one anyway, the variable costs nothing.
  struct KeptOutput {
    const Storage *origin;
    Block *last;
    /// Its successor, while the step itself holds that.
    StorageId next = {};
  };

  void release(StorageId id) {
    Block *block = std::exchange(held[id], nullptr);
    for (KeptOutput &output : outputs)
      if (output.next == id) {
        output.next = {};
        std::swap(output.last, block);
        break;
      }
    if (!isBackward && isZeroedLate[id.index])
      lastGradients.push_back(block);
    else
      give(block);
  }

  void beginBackward() {
    giveAll(std::exchange(lastGradients, {}));
    for (KeptOutput &output : outputs)
      if (output.next)
        give(std::exchange(output.last, nullptr));
  }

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

  void giveAll(ArrayRef<Block *> blocks) {
    for (Block *block : blocks)
      give(block);
  }

  void moveInputs() {
    std::vector<Block *> last = std::exchange(inputs, {});
    for (ValueId resident : graph.residents)
      if (graph.storageOf(resident).role == Role::Input)
        inputs.push_back(take(valuation(graph.storageOf(resident).bytes)));
    giveAll(last);
  }

  int64_t blasWorkspaceBytes() const {
    int64_t measured = work.calibration ? work.calibration->blasWorkspaceBytes : 0;
    return measured > 0 ? measured : version.blasWorkspaceBytes();
  }

  /// False if there is no room for it.
  bool borrow(int64_t bytes) {
    Block *block = bytes > 0 ? allocator.allocate(bytes) : nullptr;
    give(block);
    return block || bytes == 0;
  }

  /// The bytes of the usual plan and of the largest.
  std::pair<int64_t, int64_t> sizePlans(const LibraryWorkspace &workspace) const {
    if (const Calibration *card = work.calibration)
      if (auto found = card->workspaces.find(std::string_view(workspace.kind));
          found != card->workspaces.end()) {
        auto share = [&](double part) {
          return static_cast<int64_t>(
              std::min(part * static_cast<double>(valuation(workspace.ofTensors)),
                       static_cast<double>(BoundlessCard)));
        };
        // It measured a few shapes of each kind, which bound no others.
        constexpr double ForOtherShapes = 1.25;
        return {share(found->second.usual), share(found->second.largest * ForOtherShapes)};
      }
    return {valuation(workspace.expected), valuation(workspace.largest)};
  }

  /// cuDNN skips a plan whose workspace does not fit, so this never runs a job out of memory.
  void convolve(const LibraryWorkspace &workspace) {
    auto [usual, largest] = sizePlans(workspace);
    if (work.benchmarksCudnn &&
        timedShapes.emplace(workspace.kind, valuation(workspace.ofTensors), isBackward).second) {
      // The plans are timed in one workspace. The cache is then emptied, as for any request that no
      // card could meet.
      borrow(largest);
      borrow(2 * BoundlessCard);
    }
    if (unknowns.plans == Plans::Usual || (unknowns.plans == Plans::Largest && !borrow(largest)))
      borrow(usual);
  }

  /// Each thread has its own cuBLAS handle, and the backward pass runs on a second.
  void useLibraries(const Operation &operation) {
    Block *scratch = take(valuation(operation.scratch));
    if (operation.library != Library::None && !version.keepsBlasWorkspace()) {
      give(take(blasWorkspaceBytes()));
    } else if (operation.library != Library::None) {
      if (!std::exchange(hasBlasWorkspace[isBackward], true))
        take(blasWorkspaceBytes());
      if (operation.library == Library::BlasWithEpilogue && version.hasLtWorkspace() &&
          !std::exchange(hasLtWorkspace, version.keepsLtWorkspace()))
        if (Block *block = take(MiB); !hasLtWorkspace)
          give(block);
    }
    if (const LibraryWorkspace *workspace = operation.workspace; workspace && workspace->isOptional)
      convolve(*workspace);
    else if (workspace)
      give(take(valuation(unknowns.isWorst ? workspace->largest : workspace->expected)));
    give(scratch);
    give(take(stagingBytes(work, operation)));
  }

  void play(ArrayRef<MemoryEvent> events) {
    for (const MemoryEvent &event : events) {
      if (result.hasRunOut)
        return;
      current = &graph.operations[event.operation];
      if (event.kind == MemoryEvent::Kind::Free) {
        release(event.storage);
      } else if (pool.reservedBytes > 0 && isCompiledKernel(*current)) {
        continue;
      } else if (event.kind == MemoryEvent::Kind::Allocate) {
        const Storage &storage = graph.storages[event.storage];
        int64_t bytes = valuation(storage.bytes);
        held[event.storage] = take(unknowns.isWorst ? bytes + storage.marginOf(bytes) : bytes);
        for (KeptOutput &output : outputs)
          if (!isBackward && isOutput(storage, *output.origin)) {
            output.next = event.storage;
            break;
          }
      } else if (current->effect == Effect::Phase) {
        isBackward = current->phase() == phase::Backward;
        if (isBackward)
          beginBackward();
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

  /// What a step makes and leaves for the next, and what it finds left by the one before.
  void findCarried(ArrayRef<MemoryEvent> step) {
    uint32_t firstMade = UINT32_MAX;
    for (const MemoryEvent &event : step)
      if (event.kind == MemoryEvent::Kind::Allocate) {
        firstMade = std::min(firstMade, event.storage.index);
        if (held[event.storage])
          lasting.push_back(event.storage);
      }
    for (const MemoryEvent &event : step)
      if (event.kind == MemoryEvent::Kind::Free && event.storage.index < firstMade)
        inherited.push_back(event.storage.index);
    llvm::sort(inherited);
  }

  /// What this step leaves for the next takes the place of what the step before left for it.
  void carryOver() {
    std::vector<Block *> left;
    for (StorageId id : lasting)
      if (held[id])
        left.push_back(std::exchange(held[id], nullptr));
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
  Unknowns unknowns;
  int64_t nextAddress = 0;
  GraphPool pool;
  CachingAllocator allocator;
  IdVector<StorageId, Block *> held;
  llvm::BitVector isZeroedLate;
  std::vector<Block *> lastGradients;
  std::vector<Block *> inputs;
  std::vector<StorageId> lasting;
  std::vector<uint32_t> inherited;
  SmallVector<KeptOutput, 1> outputs;
  std::set<std::tuple<StringRef, int64_t, bool>> timedShapes;
  const Operation *current = nullptr;
  bool isBackward = false;
  std::array<bool, 2> hasBlasWorkspace{};
  bool hasLtWorkspace = false;
  Replay result;
};

} // namespace

bool isOutput(const Storage &storage, const Storage &output) {
  return storage.bytes.identical(output.bytes) && storage.call == output.call &&
         storage.range.begin == output.range.begin && storage.name == output.name;
}

bool choosesPlans(const Graph &graph) {
  return llvm::any_of(graph.operations, [](const Operation &each) {
    return each.workspace && each.workspace->isOptional;
  });
}

Replay replayAllocations(const Workload &work, int64_t capacity, Unknowns unknowns) {
  return Replayer(work, capacity, unknowns).run();
}

std::vector<int64_t> traceReserved(const Workload &work, int64_t capacity) {
  std::vector<int64_t> trace;
  Replay replay = Replayer(work, capacity, Unknowns()).run(&trace);
  // Past the point of running out, it shows what a card without a limit would reserve.
  return replay.hasRunOut && capacity < INT64_MAX ? traceReserved(work, INT64_MAX) : trace;
}

} // namespace willfit
