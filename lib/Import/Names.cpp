#include "Import/Names.h"

#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

std::string NameScope::claim(StringRef original) {
  constexpr size_t LongestName = 200;
  std::string stem;
  for (char c : original.take_front(LongestName))
    if (llvm::isAlnum(c) || c == '_')
      stem += c;
    else if (!stem.empty() && stem.back() != '_')
      stem += '_';
  if (stem.empty() || llvm::isDigit(stem.front()))
    stem.insert(stem.begin(), 'n');
  std::string name = stem;
  for (size_t &count = repeats[stem]; !taken.insert(name).second;)
    name = fmt::format("{}_{}", stem, ++count);
  return name;
}

} // namespace willfit
