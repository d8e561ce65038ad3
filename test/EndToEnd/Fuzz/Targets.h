// What the fuzzers run. A target returns if all is well, whatever the input, and aborts if not.
#pragma once

#include "Support/LLVM.h"

namespace willfit {
class Workspace;
} // namespace willfit

namespace willfit::test {

struct FuzzTarget {
  StringRef name;
  void (*run)(StringRef bytes);
  /// Its inputs are made of words and numbers.
  bool isText;
};

/// Exits, and lists the targets, if there is none of that name.
const FuzzTarget &findTarget(StringRef name);

void require(bool holds, StringRef problem);
/// Runs every pass and report. Each of the letters stands for a flag, and `?` for what `fit` does.
void analyzeLoaded(Workspace &workspace, StringRef letters);
void fuzzRecipe(StringRef bytes);

} // namespace willfit::test
