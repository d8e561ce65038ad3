// `import --torch` and `import --script`, which have the Python package trace a module or a
// training script. Nothing else runs a user's code.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// The module in willfit's language. Prints the tracer's warnings, and throws UsageError.
std::string traceTorchModule(StringRef target, ArrayRef<std::string> inputTypes);
/// The same for a script. The text names its lines by paths from the folder of `outputPath`.
std::string traceScript(StringRef script, ArrayRef<std::string> arguments, StringRef outputPath);

} // namespace willfit
