#include "IR/Structure.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

namespace willfit {

void findOutermost(const Module &module, LayerId id, function_ref<bool(LayerId)> matches,
                   std::vector<LayerId> &found) {
  if (matches(id))
    found.push_back(id);
  else
    for (LayerId child : module.layers[id].children)
      findOutermost(module, child, matches, found);
}

/// The outermost layers with parts whose type recurs; failing those, whatever a loop or a list
/// of the root repeats.
static bool holdsWeights(const Module &module, LayerId id) {
  const Layer &layer = module.layers[id];
  return !layer.weights.empty() || !layer.borrowed.empty() ||
         llvm::any_of(layer.children, [&](LayerId child) { return holdsWeights(module, child); });
}

std::vector<LayerId> repeatedBlocks(const Module &module) {
  llvm::StringMap<int> counts;
  for (const Layer &layer : module.layers)
    counts[layer.type] += static_cast<bool>(layer.parent);
  auto isNumbered = [](const Layer &layer) {
    return !layer.path.empty() && llvm::isDigit(layer.path.back());
  };
  using Rule = function_ref<bool(const Layer &)>;
  auto isBlockType = [](const Layer &layer) {
    return layer.isModel || layer.type.ends_with("coderLayer");
  };
  auto isNumberedBlock = [&](const Layer &layer) {
    return isBlockType(layer) && isNumbered(layer);
  };
  auto isNumberedGroup = [&](const Layer &layer) {
    return isNumbered(layer) && !layer.children.empty();
  };
  // A stack of depth 1 has nothing that recurs but the parts of its block.
  auto isOnlyBlock = [&](const Layer &layer) {
    StringRef list = layer.path;
    if (!isBlockType(layer) || !list.consume_back("0") || !list.ends_with("."))
      return false;
    const Layer &owner = module.layers[layer.parent];
    return owner.isModel && llvm::count_if(owner.children, [&](LayerId child) {
                              return StringRef(module.layers[child].path).starts_with(list);
                            }) == 1;
  };
  // What repeats in a part without weights, such as one that makes masks, is no block.
  auto isInHelper = [&](const Layer &layer) {
    return !holdsWeights(module, layer.parent) && holdsWeights(module, RootLayer);
  };
  using Choice = std::pair<Rule, int>;
  std::vector<LayerId> found;
  for (auto [rule, least] :
       {Choice(isNumberedBlock, 2), Choice(isOnlyBlock, 1), Choice(isBlockType, 2),
        Choice(isNumberedGroup, 2), Choice(isNumbered, 2)}) {
    findOutermost(
        module, RootLayer,
        [&](LayerId id) {
          const Layer &layer = module.layers[id];
          return layer.parent && counts[layer.type] >= least && rule(layer) && !isInHelper(layer);
        },
        found);
    if (!found.empty())
      break;
  }
  return found;
}

const Operation *findHead(const Module &module) {
  const Graph &graph = module.forward;
  // A weight reaches its product as itself or as autocast's copy, and neither follows an input.
  std::vector<bool> isWeight(graph.storages.size());
  auto isOnWeight = [&](ValueId value) {
    return value && isWeight[graph.values[value].storage.index];
  };
  for (const Weight &weight : module.weights)
    isWeight[graph.values[weight.value].storage.index] = !weight.isBuffer && !weight.isAdapter;
  const Operation *last = nullptr;
  for (const Operation &operation :
       ArrayRef(graph.operations).take_front(module.calls[RootCall].end)) {
    if (operation.effect != Effect::Allocate || operation.operands.empty())
      continue;
    if (operation.operands.size() == 1 && isOnWeight(operation.operands[0]))
      isWeight[graph.values[operation.results[0]].storage.index] = true;
    if (operation.info.is(OpClass::Product) && isOnWeight(operation.operands.back()))
      last = &operation;
  }
  if (!last)
    return nullptr;
  std::vector<LayerId> blocks = repeatedBlocks(module);
  for (LayerId id = module.calls[last->call].layer; id; id = module.layers[id].parent)
    if (!module.layers[id].children.empty() && llvm::is_contained(blocks, id))
      return nullptr;
  return last;
}

bool isDense(const Layer &layer) {
  return layer.isModel ? layer.type == "Conv1D" && !layer.weights.empty() : layer.type == "Linear";
}

} // namespace willfit
