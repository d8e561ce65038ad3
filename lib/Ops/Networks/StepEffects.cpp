// What only a `step` can call. These are its signatures; Eval/StepCalls.cpp gives the meanings.
#include "Ops/Core/Registry.h"

namespace willfit {

void registerStepEffects(Registry &registry) {
  auto declare = [&](unsigned scopes, StringRef signature) {
    registry.function(scopes | OfStep, signature, [](Arguments &a) -> Object {
      fail(Diag::InvalidStep, "`{}` can be used only in a `step`", a.signature->name);
    });
  };
  registry.describe("Steps", "The effects of a `step`; steps.md explains them.");
  declare(Python, "steps()");
  declare(Method,
          "backward(input, gradient=None, retain_graph=None, create_graph=False, inputs=None)");
  declare(Torch, "grad(outputs, inputs, grad_outputs=None, retain_graph=None, create_graph=False, "
                 "only_inputs=True, allow_unused=False)");
  declare(Property, "grad(input)");
  declare(Torch, "clip_grad_norm_(parameters, max_norm, norm_type=2.0, error_if_nonfinite=False, "
                 "foreach=None)");
  declare(Torch, "clip_grad_value_(parameters, clip_value, foreach=None)");
  declare(Python, "ema(parameters, decay=0.999)");
}

} // namespace willfit
