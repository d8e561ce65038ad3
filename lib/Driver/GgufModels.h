// GGUF models by name: on the Hub, and in Ollama's store. See docs/hub.md.
#pragma once

#include "Hub/GgufRepository.h"

namespace willfit {

struct GgufFiles {
  /// `hf.co/org/repo:Q4_K_M` or `ollama:llama3.1:8b`, from which the command to run is made.
  std::string name;
  std::string path;
  /// Empty if it has none.
  std::string projector = {};
};

/// What Ollama calls the model, if the argument is one of Ollama's.
std::optional<StringRef> ollamaNameOf(StringRef model);

/// `org/name` for a repository's address; anything else as it is.
std::string hubNameOf(StringRef model);

// These throw UsageError.

/// A repository's GGUF models, any of which may be fetched.
class GgufShelf {
public:
  /// Nothing unless the argument names a repository of GGUF files, and none of them.
  static std::optional<GgufShelf> openWhole(StringRef model);
  explicit GgufShelf(const hub::GgufName &name);
  GgufShelf(hub::GgufName name, hub::GgufRepository repository);

  GgufFiles fetch(const hub::Quantization &quantization, bool wantsProjector) const;
  /// The one that the name means.
  const hub::Quantization &only() const;

  hub::GgufName name;
  std::vector<hub::Quantization> quantizations;

private:
  [[noreturn]] void refuse(StringRef reason) const;

  hub::GgufRepository repository;
};

/// Nothing for a path, or for a name that is not a GGUF model's.
std::optional<GgufFiles> findGguf(StringRef model, bool wantsProjector);
/// Of a model that has been imported, over all its parts.
int64_t tensorBytesAt(StringRef path);
/// A path as it is; for a file on the Hub, the path of its header.
std::string findProjector(StringRef projector);

} // namespace willfit
