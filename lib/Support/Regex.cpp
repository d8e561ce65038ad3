#include "Support/Regex.h"

namespace willfit {

llvm::Regex pythonRegex(StringRef pattern) {
  std::string posix;
  bool isInClass = false;
  while (!pattern.empty()) {
    if (StringRef members = pattern.consume_front("\\d")   ? "0-9"
                            : pattern.consume_front("\\w") ? "A-Za-z0-9_"
                                                           : "";
        !members.empty()) {
      posix += isInClass ? members.str() : fmt::format("[{}]", members);
      continue;
    }
    StringRef token = pattern.take_front(pattern.starts_with("\\") ? 2 : 1);
    pattern = pattern.drop_front(token.size());
    posix += token;
    if (token == "[" || token == "]")
      isInClass = token == "[";
    // Neither a group that captures nothing nor a lazy repetition changes what matches.
    else if (!isInClass && (token == "(" || token == "*" || token == "+"))
      pattern.consume_front(token == "(" ? "?:" : "?");
  }
  return {posix};
}

} // namespace willfit
