// The front door for other formats. An importer writes the language, so that analysing a source and
// analysing its import are one and the same.
#pragma once

#include "Support/LLVM.h"

namespace llvm::vfs {
class FileSystem;
} // namespace llvm::vfs

namespace willfit {

/// Has Python write the models that the file describes, the root last. `reason` says why nothing
/// else can, as an ImportError would.
using ConfigTracer = std::function<std::string(StringRef reason)>;

struct ForeignFile {
  StringRef path;
  /// Mapped, and perhaps gigabytes of weights: touch no more of it than is needed.
  StringRef bytes;
  /// Empty where no program may be run.
  ConfigTracer trace = {};
  /// Where the files beside it are read; null if none may be.
  llvm::vfs::FileSystem *files = nullptr;
  /// The contents of a peft `adapter_config.json` to put on the model, if any.
  StringRef adapter = {};
  /// The path of a GGUF model's multimodal projector, if any.
  StringRef projector = {};
};

/// The file cannot be imported. The message completes "cannot import `PATH`: ".
struct ImportError {
  std::string message;
};

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args &&...args) {
  throw ImportError{fmt::format(format, std::forward<Args>(args)...)};
}

/// The model in willfit's language, or nothing if the file is in it already. The format is told by
/// the contents. Throws ImportError.
std::optional<std::string> importModel(const ForeignFile &file);

} // namespace willfit
