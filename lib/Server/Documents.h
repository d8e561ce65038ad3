// The files that the editor has open, whose text hides what is on disk.
#pragma once

#include "Server/Snapshot.h"

#include <llvm/ADT/StringMap.h>

#include <mutex>

namespace willfit::server {

/// When a file on disk was last written, and its size. Zeros if there is none.
using Stamp = std::pair<int64_t, uint64_t>;

/// One analysis of a document, which may outlive it.
struct Reading {
  /// The identities of the files that its imports looked for, found or not.
  llvm::StringMap<Stamp> dependencies;
  std::atomic<bool> isStale = false;
};

/// `Edited` is due too, and goes first, since that is where the user is looking.
enum class Progress : uint8_t { Edited, Due, Running, Done };

struct Document {
  /// As the editor spells it.
  std::string uri;
  std::string path;
  std::string text;
  int64_t version = 0;
  /// It is YAML or JSON.
  bool isData = false;
  /// Null once the text has changed, until it is analysed again.
  std::unique_ptr<Snapshot> snapshot;
  std::shared_ptr<Reading> reading = std::make_shared<Reading>();
  Progress progress = Progress::Edited;
  /// Its last analysis took longer than a hover should wait.
  bool isSlow = false;

  FileKind kind() const;
};

class Documents {
public:
  explicit Documents(const Environment &environment);
  ~Documents();

  /// Null if it is not open.
  Document *find(StringRef path);
  Document &open(StringRef path);
  void close(StringRef path);
  Snapshot &snapshotOf(Document &document);
  /// Lets go of the mutex after loading, so the document may have changed or closed on return.
  std::unique_ptr<Snapshot> analyseUnlocked(const Document &document);
  /// Of a model's present text.
  std::unique_ptr<Snapshot> draftOf(const Document &document);
  /// Makes the documents that rest on a file due. True if there is one besides the file itself.
  bool invalidate(StringRef path);
  /// Null if no document waits for its analysis to start.
  Document *nextDue();
  bool areAnalysed() const;
  /// The imported files that are not open, and are no longer as they were read.
  std::set<std::string> changedOnDisk();

  /// Snapshots of the open files, and of those on disk in `folders` or beside `origin`, whose text
  /// holds `word`. `storage` owns those of files that are not open.
  std::vector<Snapshot *> search(StringRef word, StringRef origin,
                                 std::vector<std::unique_ptr<Snapshot>> &storage);

  /// The roots of the editor's project.
  std::vector<std::string> folders;
  /// Callers hold it. An analysis takes it to read a file, whether or not its thread has it.
  std::recursive_mutex mutex;

private:
  class Overlay;

  const Environment &environment;
  std::unique_ptr<Overlay> files;
  /// By identity.
  std::map<std::string, Document> documents;
};

} // namespace willfit::server
