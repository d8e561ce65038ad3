// JSON as Python writes it and editors save it.
#pragma once

#include "Support/LLVM.h"

#include <llvm/Support/JSON.h>

namespace willfit {

/// Whether the text begins as a JSON object or array does, which no model file can.
bool looksLikeJson(StringRef bytes);

/// Takes any encoding that a model file may have. `NaN` and `Infinity` become null. Throws
/// ImportError.
llvm::json::Value parseJson(StringRef bytes);
/// The same, for a file that must hold an object.
llvm::json::Object parseJsonObject(StringRef bytes);

} // namespace willfit
