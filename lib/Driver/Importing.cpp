#include "Driver/Importing.h"

#include "Driver/ConfigTrace.h"
#include "Driver/Files.h"
#include "Driver/Status.h"
#include "Format/Formatter.h"
#include "Hub/Hub.h"
#include "Import/Import.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>

namespace willfit {

namespace fs = llvm::sys::fs;

std::string formatted(const std::string &text) {
  SourceManager sources;
  Diagnostics diagnostics;
  return formatSource(sources.add("", text), diagnostics).value_or(text);
}

static std::optional<std::string> translate(ForeignFile file, StringRef shownAs,
                                            RemoteCode remoteCode) {
  file.trace = [&](StringRef reason) { return traceConfig(file, shownAs, reason, remoteCode); };
  try {
    std::optional<std::string> text = importModel(file);
    return text ? std::optional(formatted(*text)) : std::nullopt;
  } catch (const ImportError &error) {
    throw UsageError{fmt::format("cannot import `{}`: {}", shownAs, error.message)};
  }
}

ModelText readModel(StringRef model, RemoteCode remoteCode) {
  // A word with no `org/` is more likely a mistyped file or command than one of the oldest names.
  llvm::Expected<std::string> resolved =
      model.split('@').first.contains('/') ? hub::resolve(model) : model.str();
  if (!resolved)
    throw UsageError{llvm::toString(resolved.takeError())};
  std::string path = hub::findConfig(*resolved).value_or(*resolved);
  StringRef shownAs = *resolved == model ? StringRef(path) : model;
  // A file is mapped and not read, since one with weights can be far past the limit on text.
  if (path != "-" && fs::is_regular_file(path))
    if (auto mapped = llvm::MemoryBuffer::getFile(path, false, /*RequiresNullTerminator=*/false)) {
      std::optional<std::string> text =
          translate({path, (*mapped)->getBuffer()}, shownAs, remoteCode);
      return {text ? *text : readInput(path), text.has_value()};
    }
  std::string bytes = readInput(path);
  std::optional<std::string> text = translate({path, bytes}, shownAs, remoteCode);
  return {text.value_or(bytes), text.has_value()};
}

} // namespace willfit
