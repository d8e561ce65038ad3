// A config's `quantization_config`, as a value of the `quantize` setting.
#pragma once

#include "Import/HuggingFace/Config.h"
#include "Import/HuggingFace/Remarks.h"

namespace willfit::huggingface {

struct Quantization {
  /// Empty if there is none, or if it cannot be applied.
  std::string setting;
  /// Of the weights that it leaves alone, for a config that names none.
  StringRef usualDType = "float32";
};

/// Whatever is left out gets a note.
Quantization readQuantization(const Config &config, Remarks &remarks);

} // namespace willfit::huggingface
