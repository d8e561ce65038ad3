// Text from another format, made safe to stand in a model file.
#pragma once

#include "Support/Text.h"

#include <llvm/ADT/StringSet.h>

namespace willfit {

/// Hands out names of the language that are as near as they can be to the original, each once.
class NameScope {
public:
  /// Keeps a name that the generated code needs, such as a function's, from being hidden.
  void reserve(StringRef name) { taken.insert(name); }
  /// `conv1/conv` becomes `conv1_conv`, and if that is taken, `conv1_conv_1`.
  std::string claim(StringRef original);

private:
  llvm::StringMap<size_t> repeats;
  llvm::StringSet<> taken{"and",   "batch", "break", "continue", "del",    "elif",     "else",
                          "False", "false", "for",   "if",       "import", "in",       "is",
                          "None",  "not",   "or",    "pass",     "True",   "training", "true",
                          "with",  "_",     "F",     "nn",       "math",   "torch"};
};

} // namespace willfit
