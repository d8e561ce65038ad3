// The files that lie beside a config, each of which can change what is loaded.
#pragma once

#include "Import/Import.h"

#include <llvm/Support/JSON.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit::huggingface {

/// Imports a config with what its folder says of quantization and of the weights, and with the
/// file's adapter. Throws ImportError.
std::string importWithFolder(llvm::json::Object config, const ForeignFile &file);

/// The files of one folder. A name that leads out of it, or to no plain file, is absent.
class Folder {
public:
  Folder(llvm::vfs::FileSystem &files, StringRef path) : files(files), path(path) {}

  /// Mapped, so that gigabytes cost nothing until they are read. Null if it is absent.
  std::unique_ptr<llvm::MemoryBuffer> open(StringRef name) const;
  /// Nothing if it is absent. Throws ImportError if it is no JSON object.
  std::optional<llvm::json::Object> readJson(StringRef name) const;

private:
  llvm::vfs::FileSystem &files;
  std::string path;
};

} // namespace willfit::huggingface
