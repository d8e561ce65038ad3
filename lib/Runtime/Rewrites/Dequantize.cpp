// Autograd has already saved the packed weight, so the backward pass expands it again. A stack of
// experts is expanded one matrix at a time.
#include "Runtime/Rewrites/Rewrites.h"

namespace willfit {

static ValueId findWeightToExpand(const Graph &graph, const Operation &operation) {
  if (operation.effect != Effect::Allocate || operation.info.has(trait::ReadsPacked))
    return {};
  ArrayRef<Size> result = graph.typeOf(operation.results.front()).shape;
  for (ValueId operand : result.empty() ? ArrayRef<ValueId>() : ArrayRef(operation.operands)) {
    if (!operand)
      continue;
    const std::optional<PackedFormat> &format = graph.storageOf(operand).format;
    if (format && (operation.isBackward || product(result.drop_back()) >= format->expandsFromRows))
      return operand;
  }
  return {};
}

static constexpr OpInfo Dequantize{"dequantize", OpClass::Pointwise, nullptr, trait::ReadsPacked};

static ValueId addExpanded(Module &module, Graph &graph, const Operation &user, ValueId weight) {
  const TensorType &given = graph.typeOf(weight);
  const TensorType &type =
      module.types.emplace_back(given.dtype, ArrayRef(given.shape).take_back(2));
  Storage storage{type.bytes(),
                  user.isBackward ? Role::Temporary : Role::Activation,
                  ValueId(graph.values.size()),
                  user.range,
                  user.call,
                  Dequantize.name};
  // A stack's parts may be whole experts, so one of its matrices need not be any smaller.
  if (const Storage &packed = graph.storageOf(weight); graph.typeOf(packed.firstValue).rank() <= 2)
    storage.split(packed.shards);
  return graph.values.add({&type, graph.storages.add(storage)});
}

std::optional<Graph> expandQuantizedWeights(Module &module, const Graph &graph) {
  auto expands = [&](const Operation &each) {
    return static_cast<bool>(findWeightToExpand(graph, each));
  };
  size_t expansions = module.hasQuantizedWeights ? llvm::count_if(graph.operations, expands) : 0;
  if (expansions == 0)
    return std::nullopt;
  Graph rewritten{.residents = graph.residents};
  rewritten.values.reserve(graph.values.size() + expansions);
  rewritten.values = graph.values;
  rewritten.storages.reserve(graph.storages.size() + expansions);
  rewritten.storages = graph.storages;
  rewritten.operations.reserve(graph.operations.size() + (2 * expansions));
  for (const Operation &user : graph.operations) {
    ValueId weight = findWeightToExpand(graph, user);
    if (!weight) {
      rewritten.operations.push_back(user);
      continue;
    }
    ValueId copy = addExpanded(module, rewritten, user, weight);
    rewritten.operations.push_back({.effect = Effect::Allocate,
                                    .call = user.call,
                                    .range = user.range,
                                    .info = Dequantize,
                                    .operands = {weight},
                                    .results = {copy},
                                    .scratch = product(rewritten.typeOf(copy).shape) *
                                               graph.storageOf(weight).format->scratchPerElement});
    llvm::replace(rewritten.operations.emplace_back(user).operands, weight, copy);
    rewritten.operations.push_back(releaseAfter(user, copy));
  }
  return rewritten;
}

} // namespace willfit
