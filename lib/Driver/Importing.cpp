#include "Driver/Importing.h"

#include "Driver/Files.h"
#include "Driver/Status.h"
#include "Format/Formatter.h"
#include "Import/Import.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>

namespace willfit {

namespace fs = llvm::sys::fs;

std::string formatted(const std::string &text) {
  SourceManager sources;
  Diagnostics diagnostics;
  return formatSource(sources.add("", text), diagnostics).value_or(text);
}

static std::optional<std::string> translate(const ForeignFile &file) {
  try {
    std::optional<std::string> text = importModel(file);
    return text ? std::optional(formatted(*text)) : std::nullopt;
  } catch (const ImportError &error) {
    throw UsageError{fmt::format("cannot import `{}`: {}", file.path, error.message)};
  }
}

ModelText readModel(StringRef path) {
  llvm::SmallString<128> config(path);
  llvm::sys::path::append(config, "config.json");
  if (fs::is_directory(path) && fs::exists(config))
    path = config;
  // A file is mapped and not read, since one with weights can be far past the limit on text.
  if (path != "-" && fs::is_regular_file(path))
    if (auto mapped = llvm::MemoryBuffer::getFile(path, false, /*RequiresNullTerminator=*/false)) {
      std::optional<std::string> text = translate({path, (*mapped)->getBuffer()});
      return {text ? *text : readInput(path), text.has_value()};
    }
  std::string bytes = readInput(path);
  std::optional<std::string> text = translate({path, bytes});
  return {text.value_or(bytes), text.has_value()};
}

} // namespace willfit
