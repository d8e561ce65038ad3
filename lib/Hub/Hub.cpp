// A separate program fetches, since libcurl takes longer to load than most analyses do.
#include "Hub/Hub.h"

#include "Hub/Cache.h"
#include "Hub/Environment.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/Signals.h>

namespace willfit::hub {

namespace fs = llvm::sys::fs;

static constexpr StringRef FetcherName = "willfit-hub";
/// The fetcher gives up on a silent server long before this.
static constexpr unsigned FetcherSeconds = 300;

/// Fills willfit's own cache, or gives the reason why not.
static std::optional<std::string> runFetcher(StringRef name) {
  llvm::SmallString<128> fetcher(
      fs::getMainExecutable("willfit", reinterpret_cast<void *>(&runFetcher)));
  llvm::sys::path::remove_filename(fetcher);
  llvm::sys::path::append(fetcher, FetcherName);
  if (!fs::can_execute(fetcher))
    return fmt::format("`{}` is not beside `willfit`; build with libcurl installed", FetcherName);
  llvm::SmallString<128> reason;
  if (std::error_code error = fs::createTemporaryFile("willfit", "", reason))
    return "a temporary file cannot be written: " + error.message();
  llvm::FileRemover remover(reason);
  llvm::sys::RemoveFileOnSignal(reason);
  std::string failure;
  int status = llvm::sys::ExecuteAndWait(fetcher, {fetcher, name}, std::nullopt,
                                         {StringRef(), reason.str(), StringRef()}, FetcherSeconds,
                                         0, &failure);
  if (status == 0)
    return std::nullopt;
  // The loader's status for a missing library, 127, comes back as -1.
  if (status == -1)
    return fmt::format("`{}` cannot start; install libcurl", FetcherName);
  auto text = llvm::MemoryBuffer::getFile(reason);
  if (text && (*text)->getBufferSize() > 0)
    return (*text)->getBuffer().trim().str();
  return fmt::format("`{}` ended early: {}", FetcherName, failure);
}

/// A path that was mistyped can look like a name.
static std::string suggestPath(StringRef path) {
  auto [folder, file] = path.split('/');
  SpellingCorrector corrector(file);
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end && !error;
       entry.increment(error))
    corrector.consider(llvm::sys::path::filename(entry->path()));
  return corrector.best().empty()
             ? ""
             : fmt::format("; did you mean `{}/{}`?", folder, corrector.best());
}

static bool isAbsent(StringRef path) {
  fs::file_status status;
  std::error_code error = fs::status(path, status, /*follow=*/false);
  return error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
}

llvm::Expected<std::string> resolve(StringRef model, Reach reach) {
  std::optional<Name> name = parseName(model);
  if (!name || !isAbsent(model))
    return model.str();
  auto refuse = [&](StringRef reason) {
    return llvm::createStringError(
        fmt::format("cannot read `{}`, which is not a local path, from the Hugging Face Hub: {}{}",
                    model, reason, suggestPath(model)));
  };
  if (!isRevision(name->revision))
    return refuse("a branch, a tag or a commit must follow the `@`");
  std::optional<Snapshot> cached = findSnapshot(*name);
  StringRef offline = offlineVariable();
  if (cached && (!cached->isStale || !offline.empty() || reach == Reach::Cache))
    return cached->folder;
  if (reach == Reach::Cache)
    return llvm::createStringError(
        fmt::format("`{}` is neither a local path nor in the cache{}", model, suggestPath(model)));
  if (!offline.empty())
    return refuse(fmt::format("it is not in the cache at `{}`, and {} says to stay offline",
                              hubCacheFolder(), offline));
  std::optional<std::string> failure = runFetcher(model);
  if (failure && cached)
    postponeRefresh(*name);
  if (std::optional<Snapshot> fetched = findSnapshot(*name))
    return fetched->folder;
  return refuse(failure.value_or("its files were removed from the cache as they came"));
}

std::optional<std::string> findConfig(StringRef folder) {
  if (!fs::is_directory(folder))
    return std::nullopt;
  for (StringRef file : ConfigFiles) {
    llvm::SmallString<128> path(folder);
    llvm::sys::path::append(path, file);
    if (fs::exists(path))
      return path.str().str();
  }
  return std::nullopt;
}

} // namespace willfit::hub
