// Runs the kernels of a `Fusion` in place of the layers that it matched.
//
// A replaced layer's own body still runs, muted, which makes its weights and checks its input. A
// fused loss runs in the head's call. The head then gives logits that are omitted, like all that
// the model computes from them, and the model's cross-entropy is answered with that loss.
#pragma once

#include "Adapt/Adaptation.h"
#include "Adapt/Fusion.h"
#include "Ops/Fused/Fused.h"

namespace willfit {

class FusedCalls {
public:
  /// Runs the layer as it is written, with its adapter.
  using RunPlain = function_ref<Object(Arguments &)>;

  FusedCalls(Builder &builder, const Fusion &fusion, const Adaptation *adaptation,
             const Settings &settings);

  Object call(Instance &layer, Arguments &inputs, RunPlain runPlain);
  /// After the run, says what had no effect and what is not counted.
  void explain(Diagnostics &diagnostics) const;

private:
  /// Each gives nothing if the layer is to run as it is written.
  Tensor replace(Instance &layer, const Fusion::Match &match, Arguments &inputs, RunPlain runPlain);
  Tensor runLiger(Instance &layer, const Fusion::Match &match, const Arguments &inputs);
  Tensor runLora(ArrayRef<Instance *> layers, FusedLayer kind, const Tensor &input);

  bool makesLogits() const;
  Tensor runHead(Instance &layer, Arguments &inputs, RunPlain runPlain);
  Tensor headLoss(Instance &layer, Arguments &inputs, RunPlain runPlain);
  Tensor takeLoss(const Tensor &logits);
  /// The dense layers that one of LoRA's kernels would run; none unless each has a plain adapter.
  SmallVector<Instance *, 3> adaptedLayers(Instance &layer, FusedLayer kind) const;

  Builder &builder;
  const Fusion &fusion;
  const Adaptation *adaptation;
  const Settings &settings;
  /// From the head's call until the model asks for it.
  Tensor loss;
  size_t crossEntropies = 0;
  /// What the call of a sibling has worked out already.
  llvm::DenseMap<const Instance *, Tensor> projected;
  bool hasRunLora = false;
};

} // namespace willfit
