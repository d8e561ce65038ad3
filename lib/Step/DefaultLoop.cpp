#include "Step/DefaultLoop.h"

namespace willfit {

static void addMicroBatch(StepProgram &program, const Module &module, const Settings &settings,
                          int64_t index) {
  size_t modelEnd = module.calls[RootCall].end;
  program.emplace_back(effect::BeginPass{settings.accumulate - 1 - index});
  program.emplace_back(effect::Run{0, modelEnd});
  if (settings.keepOutput != KeepOutput::No)
    program.emplace_back(effect::Hold{module.returned()});
  program.emplace_back(effect::Run{modelEnd, module.forward.operations.size()});
  std::vector<ValueId> losses(module.loss ? 1 : 0, module.loss);
  program.emplace_back(effect::EndForward{losses});
  program.emplace_back(effect::BeginPhase{phase::Backward});
  if (index == 0 && settings.zeroGrad == ZeroGrad::BeforeBackward)
    program.emplace_back(effect::ZeroGradients());
  program.emplace_back(effect::Backward{losses});
  program.emplace_back(effect::EndPass());
}

StepProgram defaultLoop(const Module &module, const Settings &settings) {
  if (!settings.isTraining())
    return {effect::BeginPass(), effect::Run{0, module.forward.operations.size()}};
  StepProgram program{effect::BeginPhase{phase::Step}};
  // From the second on, every micro-batch finds the same memory as the one before, or less.
  for (int64_t index = 0; index < std::min<int64_t>(settings.accumulate, 2); ++index)
    addMicroBatch(program, module, settings, index);
  if (settings.accumulate > 2 && settings.parallel && settings.parallel->treatsLastBatchApart())
    addMicroBatch(program, module, settings, settings.accumulate - 1);
  program.emplace_back(effect::BeginPhase{phase::Optimizer});
  program.emplace_back(effect::OptimizerStep{settings.clipsGradients});
  if (settings.zeroGrad == ZeroGrad::AfterStep)
    program.emplace_back(effect::ZeroGradients());
  if (settings.keepOutput == KeepOutput::Step)
    program.emplace_back(effect::Hold());
  return program;
}

} // namespace willfit
