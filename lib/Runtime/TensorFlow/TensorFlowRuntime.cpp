// A Keras train or predict function, as TensorFlow's executor runs it. See docs/tensorflow.md.
#include "Ops/Core/Derivative.h"
#include "Runtime/Cpu/CpuKernels.h"
#include "Runtime/GpuBounds.h"
#include "Runtime/Runtime.h"
#include "Runtime/TensorFlow/Bfc.h"
#include "Runtime/TensorFlow/Passes.h"
#include "Support/Units.h"

namespace willfit {
namespace tensorflow {
namespace {

class TensorFlowKernels : public CpuKernels {
public:
  DType autocastDType() const override { return DType::F16; }
  bool padsInKernel() const override { return true; }
  bool joinsBiasGradient(DType /*dtype*/) const override { return false; }
  Update optimizerUpdate() const override { return Update::InPlace; }

  /// Attention builds its whole matrix of scores.
  FusedAttention chooseAttention(ArrayRef<Tensor> /*inputs*/, const Tensor & /*mask*/,
                                 const AttentionOptions & /*options*/) const override {
    return nullptr;
  }

  /// It selects by a mask, which the gradient selects by too.
  Tensor fusedDropout(const Tensor &input) const override {
    static constexpr Derivative Selection{
        saves::result(1), [](Backward &b) { b.set(0, b.kernel().make(b.grad().type().like())); }};
    return Kernel({"dropout", OpClass::Pointwise, &Selection}, input)
        .makeAll({input.type().like(), input.type().like(DType::Bool)})
        .front();
  }
};

/// `MinSystemMemory` in `gpu_device.cc`: what the allocator leaves to CUDA's libraries.
int64_t leftToLibraries(const Target &target) {
  int major = target.capability / 10;
  return (major < 7 ? 500 : major < 8 ? 1064 : major < 9 ? 1536 : 1800) * MiB;
}

class BfcBounds : public GpuBounds {
public:
  using GpuBounds::GpuBounds;

  /// XLA may fuse a tensor away or make it again, so only what lasts is certain.
  int64_t lower() override {
    return GpuBounds::lower() - std::max<int64_t>(work.peakBytes - lastingBytes(), 0);
  }
  Expectation expected() override {
    return {use().peakBytes, use().spanBytes,
            use().spanBytes + expectedOverhead() + leftToLibraries(work.target)};
  }
  int64_t upper() override {
    return use().spanBytes + std::max<int64_t>(use().peakBytes - lastingBytes(), 0) +
           gradientBytes() + largestOverhead() + leftToLibraries(work.target);
  }

  std::vector<int64_t> reservedOverStep() override {
    std::vector<int64_t> span(work.events.size() - work.memory.firstEvent + 1, use().spanBytes);
    return span;
  }

  std::vector<std::string> assumptions() const override {
    std::vector<std::string> said{
        fmt::format("TensorFlow takes all of the card but {}. The expected figure is that, and as "
                    "much of the rest as its allocator needs.",
                    formatBytes(leftToLibraries(work.target))),
        "XLA, cuDNN and the order of kernels are not modelled. The floor has only the weights, the "
        "inputs and the optimizer's state; the ceiling has the rest twice, and every gradient."};
    llvm::append_range(said, GpuBounds::assumptions());
    return said;
  }

private:
  const BfcUse &use() {
    if (!replayed)
      replayed = replayInBfc(work.graph, work.events, Regions::One,
                             [&](Size size) { return work.valuation(size); });
    return *replayed;
  }

  int64_t lastingBytes() const {
    int64_t bytes = 0;
    for (ValueId resident : work.graph.residents)
      bytes += work.valuation(work.graph.storageOf(resident).bytes);
    for (StorageId id : work.memory.liveAtPeak)
      if (const Storage &storage = work.graph.storages[id]; storage.role == Role::OptimizerState)
        bytes += work.valuation(storage.bytes);
    return bytes;
  }

  /// Loss scaling, or a schedule that leaves the updates to the end, holds them all at once.
  int64_t gradientBytes() const {
    std::set<uint32_t> updated;
    int64_t bytes = 0;
    for (const Operation &operation : work.graph.operations)
      if (isUpdate(operation) &&
          updated.insert(work.graph.values[operation.operands.front()].storage.index).second)
        bytes += work.valuation(work.graph.storageOf(operation.operands.front()).bytes);
    return bytes;
  }

  std::optional<BfcUse> replayed;
};

class TensorFlowRuntime : public Runtime {
public:
  StringRef name() const override { return "tensorflow"; }
  const Kernels &kernels() const override { return own; }
  Lifetimes lifetimes() const override { return {.freesAtLastUse = true}; }

  void rewriteForward(Module &module) const override {
    Runtime::rewriteForward(module);
    chooseDerivatives(module.forward);
  }

  std::optional<Graph> rewriteStep(Module &module, const Graph &step) const override {
    std::optional<Graph> graph = Runtime::rewriteStep(module, step);
    if (!graph)
      graph = step;
    lowerToKernels(module, *graph);
    overlapFilterGradients(module, *graph);
    scheduleUpdates(*graph);
    forwardBuffers(*graph);
    return graph;
  }

  int64_t reportedPeak(const Graph &graph, ArrayRef<MemoryEvent> events) const override {
    return replayInBfc(graph, events, Regions::Growing, [](Size size) { return size.value(); })
        .peakBytes;
  }

  std::unique_ptr<Bounds> bounds(const Workload &workload) const override {
    return std::make_unique<BfcBounds>(workload);
  }

private:
  TensorFlowKernels own;
};

} // namespace
} // namespace tensorflow

const Runtime &runtimeTensorFlow() {
  static const tensorflow::TensorFlowRuntime Instance;
  return Instance;
}

} // namespace willfit
