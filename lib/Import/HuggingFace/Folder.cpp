#include "Import/HuggingFace/Folder.h"

#include "Import/HuggingFace/Adapter.h"
#include "Import/HuggingFace/HuggingFace.h"
#include "Import/HuggingFace/QuantizationConfig.h"
#include "Import/HuggingFace/WeightCheck.h"
#include "Import/Json.h"

#include <llvm/Support/Path.h>

namespace willfit::huggingface {

std::unique_ptr<llvm::MemoryBuffer> Folder::open(StringRef name) const {
  llvm::SmallString<128> whole(path);
  llvm::sys::path::append(whole, name);
  llvm::ErrorOr<llvm::vfs::Status> status = files.status(whole);
  if (name != llvm::sys::path::filename(name) || !status || !status->isRegularFile())
    return nullptr;
  auto buffer = files.getBufferForFile(whole, -1, /*RequiresNullTerminator=*/false);
  if (!buffer)
    refuse("{}", buffer.getError().message());
  return std::move(*buffer);
}

std::optional<llvm::json::Object> Folder::readJson(StringRef name) const {
  std::unique_ptr<llvm::MemoryBuffer> buffer = open(name);
  if (!buffer)
    return std::nullopt;
  return parseJsonObject(buffer->getBuffer());
}

/// Some libraries keep their settings in a file of their own. The config's own section goes first.
static void addQuantizationFile(llvm::json::Object &config, const Folder &folder,
                                Remarks &remarks) {
  constexpr StringRef Key = "quantization_config";
  if (Config(config).has(Key) || Config(config).section("text_config").has(Key))
    return;
  for (auto [name, method] : {std::pair{"hf_quant_config.json", "modelopt"},
                              {"quantize_config.json", "gptq"},
                              {"quant_config.json", "awq"}})
    try {
      std::optional<llvm::json::Object> keys = folder.readJson(name);
      if (!keys)
        continue;
      llvm::json::Object *inner = keys->getObject("quantization");
      llvm::json::Object section = std::move(inner ? *inner : *keys);
      section.try_emplace("quant_method", method);
      config[Key] = std::move(section);
      Remarks unused;
      readQuantization(Config(config), unused);
      return;
    } catch (const ImportError &error) {
      config.erase(Key);
      remarks.note(fmt::format("`{}` is not applied, so the weights count in full: {}.", name,
                               error.message));
    }
}

std::string importWithFolder(llvm::json::Object config, const ForeignFile &file) {
  ConfigAdditions additions;
  // Under another name, a config may be one of many in its folder.
  if (file.files && llvm::sys::path::filename(file.path) == "config.json") {
    Folder folder(*file.files, llvm::sys::path::parent_path(file.path));
    addQuantizationFile(config, folder, additions.remarks);
    checkWeights(config, folder, file.trace, additions.remarks);
  }
  if (!file.adapter.empty()) {
    additions.lora = writeLora(file.adapter);
    chooseHead(config, file.adapter);
  }
  return importHuggingFace(config, file.trace, additions);
}

} // namespace willfit::huggingface
