// The `model_index.json` of a diffusers pipeline.
#pragma once

#include "Import/Import.h"

#include <llvm/Support/JSON.h>

namespace willfit {

/// A pipeline's index, or the config of one of its parts.
bool isOfDiffusers(const llvm::json::Object &json);

/// Throws ImportError.
std::string importPipeline(const llvm::json::Object &json, const ConfigTracer &trace);

/// The parts that have weights and make the image, each in the folder of its name. There are none
/// if the JSON is not a pipeline's index. Throws ImportError.
std::vector<std::string> pipelineModels(StringRef bytes);

} // namespace willfit
