#include "Report/Owners.h"

namespace willfit {

/// An optimizer's call is no guide: a `foreach` update is one for many weights. So state goes with
/// the weight that it updates, and a temporary with its operand.
static void followUpdates(const Graph &graph, IdVector<StorageId, Owner> &owners) {
  bool isUpdating = false;
  for (const Operation &operation : graph.operations) {
    if (operation.effect == Effect::Phase)
      isUpdating = operation.phase() == phase::Optimizer;
    if (!isUpdating || operation.operands.empty() || !operation.operands.front())
      continue;
    StorageId first = graph.values[operation.operands.front()].storage;
    if (operation.effect == Effect::Allocate)
      for (ValueId result : operation.results)
        owners[graph.values[result].storage].layer = owners[first].layer;
    if (operation.effect == Effect::Overwrite && graph.storages[first].role == Role::Parameter)
      for (ValueId operand : operation.operands)
        if (operand && graph.storageOf(operand).role == Role::OptimizerState)
          owners[graph.values[operand].storage].layer = owners[first].layer;
  }
}

static void followAverages(const Module &module, const Graph &graph,
                           IdVector<StorageId, Owner> &owners) {
  // There is an average for each weight, in this order.
  std::vector<WeightId> weights = module.weightsUnder(RootLayer);
  auto averaged = weights.begin();
  for (auto [storage, owner] : llvm::zip(graph.storages, owners))
    if (storage.role == Role::Average && averaged != weights.end())
      owner.layer = module.weights[*averaged++].owner;
  // A step's averages say what they copy.
  for (const Operation &operation : graph.operations)
    if (operation.effect == Effect::Allocate && operation.operands.size() == 1 &&
        !operation.results.empty() && graph.storageOf(operation.results[0]).role == Role::Average)
      owners[graph.values[operation.results[0]].storage].layer =
          owners[graph.values[operation.operands[0]].storage].layer;
}

IdVector<StorageId, Owner> findOwners(const Analysis &analysis) {
  const Module &module = analysis.module();
  const Graph &graph = analysis.worst().graph();
  IdVector<StorageId, Owner> owners;
  bool hasAverages = false;
  for (const Storage &storage : graph.storages) {
    hasAverages |= storage.role == Role::Average;
    owners.add(
        {storage.role == Role::Input ? LayerId() : layerOf(module, storage.call), storage.name});
  }
  IdVector<ValueId, const Weight *> weightOf(module.forward.values.size());
  for (const Weight &weight : module.weights)
    weightOf[weight.value] = &weight;
  for (auto [original, resident] : llvm::zip(module.forward.residents, graph.residents))
    if (const Weight *weight = weightOf[original])
      owners[graph.values[resident].storage] = {weight->owner, weight->name};
  if (hasAverages)
    followAverages(module, graph, owners);
  followUpdates(graph, owners);
  return owners;
}

StringRef layerName(const Module &module, LayerId layer) {
  return !layer               ? StringRef()
         : layer == RootLayer ? module.layers[layer].type
                              : StringRef(module.layers[layer].path);
}

SmallVector<LayerId, 8> pathTo(const Module &module, LayerId layer) {
  SmallVector<LayerId, 8> path;
  for (; layer && layer != RootLayer; layer = module.layers[layer].parent)
    path.push_back(layer);
  std::reverse(path.begin(), path.end());
  return path;
}

} // namespace willfit
