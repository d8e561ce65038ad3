#include "Scenario/Selectors.h"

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

void findOutermost(const Module &module, LayerId id, function_ref<bool(LayerId)> matches,
                   std::vector<LayerId> &found) {
  if (matches(id))
    found.push_back(id);
  else
    for (LayerId child : module.layers[id].children)
      findOutermost(module, child, matches, found);
}

} // namespace

/// The outermost layers with parts whose type recurs; failing those, whatever a loop or a list
/// of the root repeats.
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
  using Choice = std::pair<Rule, int>;
  std::vector<LayerId> found;
  for (auto [rule, least] :
       {Choice(isNumberedBlock, 2), Choice(isOnlyBlock, 1), Choice(isBlockType, 2),
        Choice(isNumberedGroup, 2), Choice(isNumbered, 2)}) {
    findOutermost(
        module, RootLayer,
        [&](LayerId id) {
          const Layer &layer = module.layers[id];
          return layer.parent && counts[layer.type] >= least && rule(layer);
        },
        found);
    if (!found.empty())
      break;
  }
  return found;
}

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

} // namespace willfit
