// PyTorch on an NVIDIA GPU. Its bounds come from replaying the step through the allocator.
#include "Runtime/Cuda/CompiledBounds.h"
#include "Runtime/Cuda/CudaKernels.h"
#include "Runtime/Cuda/Replay.h"
#include "Runtime/GpuBounds.h"
#include "Runtime/Rewrites/Rewrites.h"
#include "Runtime/Runtime.h"

#include <llvm/ADT/BitVector.h>

namespace willfit {

namespace {

class ReplayedBounds : public GpuBounds {
public:
  using GpuBounds::GpuBounds;

  int64_t lower() override { return GpuBounds::lower() - compiledFloorMargin(work); }

  Expectation expected() override {
    Replay replay = unlimited();
    const Operation *failedAt = nullptr;
    if (replay.reservedBytes > room()) {
      Replay limited = replayAllocations(work, room(), Unknowns::Expected);
      failedAt = limited.failedAt;
      replay = limited.hasRunOut ? replay : limited;
    }
    return {replay.allocatedBytes, replay.reservedBytes, replay.reservedBytes + expectedOverhead(),
            failedAt};
  }

  int64_t upper() override {
    // Larger requests can happen to pack better, so the worst unknowns need not reserve the most.
    Replay worst = replayAllocations(work, INT64_MAX, Unknowns::Worst);
    return std::max(unlimited().reservedBytes, worst.reservedBytes) + ceilingAllowance();
  }

  // No less than the peak is ever reserved, which settles most cases without a replay.
  bool fitsAsExpected() override {
    return work.peakBytes <= room() &&
           !replayAllocations(work, room(), Unknowns::Expected).hasRunOut;
  }
  bool fitsAtWorst() override {
    return work.peakBytes + ceilingAllowance() <= work.capacityBytes &&
           upper() <= work.capacityBytes;
  }

  std::vector<int64_t> reservedOverStep() override { return traceReserved(work, room()); }

  std::vector<std::string> assumptions() const override {
    const Target &target = work.target;
    std::vector<std::string> said{
        work.compiled
            ? fmt::format("PyTorch 2.{} on compute capability {}.{}, with the compiler of 2.10 and "
                          "no cudnn.benchmark.",
                          target.torchMinor, target.capability / 10, target.capability % 10)
            : fmt::format("Eager execution of PyTorch 2.{} on compute capability {}.{}, "
                          "with no torch.compile, CUDA graphs or cudnn.benchmark.",
                          target.torchMinor, target.capability / 10, target.capability % 10)};
    if (work.compiled)
      llvm::append_range(said, compiledAssumptions(work));
    llvm::append_range(said, GpuBounds::assumptions());
    if (llvm::any_of(work.graph.operations,
                     [](const Operation &each) { return each.workspace != nullptr; }))
      said.emplace_back(
          "A cuDNN or cuFFT workspace holds a copy of its call's tensors; the floor takes "
          "none, and the ceiling two.");
    if (work.keptOutputs)
      said.emplace_back(
          "The ceiling takes the model's output to be kept until the next replaces it.");
    if (work.keptGradients)
      said.emplace_back(
          "The ceiling takes gradients to be zeroed only just before the backward pass.");
    return said;
  }

private:
  int64_t room() const { return work.capacityBytes - expectedOverhead(); }

  /// The expected run on a card that never fills.
  const Replay &unlimited() {
    return knownReplay
               ? *knownReplay
               : knownReplay.emplace(replayAllocations(work, INT64_MAX, Unknowns::Expected));
  }

  int64_t ceilingAllowance() const {
    // A real loop allocates in a slightly different order, which can strand one more segment.
    int64_t largest = 0;
    for (const Storage &storage : work.graph.storages)
      largest = std::max(largest, storage.role > Role::Input ? work.valuation(storage.bytes) : 0);
    return largest + lingeringGradients() + largestOverhead() + compiledCeilingMargin(work) +
           tuningExcess(work);
  }

  /// How much higher the peak is if the last step's gradients live through the forward pass.
  int64_t lingeringGradients() const {
    if (!work.keptGradients)
      return 0;
    llvm::BitVector isCounted(work.graph.storages.size());
    int64_t live = 0;
    for (ArrayRef<StorageId> ids : {ArrayRef(work.memory.liveAfterForward), *work.keptGradients})
      for (StorageId id : ids) {
        live += isCounted[id.index] ? 0 : work.valuation(work.graph.storages[id].bytes);
        isCounted.set(id.index);
      }
    return std::max<int64_t>(live - work.peakBytes, 0);
  }

  std::optional<Replay> knownReplay;
};

class CudaRuntime : public Runtime {
public:
  StringRef name() const override { return "cuda"; }
  const Kernels &kernels() const override { return own; }
  std::optional<Graph> rewriteStep(Module &module, const Graph &step) const override {
    std::optional<Graph> copying = copyChosenExperts(module, step);
    std::optional<Graph> expanding = expandQuantizedWeights(module, copying ? *copying : step);
    return expanding ? std::move(expanding) : std::move(copying);
  }
  std::optional<CompiledBackend> compiledBackend() const override { return CompiledBackend::Cuda; }
  std::unique_ptr<Bounds> bounds(const Workload &workload) const override {
    return std::make_unique<ReplayedBounds>(workload);
  }

private:
  CudaKernels own;
};

} // namespace

const Runtime &runtimeCuda() {
  static const CudaRuntime Instance;
  return Instance;
}

} // namespace willfit
