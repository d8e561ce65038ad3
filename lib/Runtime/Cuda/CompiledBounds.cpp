#include "Runtime/Cuda/CompiledBounds.h"

#include "Runtime/Compile/CompileOptions.h"
#include "Runtime/Cuda/GraphPool.h"
#include "Support/Units.h"

namespace willfit {

/// A benchmark clears the L2 cache by filling a buffer. Triton's is this large, and Inductor's
/// less.
static constexpr int64_t CacheFlushBytes = 256 * MiB;

/// `pad_mm` may pad a product whose sizes are not multiples of 16 bytes.
static bool mayBePadded(const Workload &work, const Operation &product) {
  return work.compiled->padsShapes &&
         llvm::any_of(ArrayRef(product.operands), [&](ValueId operand) {
           if (!operand)
             return false;
           const TensorType &type = work.graph.typeOf(operand);
           return type.rank() >= 2 && type.dtype != DType::F64 &&
                  llvm::any_of(ArrayRef(type.shape).take_back(2), [&](Size size) {
                    return work.valuation(size) % (128 / info(type.dtype).bits) != 0;
                  });
         });
}

int64_t tuningExcess(const Workload &work) {
  if (!work.compiled || !work.compiled->usesInductor)
    return 0;
  const Graph &graph = work.graph;
  auto bytesOf = [&](ArrayRef<ValueId> values, bool countsWeights) {
    int64_t bytes = 0;
    for (ValueId value : values)
      if (value && (countsWeights || graph.storageOf(value).role > Role::Input))
        bytes += work.valuation(graph.storageOf(value).bytes);
    return bytes;
  };
  int64_t live = 0;
  for (ValueId resident : graph.residents)
    live += work.valuation(graph.storageOf(resident).bytes);
  // A graph is compiled, and its products are timed, just before it first runs.
  llvm::DenseMap<uint32_t, std::array<int64_t, 2>> atEntry;
  int64_t highest = 0;
  ArrayRef<MemoryEvent> events = work.events;
  for (size_t index = 0; !events.empty(); ++index) {
    // A lone step's events come twice.
    index = std::min<size_t>(index, events.front().operation);
    const Operation &operation = graph.operations[index];
    int64_t before = live;
    int64_t during = live;
    for (; !events.empty() && events.front().operation == index; events = events.drop_front()) {
      if (events.front().kind == MemoryEvent::Kind::Mark)
        continue;
      int64_t bytes = work.valuation(graph.storages[events.front().storage].bytes);
      live += events.front().kind == MemoryEvent::Kind::Allocate ? bytes : -bytes;
      during = std::max(during, live);
    }
    if (!isCompiledKernel(operation))
      continue;
    std::array<int64_t, 2> &entry = atEntry[operation.region];
    int64_t &ownEntry = entry[operation.isBackward ? 1 : 0];
    ownEntry = ownEntry == 0 ? before : ownEntry;
    int64_t extra = 0;
    if (!operation.fusedFrom.empty()) {
      // It is timed on clones of what it overwrites. Other graphs keep those under the peak.
      if (!operation.isBackward && work.memory.peakIn(phase::Backward) > 0)
        extra = bytesOf(operation.operands, false);
    } else {
      int64_t tensors = bytesOf(operation.operands, true) + bytesOf(operation.results, true);
      bool isProduct = operation.library != Library::None;
      if (isProduct && mayBePadded(work, operation)) {
        highest = std::max(highest, entry[0] + (2 * tensors));
        extra = bytesOf(operation.operands, true);
      }
      if (work.compiled->tunesFully && (isProduct || operation.info.name.ends_with("convolution")))
        highest = std::max(highest, ownEntry + (2 * tensors));
    }
    highest = std::max(highest, during + extra);
  }
  return std::max<int64_t>(highest + CacheFlushBytes - work.peakBytes, 0);
}

std::vector<std::string> compiledAssumptions(const Workload &work) {
  std::vector<std::string> said{describeCompiledMargins()};
  if (int64_t bytes = tuningExcess(work); bytes > 0)
    said.push_back(fmt::format("Inductor times kernels in the first step, and may pad matrix "
                               "products; the ceiling takes {} for that.",
                               formatBytes(bytes)));
  if (work.compiled->usesCudaGraphs)
    said.emplace_back("CUDA graphs keep a pool of their own, with a copy of each input; nothing "
                      "outside them can use it.");
  return said;
}

} // namespace willfit
