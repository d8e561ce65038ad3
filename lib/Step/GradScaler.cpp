#include "Step/GradScaler.h"

#include "Autograd/Recording.h"
#include "Ops/Operators.h"

namespace willfit {

GradScaler::GradScaler(Builder &builder, autograd::Tape &tape, const Settings &settings,
                       Diagnostics &diagnostics)
    : builder(builder), tape(tape), settings(settings), diagnostics(diagnostics) {
  llvm::SaveAndRestore origin(builder.at,
                              {builder.module.layers[RootLayer].range, {}, Role::Buffer});
  scale = scalar("loss_scale");
  growthTracker = scalar("growth_tracker", DType::I32);
}

Tensor GradScaler::scalar(StringRef name, DType dtype) {
  return ops::fresh(builder, name, {dtype, {}});
}

std::shared_ptr<autograd::Variable> GradScaler::scaled(autograd::Variable &loss) {
  Tensor given = autograd::withHistory(loss.tensor, tape.edgeOf(loss));
  Tensor product;
  {
    autograd::Recording recording(builder, tape);
    product = given * scale;
  }
  return std::make_shared<autograd::Variable>(
      autograd::Variable{product, &product.type(), autograd::historyOf(product)});
}

/// A fused optimizer unscales as it updates.
static bool leavesUnscaling(const OptimizerSettings &optimizer, bool isClipped) {
  return optimizer.has("fused") && !isClipped;
}

void GradScaler::check(StringRef name, DType gradient, const OptimizerSettings &optimizer,
                       bool isClipped) {
  if (gradient == DType::BF16 && builder.kernels.isCuda())
    builder.addCaveat("PyTorch may have no CUDA kernel to unscale `bf16` gradients, which need "
                      "no `grad_scaler`.");
  if (gradient != DType::F16 || leavesUnscaling(optimizer, isClipped) ||
      std::exchange(hasObjected, true))
    return;
  std::string objection = fmt::format("`GradScaler` refuses the `f16` gradient of `{}`", name);
  // A framework may cast weights in ways that its recipe does not show.
  if (settings.followed)
    return builder.addCaveat(objection + ", so the run may stop at its first step.");
  diagnostics.report(Diag::InvalidSetting, settings.range, objection)
      .note({}, "keep the trained weights in `f32`, with `autocast = f16`");
}

Tensor GradScaler::unscale(bool onlyChecks) {
  Tensor inverse;
  if (onlyChecks) {
    inverse = scalar("inverse_scale");
  } else {
    Tensor wide = ops::unary("reciprocal", ops::to(scale, DType::F64));
    inverse = ops::to(wide, DType::F32);
  }
  // The kernel is given a copy of each, even on their own device.
  Tensor unset = scalar("found_inf");
  Tensor found = scalar("found_inf");
  Tensor copy = scalar("inverse_scale");
  return Kernel({"unscale", OpClass::Pointwise}, {found, copy, unset, inverse}).overwrite();
}

void GradScaler::step(const OptimizerSettings &optimizer, bool isClipped,
                      function_ref<void()> update) {
  bool isLeft = leavesUnscaling(optimizer, isClipped);
  Tensor found = unscale(isLeft);
  Tensor total = optimizer.has("fused") ? scalar("found_inf") : Tensor();
  Tensor handedOver = isLeft ? scalar("loss_scale") : Tensor();
  update();
  Kernel({"update_scale", OpClass::Pointwise}, {scale, growthTracker, found}).overwrite();
}

} // namespace willfit
