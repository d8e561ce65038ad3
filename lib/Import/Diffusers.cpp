#include "Import/Diffusers.h"

#include "Import/Json.h"

namespace willfit {

bool isOfDiffusers(const llvm::json::Object &json) {
  return !json.get("model_type") && json.getString("_class_name");
}

/// A part is a library and a class, or two nulls.
static std::vector<std::string> modelsInIndex(const llvm::json::Object &json) {
  std::vector<std::string> models;
  for (StringRef name :
       {"unet", "transformer", "vae", "text_encoder", "text_encoder_2", "text_encoder_3"})
    if (const llvm::json::Array *pair = json.getArray(name);
        pair && pair->size() == 2 && pair->back().getAsString())
      models.push_back(name.str());
  return models;
}

std::string importPipeline(const llvm::json::Object &json, const ConfigTracer &trace) {
  if (modelsInIndex(json).empty())
    refuse("it is of diffusers, but lists no UNet, transformer, VAE or text encoder; name the "
           "pipeline's folder, which has `model_index.json`");
  constexpr StringRef Reason = "it is a pipeline of diffusers";
  if (!trace)
    refuse("{}, which needs Python", Reason);
  return trace(Reason);
}

std::vector<std::string> pipelineModels(StringRef bytes) {
  llvm::json::Value json = parseJson(bytes);
  const llvm::json::Object *index = json.getAsObject();
  return index && isOfDiffusers(*index) ? modelsInIndex(*index) : std::vector<std::string>();
}

} // namespace willfit
