// AOTAutograd's `CompiledFunction`: a region as one node of autograd's graph.
#pragma once

#include "IR/Builder.h"
#include "Runtime/Compile/Aot/Partition.h"
#include "Runtime/Compile/Aot/Trace.h"

namespace willfit::aot {

class Function {
public:
  using Tensors = SmallVector<Tensor, 0>;
  /// Told when a kernel starts that stands for this operation of the forward graph.
  using Observer = function_ref<void(size_t operation)>;

  struct Results {
    /// One for each of the region's.
    Tensors outputs;
    Tensors saved;
  };

  /// `needsGradient` is by input.
  Function(Builder &builder, const Regions &regions, Region region, ArrayRef<bool> needsGradient,
           const Setup &setup);

  const Region region;

  bool isTracked() const { return !joint.tangents.empty(); }
  bool isDifferentiable(size_t output) const { return outputs[output].hasTangent; }
  Results forward(const Tensors &inputs, Observer observer) const;
  /// From the gradient of each output, that of each input. What was saved goes as it is used.
  Tensors backward(Tensors saved, ArrayRef<Tensor> grads, bool retainsGraph, Observer observer);

private:
  Tensors launch(const Half &half, const fx::Schedule &schedule, Tensors inputs,
                 Observer observer) const;
  void emit(const Half &half, const fx::Schedule &schedule, const fx::Launch &launch,
            IdVector<fx::BufferId, Tensor> &buffers) const;

  Builder &builder;
  const Setup &setup;
  Joint joint;
  std::vector<TracedOutput> outputs;
  Partition halves;
  fx::Schedule forwardSchedule;
  /// It is compiled when it first runs.
  std::optional<fx::Schedule> backwardSchedule;
};

} // namespace willfit::aot
