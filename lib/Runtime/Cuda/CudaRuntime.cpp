// PyTorch on an NVIDIA GPU. Its bounds come from replaying the step through the allocator.
#include "Runtime/Cuda/CudaBounds.h"
#include "Runtime/Cuda/CudaKernels.h"
#include "Runtime/Rewrites/Rewrites.h"
#include "Runtime/Runtime.h"

namespace willfit {

namespace {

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
    return std::make_unique<CudaBounds>(workload);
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
