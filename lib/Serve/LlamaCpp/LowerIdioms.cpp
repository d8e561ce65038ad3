// Short runs of operations that ggml has one step for, or writes in another way.
#include "Serve/LlamaCpp/Lowering.h"

namespace willfit::llamacpp {

/// ggml sorts whole rows, and then gathers the best.
void Lowering::lowerTopK(const Operation &operation) {
  Operand scores = operandOf(operation.operands.front());
  Operand order =
      add({Step::Kind::Fresh, "argsort", &operation, elementsOf(operation.operands[0]), {scores}});
  bind(operation.results[1], viewOf(order));
  bind(operation.results[0], add({Step::Kind::Fresh,
                                  "get_rows",
                                  &operation,
                                  elementsOf(operation.results[0]),
                                  {viewOf(scores), viewOf(order)}}));
}

/// The product that `operand` is, or is an activation of.
std::optional<Operand> Lowering::gateInput(Operand operand) const {
  const Step *step = &network.steps[operand.index];
  if (step->kind == Step::Kind::InPlace && step->operands.size() == 1 && step->weights.empty()) {
    operand = step->operands.front();
    step = &network.steps[operand.index];
  }
  bool isBiased = step->kind == Step::Kind::InPlace && step->name == "add" &&
                  step->operands.size() == 1 &&
                  network.steps[step->operands.front().index].kind == Step::Kind::Product;
  return step->kind == Step::Kind::Product || isBiased ? std::optional(operand) : std::nullopt;
}

/// `act(gate) * up` is one step, which reuses neither.
bool Lowering::lowerGate(const Operation &operation) {
  if (operation.info.name != "mul" || operation.operands.size() != 2)
    return false;
  ValueId result = operation.results.front();
  Step step{Step::Kind::Fresh, "glu", &operation, elementsOf(result)};
  for (ValueId operand : operation.operands) {
    std::optional<Operand> input = isActive(operand) && elementsOf(operand) == step.elements
                                       ? gateInput(operandOf(operand))
                                       : std::nullopt;
    if (!input)
      return false;
    step.operands.push_back(*input);
  }
  bind(result, add(step));
  return true;
}

/// `x` times something that follows from its mean alone.
bool Lowering::lowerInlineNorm(const Operation &operation, ArrayRef<Operand> operands) {
  constexpr int LongestChain = 6;
  if (operation.info.name != "mul" || operands.size() != 2)
    return false;
  bool hasMean = false;
  Operand link = operands[1];
  for (int length = 0; link.index != operands[0].index; ++length) {
    if (length == LongestChain || stepOf(link).operands.size() != 1)
      return false;
    hasMean |= stepOf(link).name == "mean";
    link = stepOf(link).operands.front();
  }
  ValueId result = operation.results.front();
  if (hasMean)
    bind(result,
         add({Step::Kind::Norm, "rms_norm", &operation, elementsOf(result), {operands[0]}}));
  return hasMean;
}

/// Around the delta rule, llama.cpp splits a product into heads before it activates it.
void Lowering::reshapeProductUnder(Operand operand) {
  for (Step *step = &stepOf(operand);
       step->kind == Step::Kind::InPlace && step->operands.size() == 1;
       step = &stepOf(step->operands.front()))
    if (stepOf(step->operands.front()).kind == Step::Kind::Product)
      step->operands.front().isView = true;
}

/// The first operand that can be overwritten is, so their order decides where the result lies.
void Lowering::arrangeOperands(Step &step) {
  if (step.operands.size() != 2)
    return;
  Operand &first = step.operands[0];
  Operand &second = step.operands[1];
  if (step.name == "mul" && stepOf(first).kind == Step::Kind::Norm &&
      !stepOf(first).operands.empty() && stepOf(stepOf(first).operands.front()).name == "scan") {
    first.isView = false;
    reshapeProductUnder(second);
  }
  bool isResidualFirst = first.index < lastNorm.index;
  if (step.name != "add" || isResidualFirst == (second.index < lastNorm.index))
    return;
  const Step &branch = stepOf(isResidualFirst ? second : first);
  bool isFeed = !branch.operands.empty() && stepOf(branch.operands.front()).name == "glu";
  bool isWanted =
      isFeed ? network.habits.addsToResidualAfterFeed : network.habits.addsToResidualAfterMixer;
  // PyTorch's models have the residual first, and llama.cpp's nearly always last.
  if (isResidualFirst ? !isWanted && !network.isFromFile : isWanted)
    std::swap(first, second);
}

} // namespace willfit::llamacpp
