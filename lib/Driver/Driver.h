// The command line. This library alone reads files, writes output and picks the exit status.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

/// `arguments` begin with the program's name. Gives the exit status.
int runDriver(ArrayRef<const char *> arguments, StringRef version);

} // namespace willfit
