// Regular expressions as configs and recipes write them.
#pragma once

#include "Support/LLVM.h"

#include <llvm/Support/Regex.h>

namespace willfit {

/// The pattern is Python's, whose commonest classes POSIX spells otherwise.
llvm::Regex pythonRegex(StringRef pattern);

} // namespace willfit
