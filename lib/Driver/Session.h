// One run of a command over its model files: loading, flags, diagnostics and the exit status.
#pragma once

#include "Driver/Options.h"

namespace willfit {

/// `willfit: error: ...` on standard error.
void printError(StringRef message);
void printWarning(StringRef message);

/// A loaded file and what became of it.
struct Document {
  Document(const ModelOptions &options, SourceManager &sources);

  Diagnostics diagnostics;
  Workspace workspace;
  std::vector<std::unique_ptr<Analysis>> analyses;
  std::unique_ptr<Analysis> abandoned;
};

/// For a command whose job a verdict does not spoil.
void dropVerdicts(Document &document);
/// With remedies for each scenario that is not likely to fit.
std::vector<Summary> summarize(Document &document, size_t depth);

class Session {
public:
  explicit Session(const ModelOptions &options, DiagnosticOptions reporting = {})
      : options(options), reporting(std::move(reporting)) {}

  /// What diagnostics call the input at `path`.
  StringRef nameOf(StringRef path) const;
  /// Visits the files that the command line names, and those in its folders. One that cannot be
  /// read is reported, and does not keep the others from being visited.
  void forEachInput(function_ref<void(StringRef path)> visit);
  std::unique_ptr<Document> load(StringRef path);
  /// With `isOneOfMany`, a flag that names a dim or scenario the file lacks is passed over.
  void analyze(Document &document, bool isOneOfMany = false);
  /// Takes the document's diagnostics, less those silenced and those that another file gave.
  void collect(Document &document);
  /// In place of `collect`: reports where they differ from what the document's comments expect.
  void verify(Document &document);
  bool blamesFlag(const Diagnostic &diagnostic) const;
  /// Prints them, unless they go into a report's JSON, and gives the exit status.
  ExitStatus finish();

  const ModelOptions &options;
  const DiagnosticOptions reporting;
  SourceManager sources;
  std::vector<Diagnostic> diagnostics;
  /// The files that `forEachInput` visits.
  std::vector<std::string> paths;

private:
  void gather(Document &document);
  std::vector<SettingSource> lowerFlags(Workspace &workspace, bool isOneOfMany);
  void printAnnotations() const;

  std::set<std::string> seen;
  std::vector<std::string> failures;
  std::vector<Remark> mismatches;
};

} // namespace willfit
