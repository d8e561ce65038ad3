// A Hugging Face `config.json`, as transformers 5.17 reads it.
#pragma once

#include "Import/Import.h"

#include <llvm/Support/JSON.h>

namespace willfit {

/// A file that holds a copy of the config's head, on a backbone of the zoo; or, if the zoo lacks
/// the class, what `trace` gives. Throws ImportError.
std::string importHuggingFace(const llvm::json::Object &json, const ConfigTracer &trace);

} // namespace willfit
