// PyTorch on the CPU, where the tensors are all that is counted.
#include "Runtime/Compile/Margins.h"
#include "Runtime/Cpu/CpuKernels.h"
#include "Runtime/Runtime.h"

namespace willfit {

namespace {

class HostBounds : public Bounds {
public:
  using Bounds::Bounds;
  int64_t lower() override { return work.peakBytes - compiledFloorMargin(work); }
  int64_t upper() override { return work.peakBytes + compiledCeilingMargin(work); }
  std::vector<std::string> assumptions() const override {
    std::vector<std::string> said{"On the CPU, the peak of the tensors is all that is judged."};
    if (work.compiled)
      said.push_back(describeCompiledMargins());
    return said;
  }
};

class CpuRuntime : public Runtime {
public:
  StringRef name() const override { return "cpu"; }
  const Kernels &kernels() const override { return own; }
  Lifetimes lifetimes() const override { return {.countsScalars = true}; }
  bool hasDeviceMemory() const override { return false; }
  std::optional<CompiledBackend> compiledBackend() const override { return CompiledBackend::Cpu; }
  std::unique_ptr<Bounds> bounds(const Workload &workload) const override {
    return std::make_unique<HostBounds>(workload);
  }

private:
  CpuKernels own;
};

} // namespace

const Runtime &runtimeCpu() {
  static const CpuRuntime Instance;
  return Instance;
}

} // namespace willfit
