// `import --torch`, which has the Python package trace a module. Nothing else runs a user's code.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// The module in willfit's language. Prints the tracer's warnings, and throws UsageError.
std::string traceTorchModule(StringRef target, ArrayRef<std::string> inputTypes);

} // namespace willfit
