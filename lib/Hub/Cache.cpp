#include "Hub/Cache.h"

#include "Hub/Environment.h"
#include "Hub/Hub.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/raw_ostream.h>

namespace willfit::hub {

namespace fs = llvm::sys::fs;

bool isDueForRefresh(const llvm::Twine &path) {
  constexpr std::chrono::hours RefreshAfter{24};
  fs::file_status file;
  return fs::status(path, file) ||
         std::chrono::system_clock::now() - file.getLastModificationTime() > RefreshAfter;
}

std::string folderIn(StringRef cache, const Name &name) {
  return fmt::format("{}/models--{}", cache, llvm::join(llvm::split(name.repository, '/'), "--"));
}

std::string ownFolder(const Name &name) { return folderIn(assetsFolder() + "/willfit", name); }

static std::string ownRef(const Name &name) {
  return ownFolder(name) + "/refs/" + escapedRevision(name);
}

std::string readRef(const llvm::Twine &path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  return file ? (*file)->getBuffer().trim().str() : "";
}

static std::optional<std::string> snapshotIn(StringRef repository, StringRef commit) {
  std::string folder = fmt::format("{}/snapshots/{}", repository, commit);
  return isCommit(commit) && findConfig(folder) ? std::optional(folder) : std::nullopt;
}

/// A snapshot is whole once a ref names it, and each has a ref of its own commit.
static std::optional<Snapshot> findOwnSnapshot(const Name &name) {
  std::string commit = readRef(ownRef(name));
  std::optional<std::string> folder = snapshotIn(ownFolder(name), commit);
  if (!folder)
    return std::nullopt;
  return Snapshot{*folder, commit != name.revision && isDueForRefresh(ownRef(name))};
}

std::optional<Snapshot> findSnapshot(const Name &name) {
  std::string repository = folderIn(hubCacheFolder(), name);
  std::string commit = readRef(repository + "/refs/" + name.revision);
  if (commit.empty())
    commit = name.revision;
  std::optional<std::string> theirs = snapshotIn(repository, commit);
  if (!theirs)
    return findOwnSnapshot(name);
  // huggingface_hub keeps only the files that something asked it for.
  if (std::optional<Snapshot> own = findOwnSnapshot({name.repository, commit}))
    for (StringRef file : llvm::concat<const StringRef>(ConfigFiles, QuantizationFiles))
      if (fs::exists(own->folder + "/" + file) && !fs::exists(*theirs + "/" + file))
        return own;
  return Snapshot{*theirs};
}

llvm::Error replaceFile(const std::string &path, StringRef contents) {
  if (std::error_code error = fs::create_directories(llvm::sys::path::parent_path(path)))
    return llvm::createFileError(path, error);
  return llvm::writeToOutput(path, [&](raw_ostream &out) {
    out << contents;
    out.flush();
    // Left in the stream, an error such as a full disk would abort the program.
    auto &file = static_cast<llvm::raw_fd_ostream &>(out);
    std::error_code error = file.error();
    file.clear_error();
    return llvm::errorCodeToError(error);
  });
}

llvm::Error storeSnapshot(const Name &name, StringRef commit, const Files &files) {
  for (const auto &[path, contents] : files)
    if (llvm::Error error =
            replaceFile(fmt::format("{}/snapshots/{}/{}", ownFolder(name), commit, path), contents))
      return error;
  if (llvm::Error error = replaceFile(ownRef({name.repository, commit}), commit))
    return error;
  return replaceFile(ownRef(name), commit);
}

void postponeRefresh(const Name &name) {
  llvm::consumeError(replaceFile(ownRef(name), readRef(ownRef(name))));
}

} // namespace willfit::hub
