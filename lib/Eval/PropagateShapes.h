// Specialises the generic IR for one scenario, giving every tensor its dtype, shape and strides.
#pragma once

#include "Eval/Blocks/Blocks.h"
#include "Eval/Evaluator.h"
#include "Eval/FusedCalls.h"
#include "Frontend/Workspace.h"

namespace willfit {

/// The loss that one output of the model is given.
struct AppliedLoss {
  size_t output;
  /// Null for a scalar output that is its own loss.
  const Instance *layer = nullptr;
  /// Invalid where there is none, or the first input serves.
  ValueId target = {};
};

/// The typed IR, and the instances that it came from.
struct Specialization {
  Specialization(const Program &program, const Settings &settings, SizeContext &sizes,
                 Observer *observer)
      : module(sizes), evaluator(program, settings, module, diagnostics, observer) {
    module.target.torchMinor = settings.torchMinor;
    module.target.isCompiled = settings.compiles();
    if (settings.device && settings.device->capability > 0)
      module.target.capability = settings.device->capability;
  }

  Module module;
  Diagnostics diagnostics;
  std::shared_ptr<const Adaptation> adaptation;
  std::shared_ptr<const Fusion> fusion;
  Evaluator evaluator;
  std::optional<FusedCalls> fused;
  Instance *root = nullptr;
  std::vector<AppliedLoss> losses;
  /// Each part of a block, and the same part of a copy of it, which has no instance. An inner
  /// block's come first.
  std::vector<std::pair<LayerId, LayerId>> copiedParts;
  bool hasCopies = false;
  /// It reached the end with nothing unknown, which an earlier pass's error can prevent.
  bool isWhole = false;
};

/// The result's own `diagnostics` say whether it is complete. `settings` must outlive it. The model
/// is evaluated once, and again for each thing that `Hindsight` lists and the scenario has.
std::unique_ptr<Specialization> propagateShapes(const Program &program, const Settings &settings,
                                                SizeContext &sizes, Observer *observer,
                                                Blocks blocks = Blocks::Copied);

/// Checks a model or a constant that no scenario reaches, as far as its declaration allows, and
/// adds the models that it runs to `visited`.
void checkAlone(const Program &program, const Function &function,
                llvm::DenseSet<const Function *> &visited, Diagnostics &diagnostics,
                Observer *observer);

} // namespace willfit
