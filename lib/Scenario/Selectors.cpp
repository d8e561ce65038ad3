#include "Scenario/Selectors.h"

#include "IR/Structure.h"
#include "Support/Regex.h"
#include "Support/Text.h"

#include <llvm/ADT/MapVector.h>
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

/// `blocks[-2:]`, `blocks[1::2]` or `blocks[:4].mlp`, with Python's slice of each stack of blocks.
static std::vector<LayerId> slicedBlocks(const Module &module, StringRef text) {
  if (!text.consume_front("blocks[") || !text.contains(':') || !text.contains(']'))
    return {};
  auto [slice, inside] = text.split(']');
  std::array<int32_t, 3> bounds{0, INT32_MAX, 1};
  for (int32_t &bound : bounds) {
    StringRef part;
    std::tie(part, slice) = slice.split(':');
    if (!part.empty() && part.getAsInteger(10, bound))
      return {};
  }
  auto [start, stop, step] = bounds;
  if (step < 1 || !slice.empty())
    return {};
  llvm::MapVector<size_t, std::vector<LayerId>> stacks;
  for (LayerId block : repeatedBlocks(module))
    stacks[module.layers[block].parent.index].push_back(block);
  std::vector<LayerId> found;
  for (const std::vector<LayerId> &stack : llvm::make_second_range(stacks)) {
    auto placeOf = [count = static_cast<int64_t>(stack.size())](int64_t bound) {
      return std::clamp<int64_t>(bound < 0 ? bound + count : bound, 0, count);
    };
    for (int64_t at = placeOf(start); at < placeOf(stop); at += step) {
      LayerId block = stack[static_cast<size_t>(at)];
      if (inside.empty()) {
        found.push_back(block);
        continue;
      }
      // The globs point into this text.
      std::string path = module.layers[block].path + inside.str();
      PathPattern pattern(path);
      findOutermost(
          module, block, [&](LayerId id) { return pattern.matches(module.layers[id].path); },
          found);
    }
  }
  return found;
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
        selector.text == "blocks" ? repeatedBlocks(module) : slicedBlocks(module, selector.text);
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

static std::vector<WeightId> weightsMeant(const Module &module, StringRef text, SourceRange range,
                                          Diagnostics &diagnostics) {
  if (!text.consume_front("re:")) {
    Selection selection = select(module, Selector{text.str(), range}, true, diagnostics);
    for (LayerId layer : selection.layers)
      llvm::append_range(selection.weights, module.weightsUnder(layer));
    return selection.weights;
  }
  llvm::Regex regex = pythonRegex(fmt::format("^({})", text));
  if (std::string error; !regex.isValid(error)) {
    diagnostics.report(Diag::InvalidSetting, range,
                       fmt::format("cannot read the pattern `{}`: {}", printable(text), error));
    return {};
  }
  std::vector<WeightId> found;
  for (auto [index, weight] : llvm::enumerate(module.weights))
    if (regex.match(module.nameOf(weight)))
      found.emplace_back(index);
  return found;
}

std::vector<bool> selectWeights(const Module &module, ArrayRef<Selector> selectors,
                                Diagnostics &diagnostics) {
  std::vector<bool> isMeant(selectors.empty() ? 0 : module.weights.size());
  for (const Selector &selector : selectors) {
    StringRef text = selector.text;
    bool isException = text.consume_front("!");
    for (WeightId weight : weightsMeant(module, text, selector.range, diagnostics))
      isMeant[weight.index] = !isException;
  }
  return isMeant;
}

void warnOfIdleExceptions(Module &module, ArrayRef<Selector> selectors, Diagnostics &diagnostics) {
  for (const Selector &selector : selectors)
    if (StringRef text = selector.text;
        text.starts_with("!re:") && !diagnostics.hasErrors() &&
        weightsMeant(module, text.drop_front(), selector.range, diagnostics).empty()) {
      std::string clause =
          fmt::format("the pattern `{}` matches no weight", printable(text.split(':').second));
      diagnostics.report(Diag::UnmatchedName, selector.range, clause);
      // The real model's names may differ, and then more of it trains.
      module.doubts.push_back(std::move(clause));
    }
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
