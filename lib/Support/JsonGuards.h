// What LLVM's JSON parser does not guard against.
#pragma once

#include <llvm/Support/JSON.h>

namespace willfit {

/// The parser recurses with no limit of its own, so ask this first.
bool nestsDeeperThan(llvm::StringRef json, size_t limit);

/// LLVM takes the float 2⁶³ for an integer, and overflows in converting it. This makes each one
/// the next float up, and says whether there was any. The value's depth must have been bounded.
bool avoidIntegerOverflow(llvm::json::Value &value);

} // namespace willfit
