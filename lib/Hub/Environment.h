// huggingface_hub's environment variables, with its defaults and its older names for them.
#pragma once

#include "Support/LLVM.h"

namespace willfit::hub {

/// Empty if it is not set.
std::string variable(StringRef name);

/// huggingface_hub's own cache, which is only read.
std::string hubCacheFolder();
/// Where huggingface_hub has other libraries keep their files.
std::string assetsFolder();
/// Where llama.cpp kept its downloads, before it shared huggingface_hub's cache.
std::string llamaCacheFolder();
/// The variable that forbids the network, if one does.
StringRef offlineVariable();
/// With no `/` at its end.
std::string endpoint();

struct Token {
  /// Empty if the user has none.
  std::string secret;
  /// The variable or the file, for messages.
  std::string source;
};

Token findToken();

} // namespace willfit::hub
