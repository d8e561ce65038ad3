// Reading the models that the command line names, and writing results.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

// Each of these throws UsageError.

/// The bytes of a file, of `zoo:NAME`, or of standard input for `-`.
std::string readInput(StringRef path);
/// Replaces each folder by the .wf files under it, in order, passing over hidden folders.
std::vector<std::string> expandFolders(ArrayRef<std::string> paths);
/// The recipes that name a model, at `path` or under it. What cannot be read is kept, to be
/// reported.
std::vector<std::string> findRecipes(const std::string &path);
/// Throws if `-o` names `input`, which the message calls `what`, or any recipe.
void refuseToOverwrite(StringRef outputPath, StringRef input, StringRef what);
/// To standard output if `path` is empty. A file is replaced whole or not at all, and keeps
/// its mode, its owner if it can, and the symbolic links to it.
void writeOutput(StringRef path, function_ref<void(raw_ostream &)> write);

} // namespace willfit
