#include "Support/JsonGuards.h"

#include <cmath>

namespace willfit {

bool nestsDeeperThan(llvm::StringRef json, size_t limit) {
  size_t depth = 0;
  bool isInString = false;
  for (size_t at = 0; at < json.size() && depth <= limit; ++at) {
    if (isInString && json[at] == '\\')
      ++at;
    else if (json[at] == '"')
      isInString = !isInString;
    else if (!isInString && (json[at] == '[' || json[at] == '{'))
      ++depth;
    else if (!isInString && depth > 0 && (json[at] == ']' || json[at] == '}'))
      --depth;
  }
  return depth > limit;
}

bool avoidIntegerOverflow(llvm::json::Value &value) {
  constexpr double Edge = 0x1p63;
  bool isChanged = false;
  if (llvm::json::Array *array = value.getAsArray()) {
    for (llvm::json::Value &item : *array)
      isChanged |= avoidIntegerOverflow(item);
  } else if (llvm::json::Object *object = value.getAsObject()) {
    for (auto &member : *object)
      isChanged |= avoidIntegerOverflow(member.second);
  } else if (!value.getAsUINT64() && value.getAsNumber() == Edge) {
    value = std::nextafter(Edge, 2 * Edge);
    isChanged = true;
  }
  return isChanged;
}

} // namespace willfit
