#include "Server/Documents.h"

#include "Support/Limits.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/SaveAndRestore.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit::server {

namespace vfs = llvm::vfs;

/// A byte-order mark that the editor sends takes a column there, so it must here too. YAML has no
/// character to put in its place, and `Wire` makes up for that.
static std::string textToAnalyse(const Document &document) {
  StringRef text = document.text;
  return !document.isData && text.consume_front("\xEF\xBB\xBF") ? "\u200B" + text.str()
                                                                : document.text;
}

static void requireWithinLimit(const Document &document) {
  if (document.text.size() > limits::FileBytes)
    throw Refusal{
        fmt::format("this file is larger than the limit of {} MiB", limits::FileBytes >> 20)};
}

FileKind Document::kind() const {
  if (!isData)
    return FileKind::Model;
  return snapshot || recipe::roleOf(path, text) == recipe::Role::NamesModel ? FileKind::Recipe
                                                                            : FileKind::Other;
}

namespace {

class OpenFile : public vfs::File {
public:
  explicit OpenFile(const Document &document)
      : path(document.path), text(textToAnalyse(document)) {}

  llvm::ErrorOr<vfs::Status> status() override {
    return vfs::Status(path, {}, {}, 0, 0, text.size(), llvm::sys::fs::file_type::regular_file,
                       llvm::sys::fs::all_read);
  }
  llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> getBuffer(const llvm::Twine &name, int64_t,
                                                               bool, bool) override {
    return llvm::MemoryBuffer::getMemBufferCopy(text, name);
  }
  std::error_code close() override { return {}; }

private:
  std::string path;
  std::string text;
};

} // namespace

class Documents::Overlay : public vfs::ProxyFileSystem {
public:
  explicit Overlay(Documents &owner) : ProxyFileSystem(vfs::getRealFileSystem()), owner(owner) {}

  llvm::ErrorOr<vfs::Status> status(const llvm::Twine &path) override {
    std::scoped_lock lock(owner.mutex);
    if (lookedFor)
      lookedFor->try_emplace(identityOf(path.str()), stampOf(path.str()));
    const Document *document = owner.find(path.str());
    return document ? OpenFile(*document).status() : ProxyFileSystem::status(path);
  }
  bool exists(const llvm::Twine &path) override { return static_cast<bool>(status(path)); }
  llvm::ErrorOr<std::unique_ptr<vfs::File>> openFileForRead(const llvm::Twine &path) override {
    std::scoped_lock lock(owner.mutex);
    if (const Document *document = owner.find(path.str()))
      return std::make_unique<OpenFile>(*document);
    return ProxyFileSystem::openFileForRead(path);
  }

  /// Of the file underneath, even if the editor has it open.
  Stamp stampOf(StringRef path) {
    llvm::ErrorOr<vfs::Status> status = ProxyFileSystem::status(path);
    if (!status)
      return {};
    return {status->getLastModificationTime().time_since_epoch().count(), status->getSize()};
  }

  static inline thread_local llvm::StringMap<Stamp> *lookedFor = nullptr;

private:
  Documents &owner;
};

Documents::Documents(const Environment &environment)
    : environment(environment), files(std::make_unique<Overlay>(*this)) {}

Documents::~Documents() = default;

Document *Documents::find(StringRef path) {
  for (Document &document : llvm::make_second_range(documents))
    if (document.path == path)
      return &document;
  auto found = documents.find(identityOf(path));
  return found == documents.end() ? nullptr : &found->second;
}

Document &Documents::open(StringRef path) {
  Document *present = find(path);
  Document &document = present ? *present : documents[identityOf(path)];
  document.path = path.str();
  return document;
}

void Documents::close(StringRef path) {
  Document *closed = find(path);
  if (closed)
    closed->reading->isStale = true;
  std::erase_if(documents, [closed](auto &entry) { return &entry.second == closed; });
}

Snapshot &Documents::snapshotOf(Document &document) {
  requireWithinLimit(document);
  if (!document.snapshot) {
    llvm::SaveAndRestore record(Overlay::lookedFor, &document.reading->dependencies);
    document.snapshot = std::make_unique<Snapshot>(document.path, textToAnalyse(document), *files,
                                                   environment, document.kind());
  }
  return *document.snapshot;
}

std::unique_ptr<Snapshot> Documents::analyseUnlocked(const Document &document) {
  requireWithinLimit(document);
  std::string path = document.path;
  std::string text = textToAnalyse(document);
  FileKind kind = document.kind();
  std::shared_ptr<Reading> reading = document.reading;
  llvm::SaveAndRestore record(Overlay::lookedFor, &reading->dependencies);
  bool isUnlocked = false;
  auto unlock = [&] {
    mutex.unlock();
    isUnlocked = true;
  };
  llvm::scope_exit relock([&] {
    if (isUnlocked)
      mutex.lock();
  });
  auto snapshot =
      std::make_unique<Snapshot>(path, text, *files, environment, kind,
                                 Effort{.isStale = &reading->isStale, .afterLoading = unlock});
  // Freeing a large one takes time too.
  if (reading->isStale)
    snapshot.reset();
  return snapshot;
}

std::unique_ptr<Snapshot> Documents::draftOf(const Document &document) {
  requireWithinLimit(document);
  return std::make_unique<Snapshot>(document.path, textToAnalyse(document), *files, environment,
                                    FileKind::Model, Effort{.isDraft = true});
}

bool Documents::invalidate(StringRef path) {
  std::string identity = identityOf(path);
  Document *changed = find(path);
  bool hasImporters = false;
  for (Document &document : llvm::make_second_range(documents)) {
    if (&document != changed && !document.reading->dependencies.contains(identity))
      continue;
    std::exchange(document.reading, std::make_shared<Reading>())->isStale = true;
    document.snapshot.reset();
    document.progress = &document == changed ? Progress::Edited : Progress::Due;
    hasImporters |= &document != changed;
  }
  return hasImporters;
}

Document *Documents::nextDue() {
  for (Progress wanted : {Progress::Edited, Progress::Due})
    for (Document &document : llvm::make_second_range(documents))
      if (document.progress == wanted)
        return &document;
  return nullptr;
}

bool Documents::areAnalysed() const {
  return llvm::all_of(llvm::make_second_range(documents),
                      [](const Document &document) { return document.progress == Progress::Done; });
}

std::set<std::string> Documents::changedOnDisk() {
  std::set<std::string> paths;
  for (const Document &document : llvm::make_second_range(documents))
    for (const auto &[path, stamp] : document.reading->dependencies)
      if (stamp != files->stampOf(path) && !find(path))
        paths.insert(path.str());
  return paths;
}

/// Hidden folders and links to folders are passed over.
static void listModels(vfs::FileSystem &files, StringRef folder, bool isRecursive,
                       std::set<std::string> &paths) {
  std::vector<std::string> pending{folder.str()};
  while (!pending.empty()) {
    std::error_code error;
    vfs::directory_iterator entry = files.dir_begin(pending.back(), error);
    pending.pop_back();
    for (; !error && entry != vfs::directory_iterator(); entry.increment(error)) {
      StringRef name = llvm::sys::path::filename(entry->path());
      if (name.ends_with(".wf"))
        paths.insert(identityOf(entry->path()));
      else if (isRecursive && entry->type() == llvm::sys::fs::file_type::directory_file &&
               !name.starts_with("."))
        pending.push_back(entry->path().str());
    }
  }
}

std::vector<Snapshot *> Documents::search(StringRef word, StringRef origin,
                                          std::vector<std::unique_ptr<Snapshot>> &storage) {
  std::vector<Snapshot *> found;
  for (Document &document : llvm::make_second_range(documents))
    if (!document.isData && StringRef(document.text).contains(word))
      found.push_back(&snapshotOf(document));
  std::set<std::string> paths;
  for (const std::string &folder : folders)
    listModels(*files, folder, true, paths);
  if (llvm::sys::path::is_absolute(origin))
    listModels(*files, llvm::sys::path::parent_path(origin), false, paths);
  for (const std::string &path : paths) {
    std::optional<std::string> bytes =
        find(path) ? std::nullopt : llvm::expectedToOptional(readModelFile(*files, path));
    if (bytes && StringRef(SourceManager().add(path, *bytes).text).contains(word))
      found.push_back(
          storage.emplace_back(std::make_unique<Snapshot>(path, *bytes, *files, environment))
              .get());
  }
  return found;
}

} // namespace willfit::server
