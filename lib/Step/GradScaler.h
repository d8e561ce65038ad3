// `torch.amp.GradScaler`. It unscales in place, so all that it allocates is scalars.
#pragma once

#include "Autograd/Tape.h"
#include "Scenario/Settings.h"

namespace willfit {

class GradScaler {
public:
  GradScaler(Builder &builder, autograd::Tape &tape, const Settings &settings,
             Diagnostics &diagnostics);

  /// `scaler.scale(loss)`, with its history.
  std::shared_ptr<autograd::Variable> scaled(autograd::Variable &loss);
  /// Reports a gradient that PyTorch cannot unscale. Clipping has them unscaled before the step.
  void check(StringRef name, DType gradient, const OptimizerSettings &optimizer, bool isClipped);
  /// `scaler.step(optimizer)` around `update`, and then `scaler.update()`.
  void step(const OptimizerSettings &optimizer, bool isClipped, function_ref<void()> update);

private:
  Tensor scalar(StringRef name, DType dtype = DType::F32);
  /// Gives the flag that says whether any gradient overflowed.
  Tensor unscale(bool onlyChecks);

  Builder &builder;
  autograd::Tape &tape;
  const Settings &settings;
  Diagnostics &diagnostics;
  Tensor scale;
  Tensor growthTracker;
  bool hasObjected = false;
};

} // namespace willfit
