#include "Import/Import.h"

#include "Import/Diffusers.h"
#include "Import/Gguf/Gguf.h"
#include "Import/Gguf/Header.h"
#include "Import/HuggingFace/Folder.h"
#include "Import/Json.h"
#include "Import/Keras/Keras.h"
#include "Import/Onnx/Onnx.h"

namespace willfit {

static std::string importJson(const ForeignFile &file) {
  llvm::json::Value json = parseJson(file.bytes);
  if (!json.getAsObject())
    refuse("it is JSON, but not an object");
  if (json.getAsObject()->get("model_type"))
    return huggingface::importWithFolder(std::move(*json.getAsObject()), file);
  if (!file.adapter.empty())
    refuse("an adapter's base must be a transformers config, which has `model_type`");
  if (isOfDiffusers(*json.getAsObject()))
    return importPipeline(*json.getAsObject(), file.trace);
  if (keras::isModelConfig(*json.getAsObject()))
    return keras::importConfig(*json.getAsObject());
  refuse("it is JSON, but neither a Hugging Face config, which has `model_type`, nor a Keras "
         "model, which has `class_name`");
}

/// These would give a screenful of syntax errors that miss the point.
static void refuseLookalikes(const ForeignFile &file) {
  auto endsWithAny = [&](ArrayRef<StringRef> endings) {
    return llvm::any_of(endings, [&](StringRef ending) { return file.path.ends_with(ending); });
  };
  if (endsWithAny({".py", ".ipynb"}))
    refuse("Python is run only on request; use `willfit import --torch 'module:Model()'`");
  if (endsWithAny({".pt", ".pth", ".ckpt", ".bin", ".safetensors"}))
    refuse("it holds weights and not a model; name its `config.json`, or use `willfit import "
           "--torch`");
  if (file.path.ends_with(".json") && !file.bytes.empty())
    refuse("it does not begin with `{{`; JSON allows no comment or other text before that");
  if (file.bytes.starts_with("version https://git-lfs"))
    refuse("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
  if (endsWithAny({".gguf", ".onnx", ".h5", ".hdf5", ".keras", ".json"}))
    refuse("{}", file.bytes.empty() ? "it is empty" : "its contents are not what its name says");
}

std::optional<std::string> importModel(const ForeignFile &file) {
  if (gguf::isGguf(file.bytes))
    return gguf::importGguf(file);
  if (!file.path.ends_with(".ipynb") && looksLikeJson(file.bytes))
    return importJson(file);
  if (keras::isHdf5(file.bytes))
    return keras::importHdf5(file);
  if (keras::isArchive(file.bytes))
    return keras::importArchive(file);
  if (looksLikeOnnx(file.bytes))
    return importOnnx(file);
  refuseLookalikes(file);
  return std::nullopt;
}

} // namespace willfit
