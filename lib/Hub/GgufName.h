// How a GGUF model on the Hub is named, and what its files' names say.
#pragma once

#include "Hub/Name.h"

namespace willfit::hub {

struct GgufName {
  std::string repository;
  std::string revision = "main";
  /// At most one of these is set. The tag `latest` is the repository's default.
  std::string tag = {};
  std::string file = {};
  /// It began with the Hub's host, and so is no path.
  bool hasHost = false;

  Name name() const { return {repository, revision}; }
  /// With `hf.co/`, and as `parseGgufName` reads it.
  std::string text() const;
};

/// `org/repo`, `org/repo:Q4_K_M` or `org/repo/file.gguf`, with any `@revision` after the
/// repository; or the address of one of them.
std::optional<GgufName> parseGgufName(StringRef text);
/// `Q4_K_M`, `UD-IQ1_S`, `BF16`; empty if the file's name has none.
std::string quantizationOf(StringRef file);

/// One model: a file, or the parts of a split one.
struct Quantization {
  /// What names it alone among its repository's; empty if only its file does.
  std::string tag;
  std::vector<std::string> parts;
};

/// Projectors and importance matrices are left out.
std::vector<Quantization> quantizationsAmong(ArrayRef<std::string> files);
/// Those that the name could mean.
std::vector<Quantization> matching(ArrayRef<Quantization> all, const GgufName &name);
/// The one that llama.cpp would fetch with that file; empty if there is none.
std::string projectorFor(StringRef file, ArrayRef<std::string> files);
/// For `x-00002-of-00003.gguf`, `x`; for `x.gguf`, `x`.
StringRef stemOf(StringRef file);

} // namespace willfit::hub
