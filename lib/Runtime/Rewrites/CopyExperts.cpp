// On a GPU, transformers' `generate` decodes with `batched_mm` in place of `grouped_mm`: it indexes
// the stack of experts by each token's choices, and so copies a matrix for each. One variable holds
// the copies in turn, so each lives until the next of its call has been made.
#include "Runtime/Rewrites/Rewrites.h"

namespace willfit {

/// Rows times a stack of matrices. Packed experts have kernels that read them in place.
static bool choosesFromStack(const Graph &graph, const Operation &operation) {
  return operation.info.is(OpClass::Product) && operation.operands.size() == 3 &&
         operation.operands[0] && graph.typeOf(operation.operands[0]).rank() == 2 &&
         graph.typeOf(operation.operands[1]).rank() == 3 && !operation.info.has(trait::AddsFirst) &&
         !graph.storageOf(operation.operands[1]).isQuantized();
}

static ValueId addChosen(Module &module, Graph &graph, const Operation &user) {
  static constexpr OpInfo Index{"index"};
  ValueId stack = user.operands[1];
  Shape shape = graph.typeOf(stack).shape;
  shape.front() = graph.typeOf(user.operands[0]).shape.front();
  const TensorType &type = module.types.emplace_back(graph.typeOf(stack).dtype, shape);
  Storage storage{type.bytes(), Role::Activation, ValueId(graph.values.size()),
                  user.range,   user.call,        Index.name};
  storage.split(graph.storageOf(stack).shards);
  ValueId copy = graph.values.add({&type, graph.storages.add(storage)});
  graph.operations.push_back({.effect = Effect::Allocate,
                              .call = user.call,
                              .range = user.range,
                              .info = Index,
                              .operands = {stack},
                              .results = {copy}});
  return copy;
}

std::optional<Graph> copyChosenExperts(Module &module, const Graph &graph) {
  if (!module.isGeneration)
    return std::nullopt;
  auto decoding = llvm::find_if(
      graph.operations, [](const Operation &each) { return each.phase() == phase::Decode; });
  std::vector<const Operation *> users;
  for (const Operation &operation : llvm::make_range(decoding, graph.operations.end()))
    if (choosesFromStack(graph, operation))
      users.push_back(&operation);
  if (users.empty())
    return std::nullopt;
  Graph rewritten{graph.values, graph.storages, {}, graph.residents};
  rewritten.operations.reserve(graph.operations.size() + (2 * users.size()));
  ArrayRef<const Operation *> ahead = users;
  ValueId held;
  for (const Operation &operation : graph.operations) {
    bool isUser = !ahead.empty() && ahead.front() == &operation;
    if (isUser) {
      ahead = ahead.drop_front();
      if (ValueId last = std::exchange(held, addChosen(module, rewritten, operation)))
        rewritten.operations.push_back(releaseAfter(operation, last));
    }
    rewritten.operations.push_back(operation);
    if (isUser && (ahead.empty() || ahead.front()->call != operation.call))
      rewritten.operations.push_back(releaseAfter(operation, std::exchange(held, {})));
  }
  module.addCaveat(
      "As in transformers on a GPU, decoding copies an expert's weights for each token's choice.");
  return rewritten;
}

} // namespace willfit
