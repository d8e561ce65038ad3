// Running `willfit-hub`, which does all the fetching.
#pragma once

#include "Support/LLVM.h"

#include <llvm/Support/Error.h>

namespace willfit::hub {

/// What it printed. An error is its reason, which completes "cannot read NAME from the Hub: ".
llvm::Expected<std::string> runFetcher(ArrayRef<StringRef> arguments);

} // namespace willfit::hub
