// peft's `adapter_config.json`. Each function takes its contents, and throws ImportError.
#pragma once

#include "Import/Import.h"

#include <llvm/Support/JSON.h>

namespace willfit::huggingface {

struct BaseModel {
  /// A path, or a name on the Hub.
  std::string name;
  /// Empty for the latest.
  std::string revision;
};

/// Nothing if the file is no adapter's config.
std::optional<BaseModel> findBaseModel(const ForeignFile &file);

/// As a value of the `lora` setting.
std::string writeLora(StringRef adapter);

/// peft loads the base with the class for the adapter's task, whatever the base's config names.
void chooseHead(llvm::json::Object &base, StringRef adapter);

} // namespace willfit::huggingface
