#include "Scenario/Selectors.h"

#include "IR/Structure.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/GlobPattern.h>

namespace willfit {
namespace {

/// A glob for each part of a path, so that `*` stops at dots.
class PathPattern {
public:
  explicit PathPattern(StringRef text) {
    for (StringRef part : llvm::split(text, '.')) {
      llvm::Expected<llvm::GlobPattern> glob = llvm::GlobPattern::create(part);
      isValid &= static_cast<bool>(glob);
      if (glob)
        parts.push_back(std::move(*glob));
      else
        llvm::consumeError(glob.takeError());
    }
  }

  /// `block` also matches `block.3`: a name that a loop repeats stands for all that it names.
  bool matches(StringRef path) const {
    if (!isValid || path.empty())
      return false;
    size_t index = 0;
    for (StringRef part : llvm::split(path, '.'))
      if (index < parts.size() ? !parts[index++].match(part) : !llvm::all_of(part, llvm::isDigit))
        return false;
    return index == parts.size();
  }

private:
  std::vector<llvm::GlobPattern> parts;
  bool isValid = true;
};

} // namespace

static void reportNoMatch(const Module &module, const Selector &selector,
                          Diagnostics &diagnostics) {
  SpellingCorrector corrector(selector.text);
  for (const Layer &layer : module.layers)
    for (StringRef candidate : {layer.type, StringRef(layer.path)})
      corrector.consider(candidate);
  diagnostics
      .report(Diag::EmptySelector, selector.range,
              fmt::format("the selector `{}` matches no layer", selector.text))
      .suggest({}, corrector.best())
      .note({}, "a selector is a type, or a path as `report --depth full` shows it, in which `*` "
                "stops at dots");
}

/// Each layer by its path, unless a type has that name too.
static llvm::StringMap<LayerId> indexPaths(const Module &module) {
  llvm::StringMap<LayerId> layers;
  for (auto [index, layer] : llvm::enumerate(module.layers))
    if (layer.parent)
      layers[layer.path] = LayerId(index);
  for (const Layer &layer : module.layers)
    layers.erase(layer.type);
  return layers;
}

Selection select(const Module &module, ArrayRef<Selector> selectors, bool includesWeights,
                 Diagnostics &diagnostics) {
  Selection selection;
  IdVector<LayerId, char> isMatched(module.layers.size());
  // A remedy may list thousands of paths, too many to search for one by one.
  llvm::StringMap<LayerId> byPath =
      selectors.size() > 1 ? indexPaths(module) : llvm::StringMap<LayerId>();
  for (const Selector &selector : selectors) {
    PathPattern pattern(selector.text);
    std::vector<LayerId> found =
        selector.text == "blocks" ? repeatedBlocks(module) : std::vector<LayerId>();
    if (LayerId named = byPath.lookup(selector.text); named && found.empty())
      found.push_back(named);
    if (found.empty())
      findOutermost(
          module, RootLayer,
          [&](LayerId id) {
            return module.layers[id].type == selector.text ||
                   pattern.matches(module.layers[id].path);
          },
          found);
    for (LayerId id : found)
      isMatched[id] = true;
    size_t weightsBefore = selection.weights.size();
    for (auto [index, weight] : llvm::enumerate(module.weights))
      if (includesWeights && pattern.matches(module.nameOf(weight)))
        selection.weights.emplace_back(index);
    if (found.empty() && selection.weights.size() == weightsBefore)
      reportNoMatch(module, selector, diagnostics);
  }
  findOutermost(
      module, RootLayer, [&](LayerId id) { return isMatched[id] != 0; }, selection.layers);
  return selection;
}

static bool overwritesItsInput(const Module &module, const Layer &layer) {
  const Graph &graph = module.forward;
  for (CallId id : layer.calls) {
    const Call &call = module.calls[id];
    for (const Operation &operation :
         ArrayRef(graph.operations).slice(call.begin, call.end - call.begin))
      if (operation.effect == Effect::Overwrite && llvm::any_of(call.inputs, [&](ValueId input) {
            return graph.values[input].storage == graph.values[operation.operands[0]].storage;
          }))
        return true;
  }
  return false;
}

/// A stack of one type of layer counts as blocks. False if these cannot be checkpointed at all.
static bool checkBlocks(const Module &module, const Selector &selector, Diagnostics &diagnostics) {
  std::vector<LayerId> blocks = repeatedBlocks(module);
  auto layerOf = [&](LayerId id) -> const Layer & { return module.layers[id]; };
  auto layers = llvm::map_range(blocks, layerOf);
  if (llvm::any_of(layers,
                   [](const Layer &each) { return each.isModel || !each.children.empty(); }) ||
      llvm::all_of(layers, [&](const Layer &each) { return each.type == layerOf(blocks[0]).type; }))
    return true;
  bool isPossible =
      llvm::none_of(layers, [&](const Layer &each) { return overwritesItsInput(module, each); });
  const Layer &first = layerOf(blocks[0]);
  diagnostics
      .report(isPossible ? Diag::NoBlocks : Diag::EmptySelector, selector.range,
              fmt::format("`{}` has no repeated blocks, only single layers such as `{}`",
                          layerOf(RootLayer).type, first.path))
      .note({},
            first.parent == RootLayer
                ? "a checkpoint saves memory around a group of layers, such as a sub-model"
                : fmt::format("a checkpoint saves memory around a group of layers, such as `{}`",
                              layerOf(first.parent).path));
  return isPossible;
}

std::vector<LayerId> selectCheckpoints(const Module &module, ArrayRef<Selector> selectors,
                                       Diagnostics &diagnostics) {
  for (const Selector &selector : selectors)
    if (selector.text == "blocks" && !checkBlocks(module, selector, diagnostics))
      return {};
  return select(module, selectors, false, diagnostics).layers;
}

} // namespace willfit
