// PyTorch's memory snapshots, as `report` and `timeline` take them. All of it throws UsageError.
#pragma once

#include "Driver/Flags.h"
#include "Driver/Session.h"
#include "Snapshot/Study.h"

namespace willfit {

struct SnapshotFlag {
  explicit SnapshotFlag(CommandLine &line);
  /// Its value, or the operand that is a pickle; nothing if there is neither.
  std::optional<std::string> read(const ModelFlags &models) const;

  const Flag &flag;
};

/// A snapshot, beside the model that the command line may name.
struct SnapshotSession {
  SnapshotSession(const std::string &path, const ModelFlags &models, const OutputFlag &output,
                  DiagnosticOptions reporting);

  ModelOptions options;
  std::string outputPath;
  Session session;
  /// Null without a model.
  std::unique_ptr<Document> document;
  std::optional<snapshot::Study> study;
};

/// For a file that is given as a model. Says what reads a snapshot, or why this is none.
void refusePickle(StringRef name, StringRef bytes);

} // namespace willfit
