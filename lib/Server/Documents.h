// The files that the editor has open, whose text hides what is on disk.
#pragma once

#include "Server/Snapshot.h"

#include <llvm/ADT/StringMap.h>

namespace willfit::server {

/// When a file on disk was last written, and its size. Zeros if there is none.
using Stamp = std::pair<int64_t, uint64_t>;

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
  /// The identities of the files that its imports looked for, found or not.
  llvm::StringMap<Stamp> dependencies;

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
  /// Drops the snapshots that rest on a file, and gives the other documents that had one.
  std::vector<Document *> invalidate(StringRef path);
  /// The imported files that are not open, and are no longer as they were read.
  std::set<std::string> changedOnDisk();

  /// Snapshots of the open files, and of those on disk in `folders` or beside `origin`, whose text
  /// holds `word`. `storage` owns those of files that are not open.
  std::vector<Snapshot *> search(StringRef word, StringRef origin,
                                 std::vector<std::unique_ptr<Snapshot>> &storage);

  /// The roots of the editor's project.
  std::vector<std::string> folders;

private:
  class Overlay;

  const Environment &environment;
  std::unique_ptr<Overlay> files;
  /// By identity.
  std::map<std::string, Document> documents;
};

} // namespace willfit::server
