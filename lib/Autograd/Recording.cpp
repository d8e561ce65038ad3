#include "Autograd/Recording.h"

#include "Ops/Operators.h"

namespace willfit::autograd {

Edge historyOf(const Tensor &tensor) {
  return tensor && tensor->history ? *static_cast<const Edge *>(tensor->history.get()) : Edge();
}

static void setHistory(const Tensor &tensor, Edge history) {
  tensor->requiresGrad = history.node != nullptr;
  tensor->history = history.node ? std::make_shared<Edge>(std::move(history)) : nullptr;
}

Tensor withHistory(const Tensor &tensor, Edge history) {
  if (!history.node && !tensor->history)
    return tensor;
  Tensor alias = ops::detach(tensor);
  setHistory(alias, std::move(history));
  return alias;
}

void Recording::save(bool isResult, size_t position, const Tensor &tensor) {
  Edge history = historyOf(tensor);
  node->saved.push_back({.isResult = isResult,
                         .position = static_cast<uint32_t>(position),
                         .tensor = withHistory(tensor, {}),
                         .maker = history.node,
                         .makerSlot = history.slot});
  Storage &storage = builder.storageOf(tensor);
  if (storage.role == Role::Temporary || storage.role == Role::Activation) {
    storage.role = Role::Saved;
    storage.savedBy = builder.at.call;
  }
}

void Recording::beforeKernel(Operation &operation, ArrayRef<Tensor> operands, DType result) {
  static constexpr Derivative Guessed{saves::Inputs, rules::contiguous};
  operation.isTracked =
      isInexact(result) && !operation.info.has(trait::SharesVersion) &&
      llvm::any_of(operands, [](const Tensor &operand) { return operand && operand->history; });
  if (!operation.isTracked)
    return;
  if (!operation.info.derivative) {
    builder.addDoubt(
        fmt::format("what `create_graph` keeps for `{}` is a guess", operation.info.name));
    operation.info.derivative = &Guessed;
  }
  llvm::SaveAndRestore paused(builder.modes.gradEnabled, false);
  node = tape.makeNode();
  uint32_t needed = 0;
  for (auto [index, operand] : llvm::enumerate(operands)) {
    node->next.push_back(historyOf(operand));
    needed |= node->next.back().node && index < 32 ? 1U << index : 0;
  }
  for (auto [index, operand] : llvm::enumerate(operands)) {
    if (!operand || !operation.info.derivative->saves.keepsInput(index, needed))
      continue;
    bool isOverwritten = index == 0 && operation.effect == Effect::Overwrite;
    save(false, index,
         isOverwritten ? withHistory(ops::clone(operand), historyOf(operand)) : operand);
  }
}

void Recording::afterKernel(const Operation &operation, ArrayRef<Tensor> results) {
  if (!node)
    return;
  llvm::SaveAndRestore paused(builder.modes.gradEnabled, false);
  // Saving emits operations, which may move this one.
  node->recorded = std::make_unique<Operation>(operation);
  node->operation = node->recorded.get();
  for (auto [index, result] : llvm::enumerate(results)) {
    if (isInexact(result.dtype()))
      setHistory(result, {node, static_cast<uint32_t>(index)});
    if (node->operation->info.derivative->saves.keepsResult(index))
      save(true, index, result);
  }
  node = nullptr;
}

} // namespace willfit::autograd
