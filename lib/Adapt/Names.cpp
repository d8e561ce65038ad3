#include "Adapt/Names.h"

#include "Support/Diagnostic.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

namespace willfit {

bool endsWithName(StringRef path, StringRef name) {
  return path.consume_back(name) && (path.empty() || path.ends_with("."));
}

bool containsPattern(StringRef text, StringRef pattern) {
  for (StringRef literal : llvm::split(pattern, '*')) {
    size_t at = text.find(literal);
    if (at == StringRef::npos)
      return false;
    text = text.drop_front(at + literal.size());
  }
  return true;
}

static bool isNumber(StringRef part) { return !part.empty() && llvm::all_of(part, llvm::isDigit); }

LayerList::LayerList(ArrayRef<std::string> names, ArrayRef<std::string> weights)
    : isCovered(weights.size()) {
  if (names.empty())
    return;
  // A config may list each of a hundred blocks' layers, and such a name need meet only its block.
  llvm::StringMap<std::vector<size_t>> byNumber;
  std::vector<std::string> dotted;
  for (auto [index, path] : llvm::enumerate(weights)) {
    dotted.push_back("." + path + ".");
    for (StringRef part : llvm::split(path, '.'))
      if (isNumber(part))
        byNumber[part].push_back(index);
  }
  const auto all = llvm::to_vector(llvm::seq(weights.size()));
  auto layerOf = [&](size_t index) { return StringRef(weights[index]).rsplit('.').first; };
  auto cover = [&](ArrayRef<size_t> candidates, auto matches) {
    bool isFound = false;
    for (size_t index : llvm::make_filter_range(candidates, matches))
      isCovered[index] = isFound = true;
    return isFound;
  };
  for (StringRef name : names) {
    bool isFound = false;
    if (StringRef pattern = name; pattern.consume_front("re:")) {
      llvm::Regex regex = pythonRegex("^(" + pattern.str() + ")");
      if (!regex.isValid())
        fail(Diag::InvalidSetting, "cannot read the pattern `{}`", pattern);
      // A checkpoint has each of a stack of experts as a layer: `experts.0.down_proj`.
      isFound = cover(all, [&](size_t index) {
        auto [layer, weight] = StringRef(weights[index]).rsplit('.');
        return regex.match(layer) ||
               (layer.ends_with("experts") && regex.match(fmt::format("{}.0.{}", layer, weight)));
      });
    } else {
      SmallVector<StringRef> parts(llvm::split(name, '.'));
      const StringRef *number = llvm::find_if(parts, isNumber);
      ArrayRef<size_t> candidates =
          number == parts.end() ? ArrayRef(all) : ArrayRef(byNumber[*number]);
      std::string wanted = fmt::format(".{}.", name);
      // transformers also takes the last characters of a layer's path, as `proj` is of `q_proj`.
      isFound =
          cover(candidates, [&](size_t index) { return containsPattern(dotted[index], wanted); }) ||
          cover(candidates,
                [&](size_t index) { return !name.empty() && layerOf(index).ends_with(name); });
    }
    if (!isFound)
      unmatched.push_back(name);
  }
}

} // namespace willfit
