// A framework that runs a whole graph on a GPU, as those of Keras and ONNX do.
#include "Runtime/Cpu/CpuKernels.h"
#include "Runtime/GpuBounds.h"
#include "Runtime/Runtime.h"

namespace willfit {

namespace {

class GraphKernels : public CpuKernels {
public:
  DType autocastDType() const override { return DType::F16; }
  bool padsInKernel() const override { return true; }
  Update optimizerUpdate() const override { return Update::InPlace; }
};

class ArenaBounds : public GpuBounds {
public:
  using GpuBounds::GpuBounds;

  Expectation expected() override {
    int64_t reserved = withScratch() + (withScratch() / 10);
    return {withScratch(), reserved, reserved + expectedOverhead()};
  }
  int64_t upper() override { return (2 * withScratch()) + largestOverhead(); }

  std::vector<int64_t> reservedOverStep() override {
    std::vector<int64_t> arena(work.events.size() - work.memory.firstEvent + 1,
                               expected().reservedBytes);
    return arena;
  }

  std::vector<std::string> assumptions() const override {
    std::vector<std::string> said{
        "A graph framework's arena is allowed 10% over the tensors, and at worst "
        "as much again, since it grows by doubling."};
    llvm::append_range(said, GpuBounds::assumptions());
    return said;
  }

private:
  int64_t withScratch() const {
    return work.peakBytes + (work.memory.peakWithScratchBytes - work.memory.peakBytes);
  }
};

class GraphRuntime : public Runtime {
public:
  StringRef name() const override { return "graph"; }
  const Kernels &kernels() const override { return own; }
  Lifetimes lifetimes() const override { return {.freesAtLastUse = true}; }
  std::unique_ptr<Bounds> bounds(const Workload &workload) const override {
    return std::make_unique<ArenaBounds>(workload);
  }

private:
  GraphKernels own;
};

} // namespace

const Runtime &runtimeGraph() {
  static const GraphRuntime Instance;
  return Instance;
}

} // namespace willfit
