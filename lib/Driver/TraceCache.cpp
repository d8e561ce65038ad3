#include "Driver/TraceCache.h"

#include "Driver/Files.h"
#include "Driver/Session.h"
#include "Driver/Status.h"
#include "Import/Import.h"
#include "Import/Json.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/SHA256.h>

namespace willfit {

namespace fs = llvm::sys::fs;

/// A folder's changes when a package is installed in it.
static std::string stampOf(StringRef path) {
  fs::file_status status;
  if (fs::status(path, status))
    return "absent";
  return fmt::format("{} {}", status.getSize(),
                     status.getLastModificationTime().time_since_epoch().count());
}

TraceCache::TraceCache(ArrayRef<std::string> inputs) {
  llvm::SHA256 hash;
  for (const std::string &input : inputs)
    hash.update(fmt::format("{}:{}", input.size(), input));
  llvm::SmallString<128> folder;
  if (llvm::sys::path::cache_directory(folder))
    path = fmt::format("{}/willfit/traces/{}.json", folder.str(), llvm::toHex(hash.final(), true));
}

std::optional<std::string> TraceCache::read() const {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return std::nullopt;
  try {
    llvm::json::Value json = parseJson((*buffer)->getBuffer());
    const llvm::json::Object *entry = json.getAsObject();
    const llvm::json::Object *stamps = entry ? entry->getObject("stamps") : nullptr;
    std::optional<StringRef> text = entry ? entry->getString("text") : std::nullopt;
    auto isUnchanged = [](const auto &file) {
      return file.second.getAsString() == StringRef(stampOf(file.first));
    };
    if (text && stamps && llvm::all_of(*stamps, isUnchanged))
      return text->str();
    return std::nullopt;
  } catch (const ImportError &) {
    return std::nullopt;
  }
}

void TraceCache::write(StringRef text, ArrayRef<std::string> sourceFiles) const {
  llvm::json::Object stamps;
  for (const std::string &file : sourceFiles)
    stamps[validUtf8(file)] = stampOf(file);
  llvm::json::Value entry =
      llvm::json::Object{{"stamps", std::move(stamps)}, {"text", validUtf8(text)}};
  try {
    if (path.empty())
      throw UsageError{"there is no home folder"};
    std::ignore = fs::create_directories(llvm::sys::path::parent_path(path));
    writeOutput(path, [&](raw_ostream &out) { out << entry; });
  } catch (const UsageError &error) {
    printWarning("the trace is not kept: " + error.message);
  }
}

} // namespace willfit
