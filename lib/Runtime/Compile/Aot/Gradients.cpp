// The tracer's backward pass: the recorded operations in reverse, which is the engine's order.
#include "Runtime/Compile/Aot/Tracer.h"

namespace willfit::aot {

/// Runs the operator's own derivative on stand-ins for the terms, and follows what it emits.
Terms Tracer::traceDerivative(const Recorded &recorded) {
  const Operation &operation = *recorded.operation;
  const Derivative &derivative = *operation.info.derivative;
  Scope scope{scratch};
  auto standIn = [&](Term term) {
    return term ? this->standIn(scope, define(term, false)) : Tensor();
  };
  builder.at.moveTo(operation);
  Backward backward(builder, operation, &operation == recorded.source ? forward.graph : scratch);
  uint32_t needed = 0;
  for (auto [index, operand] : llvm::enumerate(recorded.operands)) {
    backward.needed.push_back(operand && operand->needsGradient);
    needed |= backward.needed.back() && index < 32 ? 1U << index : 0;
  }
  for (auto [index, operand] : llvm::enumerate(recorded.operands))
    backward.savedInputs.push_back(
        standIn(operand && derivative.saves.keepsInput(index, needed) ? operand->value : Term()));
  for (auto [index, result] : llvm::enumerate(recorded.results)) {
    backward.grads.push_back(standIn(result->gradient));
    backward.savedResults.push_back(
        standIn(derivative.saves.keepsResult(index) ? result->value : Term()));
  }
  backward.gradients.resize(recorded.operands.size());
  derivative.rule(backward);
  followScratch(scope);
  Terms gradients;
  for (const Tensor &gradient : backward.gradients)
    gradients.push_back(gradient ? read(scope, *scope.slots.at(gradient->value.index))->value
                                 : Term());
  return gradients;
}

void Tracer::differentiate(const Recorded &recorded) {
  if (llvm::none_of(recorded.results, [](Traced *each) { return each->gradient; }) ||
      (recorded.rule && !recorded.results.front()->gradient))
    return;
  joint.origin = joint.differentiated = recorded.operation;
  joint.source = recorded.source;
  Terms gradients =
      recorded.rule ? recorded.rule(recorded.results.front()->gradient) : traceDerivative(recorded);
  joint.origin = recorded.operation;
  for (auto [operand, gradient] : llvm::zip(recorded.operands, gradients))
    gradient = operand && operand->needsGradient && gradient
                   ? fitted(gradient, operand->value.type())
                   : Term();
  for (auto [operand, gradient] : llvm::zip(recorded.operands, gradients))
    if (gradient)
      operand->gradient = operand->gradient ? operand->gradient + gradient : gradient;
}

} // namespace willfit::aot
