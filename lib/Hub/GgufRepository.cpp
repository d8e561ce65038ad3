#include "Hub/GgufRepository.h"

#include "Hub/Cache.h"
#include "Hub/Environment.h"
#include "Hub/Fetcher.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace willfit::hub {

namespace fs = llvm::sys::fs;

static std::string listPathOf(const GgufName &name) {
  return ownFolder(name.name()) + "/gguf/lists/" + escapedRevision(name.name());
}

static std::string flattened(StringRef path) { return llvm::join(llvm::split(path, '/'), "_"); }

static llvm::Error refuseOffline(StringRef what) {
  return llvm::createStringError(
      fmt::format("{} is in no cache, and {} says to stay offline", what, offlineVariable()));
}

static llvm::Error save(const std::string &path, StringRef contents) {
  if (llvm::Error error = replaceFile(path, contents))
    return llvm::createStringError(fmt::format(
        "its files cannot be saved: {}; name another folder for them in HF_ASSETS_CACHE",
        llvm::toString(std::move(error))));
  return llvm::Error::success();
}

bool GgufRepository::readList(StringRef lines) {
  auto [first, rest] = lines.trim().split('\n');
  if (!isCommit(first))
    return false;
  commit = first;
  files.clear();
  for (StringRef file : llvm::split(rest, '\n'))
    if (isFileName(file))
      files.push_back(file.str());
  return true;
}

std::string GgufRepository::headerFolder() const {
  return ownFolder(name.name()) + "/gguf/headers/" +
         (commit.empty() ? escapedRevision(name.name()) : commit) + "/";
}

std::vector<std::pair<std::string, bool>> GgufRepository::wholeFilePrefixes() const {
  std::vector<std::pair<std::string, bool>> prefixes;
  std::string theirs = folderIn(hubCacheFolder(), name.name());
  for (const std::string &each :
       {commit, readRef(theirs + "/refs/" + name.revision), name.revision})
    if (isCommit(each))
      prefixes.emplace_back(fmt::format("{}/snapshots/{}/", theirs, each), false);
  if (name.revision == "main")
    prefixes.emplace_back(fmt::format("{}/{}_", llamaCacheFolder(), flattened(name.repository)),
                          true);
  return prefixes;
}

void GgufRepository::listLocalFiles() {
  auto prefixes = wholeFilePrefixes();
  prefixes.emplace_back(headerFolder(), false);
  for (StringRef prefix : llvm::make_first_range(prefixes)) {
    std::error_code error;
    for (fs::recursive_directory_iterator entry(prefix.rsplit('/').first, error, false), end;
         entry != end && !error; entry.increment(error))
      if (StringRef file = entry->path();
          file.consume_front(prefix) && file.ends_with_insensitive(".gguf") && isFileName(file) &&
          fs::is_regular_file(entry->path()) && !llvm::is_contained(files, file))
        files.push_back(file.str());
  }
  llvm::sort(files);
}

bool GgufRepository::isCached(const GgufName &name) {
  GgufRepository repository(name);
  if (!repository.readList(readRef(listPathOf(name))))
    repository.listLocalFiles();
  return !repository.files.empty();
}

llvm::Expected<GgufRepository> GgufRepository::open(const GgufName &name) {
  GgufRepository repository(name);
  std::string path = listPathOf(name);
  std::string cached = readRef(path);
  bool isOffline = !offlineVariable().empty();
  bool hasList = repository.readList(cached);
  if (hasList && (isOffline || repository.commit == name.revision || !isDueForRefresh(path)))
    return repository;
  llvm::Expected<std::string> lines =
      isOffline ? refuseOffline("it")
                : runFetcher({name.repository + "@" + name.revision, "--list"});
  // A list that cannot be fetched again serves for another day.
  if ((lines && repository.readList(*lines)) || hasList) {
    if (hasList || !repository.files.empty())
      llvm::consumeError(save(path, lines ? *lines : cached));
    llvm::consumeError(lines.takeError());
    return repository;
  }
  repository.listLocalFiles();
  // A mirror may serve files and no list.
  if (!name.file.empty() && !llvm::is_contained(repository.files, name.file))
    repository.files.push_back(name.file);
  if (repository.files.empty() && !lines)
    return lines.takeError();
  llvm::consumeError(lines.takeError());
  return repository;
}

llvm::Expected<std::string> GgufRepository::fetchHeader(StringRef file, HeaderMeasure measure,
                                                        bool isFirst) const {
  // Most of a header is its tokenizer, which a repository's quantizations share.
  constexpr size_t Slack = size_t{64} << 10;
  if (!offlineVariable().empty())
    return refuseOffline(fmt::format("`{}`", file));
  std::string bytes;
  for (size_t end = isFirst ? firstRange : Slack;;) {
    llvm::Expected<std::string> more =
        runFetcher({name.repository + "@" + (commit.empty() ? name.revision : commit), file,
                    std::to_string(bytes.size()), std::to_string(end)});
    if (!more)
      return more.takeError();
    if (more->empty())
      return llvm::createStringError(fmt::format("`{}` ends inside its header", file));
    bytes += *more;
    size_t length = measure(bytes);
    if (length <= bytes.size()) {
      firstRange = isFirst ? length + Slack : firstRange;
      return bytes.substr(0, length);
    }
    if (length > MostHeaderBytes)
      return llvm::createStringError(fmt::format(
          "the header of `{}` is larger than the limit of {} MiB", file, MostHeaderBytes >> 20));
    end = std::min(std::max(length, 2 * bytes.size()), MostHeaderBytes);
  }
}

llvm::Expected<std::string> GgufRepository::pathOf(ArrayRef<std::string> parts,
                                                   HeaderMeasure measure) const {
  for (const auto &place : wholeFilePrefixes()) {
    auto pathIn = [&](StringRef part) {
      return place.first + (place.second ? flattened(part) : part.str());
    };
    if (llvm::all_of(parts, [&](StringRef part) { return fs::is_regular_file(pathIn(part)); }))
      return pathIn(parts[0]);
  }
  for (const std::string &part : parts) {
    std::string path = headerFolder() + part;
    bool isKept = fs::is_regular_file(path);
    if (isKept && (!commit.empty() || !isDueForRefresh(path) || !offlineVariable().empty()))
      continue;
    llvm::Expected<std::string> header = fetchHeader(part, measure, &part == parts.begin());
    if (llvm::Error error = header ? save(path, *header) : header.takeError()) {
      if (!isKept)
        return error;
      llvm::consumeError(std::move(error));
    }
  }
  return headerFolder() + parts[0];
}

} // namespace willfit::hub
