// Once the last block has mixed the tokens, only the rows that need logits go on. llama.cpp gathers
// those from that block's branch and from its residual, and each gather is a new tensor.
#include "Serve/LlamaCpp/Network.h"

#include <llvm/ADT/DenseMap.h>

namespace willfit::llamacpp {

/// The last step that has a row for every token.
static int lastWholeStep(Network &network) {
  std::vector<Step> &steps = network.steps;
  auto isMixer = [](const Step &step) {
    return step.kind == Step::Kind::Attention || step.kind == Step::Kind::StoreState;
  };
  auto mixer = std::find_if(steps.rbegin(), steps.rend(), isMixer);
  if (mixer == steps.rend() || network.habits.keepsLastBlock) {
    auto norm = std::find_if(steps.rbegin(), mixer,
                             [](const Step &step) { return step.kind == Step::Kind::Norm; });
    if (norm == mixer || norm->operands.empty())
      return network.result;
    int last = norm->operands.front().index;
    steps[last].isOutput = mixer != steps.rend();
    return last;
  }
  // The projection back to the model's width: the first product with one matrix that has it.
  auto projection = std::find_if(mixer.base(), steps.end(), [&](const Step &step) {
    return step.kind == Step::Kind::Product && step.name != "bmm" && !step.weights.empty() &&
           step.elements == network.width * network.tokens;
  });
  return projection == steps.end() ? network.result : static_cast<int>(projection - steps.begin());
}

void selectOutputs(Network &network) {
  std::vector<Step> &steps = network.steps;
  int last = lastWholeStep(network);
  auto head = std::find_if(steps.rbegin(), steps.rend(), [&](const Step &step) {
    return step.kind == Step::Kind::Product && step.elements == steps[network.result].elements;
  });
  if (head != steps.rend() && !head->operands.empty())
    steps[head->operands.front().index].isOutput = true;
  steps[network.result].isOutput = true;
  if (last >= network.result)
    return;

  std::vector<Step> rest(steps.begin() + last + 1, steps.end());
  steps.erase(steps.begin() + last + 1, steps.end());
  llvm::SmallDenseMap<int, int> moved;
  for (auto [offset, step] : llvm::enumerate(rest)) {
    for (Operand &operand : step.operands) {
      auto [place, isNew] = moved.try_emplace(operand.index, steps.size());
      if (isNew)
        steps.push_back({.kind = Step::Kind::SelectOutputs,
                         .name = "get_rows",
                         .source = step.source,
                         .elements = operand.isView
                                         ? std::min(steps[operand.index].elements, step.elements)
                                         : steps[operand.index].elements,
                         .operands = {operand},
                         .isSelected = true});
      operand = {place->second, operand.isView && operand.index > last};
    }
    step.isSelected = true;
    moved[last + 1 + static_cast<int>(offset)] = static_cast<int>(steps.size());
    steps.push_back(std::move(step));
  }
  network.result = moved[network.result];
}

} // namespace willfit::llamacpp
