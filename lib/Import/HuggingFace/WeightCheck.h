// Holds the model that a config describes against the weights that lie beside it.
#pragma once

#include "Import/HuggingFace/Folder.h"
#include "Import/HuggingFace/HuggingFace.h"

namespace willfit::huggingface {

/// Adds a note if the files hold less than the model, and a doubt if they hold more. A config that
/// names no dtype gets theirs, as it does in `from_pretrained`.
void checkWeights(llvm::json::Object &config, const Folder &folder, const ConfigTracer &trace,
                  Remarks &remarks);

} // namespace willfit::huggingface
