// A runtime is all that depends on what runs the model. The passes are handed one, and none asks
// which it is. Each has a folder here, and a line in Runtimes.def.
#pragma once

#include "IR/Module.h"
#include "Memory/Liveness.h"
#include "Runtime/Compile/CompileOptions.h"

namespace willfit {

class Bounds;
class Builder;
class Decoder;
class Kernels;
struct Workload;

class Runtime {
public:
  virtual ~Runtime() = default;

  virtual StringRef name() const = 0;
  /// Its choice of kernels, their scratch and their workspaces.
  virtual const Kernels &kernels() const = 0;
  virtual Lifetimes lifetimes() const { return {}; }
  /// False if it runs on the host, which then has nowhere to offload to and no card to choose.
  virtual bool hasDeviceMemory() const { return true; }

  /// Its cache policy. By default that of transformers' `generate`.
  virtual std::unique_ptr<Decoder> makeDecoder(Builder &builder,
                                               std::optional<DType> cacheDType) const;
  /// Changes the typed IR, before it is split over GPUs or differentiated. By default, a prefill
  /// gets logits for its last position alone.
  virtual void rewriteForward(Module &module) const;
  /// What one GPU runs in place of `step`; nothing if that is the same. By default, quantized
  /// weights are expanded for the kernels that need it.
  virtual std::optional<Graph> rewriteStep(Module &module, const Graph &step) const;
  /// Nothing if `torch.compile` has no bearing on it.
  virtual std::optional<CompiledBackend> compiledBackend() const { return std::nullopt; }

  /// The peak that the framework's own statistics would show, if that is more than the tensors and
  /// the kernels' scratch; otherwise zero.
  virtual int64_t reportedPeak(const Graph & /*graph*/, ArrayRef<MemoryEvent> /*events*/) const {
    return 0;
  }

  /// `workload` must outlive the result.
  virtual std::unique_ptr<Bounds> bounds(const Workload &workload) const = 0;
};

/// The first is the default.
ArrayRef<const Runtime *> runtimes();

#define RUNTIME(NAME) const Runtime &runtime##NAME();
#include "Runtime/Runtimes.def"

} // namespace willfit
