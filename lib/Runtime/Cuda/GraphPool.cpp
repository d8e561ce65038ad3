#include "Runtime/Cuda/GraphPool.h"

#include "Device/Allocator.h"
#include "Runtime/Compile/CompileOptions.h"
#include "Runtime/Cuda/Versions.h"

namespace willfit {

GraphPool recordGraphs(const Workload &work, bool isWorst) {
  if (!work.compiled || !work.compiled->usesCudaGraphs)
    return {};
  using Block = CachingAllocator::Block;
  const Graph &graph = work.graph;
  int64_t address = 0;
  CachingAllocator allocator(work.allocator, INT64_MAX,
                             [&](int64_t size) { return address -= size; });
  auto take = [&](int64_t bytes) { return bytes > 0 ? allocator.allocate(bytes) : nullptr; };
  auto give = [&](Block *block) {
    if (block)
      allocator.free(block);
  };
  IdVector<StorageId, Block *> held(graph.storages.size());
  auto hold = [&](StorageId id) {
    if (!held[id])
      held[id] = take(work.valuation(graph.storages[id].bytes));
  };
  std::array<bool, 2> hasBlasWorkspace{};
  const Operation *last = nullptr;
  for (const MemoryEvent &event : work.events) {
    const Operation &operation = graph.operations[event.operation];
    // A graph reads fixed addresses, so what is not a weight is copied in.
    if (std::exchange(last, &operation) != &operation && isCompiledKernel(operation))
      for (ValueId operand : operation.operands)
        if (operand && graph.storageOf(operand).role > Role::Buffer)
          hold(graph.values[operand].storage);
    if (event.kind == MemoryEvent::Kind::Free) {
      give(std::exchange(held[event.storage], nullptr));
    } else if (isCompiledKernel(operation) && event.kind == MemoryEvent::Kind::Allocate) {
      hold(event.storage);
    } else if (isCompiledKernel(operation)) {
      if (operation.library != Library::None &&
          !std::exchange(hasBlasWorkspace[operation.isBackward], true))
        take(CudaVersion(work.target).blasWorkspaceBytes());
      give(take(work.valuation(operation.scratch) +
                (!operation.workspace ? 0
                                      : work.valuation(isWorst ? operation.workspace->largest
                                                               : operation.workspace->expected))));
    }
  }
  return {allocator.peakAllocatedBytes(), allocator.peakReservedBytes()};
}

} // namespace willfit
