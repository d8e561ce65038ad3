// `optimizer.step()`: the state that it keeps, and the temporaries of its update.
#pragma once

#include "IR/Builder.h"
#include "Scenario/Settings.h"

namespace willfit {

class Optimizer {
public:
  struct Parameter {
    Tensor weight;
    /// Undefined if it got none.
    const Tensor *grad;
    SmallVector<Tensor, 4> state = {};
  };

  /// `parameters` are in the order of the model's `parameters()`, frozen ones included.
  Optimizer(Builder &builder, const OptimizerSettings &settings, std::vector<Parameter> parameters);

  void clipGradients();
  void step();

  /// State in managed memory, which the driver moves to the host when the GPU is full.
  int64_t pagedBytes = 0;

private:
  Builder &builder;
  const OptimizerSettings &settings;
  std::vector<Parameter> parameters;
};

/// `clip_grad_norm_`.
void clipGradientNorm(ArrayRef<Optimizer::Parameter> parameters);

} // namespace willfit
