#include "Hub/Hub.h"

#include "Hub/Cache.h"
#include "Hub/Environment.h"
#include "Hub/Fetcher.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace willfit::hub {

namespace fs = llvm::sys::fs;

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

bool isAbsent(StringRef path) {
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
  std::optional<std::string> failure;
  if (llvm::Error error = runFetcher(model).takeError())
    failure = llvm::toString(std::move(error));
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
