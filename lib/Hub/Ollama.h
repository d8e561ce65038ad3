// A model in Ollama's local store, which is only read.
//
//   manifests/HOST/NAMESPACE/MODEL/TAG    JSON that lists its layers
//   blobs/sha256-DIGEST                   each layer
#pragma once

#include "Support/LLVM.h"

#include <llvm/Support/Error.h>

#include <map>

namespace willfit::hub {

struct OllamaModel {
  /// Paths of GGUF files. There may be no projector.
  std::string weights;
  std::string projector;
  std::vector<std::string> adapters;
  /// The Modelfile's `PARAMETER`s that are integers.
  std::map<std::string, int64_t> parameters;
};

/// `[[HOST/]NAMESPACE/]MODEL[:TAG]`.
bool isOllamaName(StringRef name);
bool isInOllamaStore(StringRef name);
/// An error is a clause.
llvm::Expected<OllamaModel> findOllamaModel(StringRef name);

} // namespace willfit::hub
