// The command line. This library alone reads files, writes output and picks the exit status.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// For each thread that analyses. The limits on nesting multiply, and at their worst need more
/// stack than a process starts with.
constexpr unsigned StackBytes = 512U << 20;

/// `arguments` begin with the program's name. Gives the exit status.
int runDriver(ArrayRef<const char *> arguments, StringRef version);

} // namespace willfit
