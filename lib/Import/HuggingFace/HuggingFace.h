// A Hugging Face `config.json`, as transformers 5.17 reads it.
#pragma once

#include "Import/HuggingFace/Remarks.h"
#include "Import/Import.h"

#include <llvm/Support/JSON.h>

namespace willfit {

/// What other files add to a config's import.
struct ConfigAdditions {
  huggingface::Remarks remarks;
  /// A value for the setting, or empty.
  std::string lora;
};

/// A file that holds a copy of the config's head, on a backbone of the zoo; or, if the zoo lacks
/// the class, what `trace` gives. Throws ImportError.
std::string importHuggingFace(const llvm::json::Object &json, const ConfigTracer &trace,
                              const ConfigAdditions &additions);

} // namespace willfit
