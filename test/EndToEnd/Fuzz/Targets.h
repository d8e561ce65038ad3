// What the fuzzers run. A target returns if all is well, whatever the input, and aborts if not.
#pragma once

#include "Support/LLVM.h"

namespace willfit::test {

struct FuzzTarget {
  StringRef name;
  void (*run)(StringRef bytes);
  /// Its inputs are made of words and numbers.
  bool isText;
};

/// Exits, and lists the targets, if there is none of that name.
const FuzzTarget &findTarget(StringRef name);

} // namespace willfit::test
