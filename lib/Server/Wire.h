// The protocol's parameters, positions and results, to and from the server's own terms.
//
// LLVM's types serve where they can. Its documents must be files, which an unsaved buffer is not,
// and it counts columns in bytes, where the protocol counts UTF-16 units.
#pragma once

#include "Server/Cursor.h"
#include "Server/Documents.h"
#include "Server/Features.h"

#include <llvm/Support/LSP/Protocol.h>

namespace willfit::server {

namespace json = llvm::json;
namespace lsp = llvm::lsp;

/// The URI itself if it is not a file's.
std::string pathOf(StringRef uri);

struct InitializeParams {
  std::vector<std::string> folders;
  bool refreshesHints = false;
  bool watchesFiles = false;
  bool registersFormatting = false;
  bool nestsSymbols = false;
};

struct DocumentParams {
  std::string uri;
};

struct ChangeParams : DocumentParams {
  int64_t version = 0;
  std::vector<lsp::TextDocumentContentChangeEvent> changes;
};

struct OpenParams : DocumentParams {
  int64_t version = 0;
  std::string language;
  std::string text;
};

struct PositionParams : DocumentParams {
  lsp::Position position;
};

struct ReferenceParams : PositionParams {
  bool includesDeclaration = true;
};

struct RenameParams : PositionParams {
  std::string newName;
};

struct RangeParams : DocumentParams {
  lsp::Range range;
  /// The kinds of code action that are wanted; all, if it is empty.
  std::vector<std::string> only;
};

struct WatchedFilesParams {
  std::vector<std::string> uris;
};

struct CancelParams {
  json::Value id = nullptr;
};

bool fromJSON(const json::Value &value, CancelParams &params, json::Path path);
bool fromJSON(const json::Value &value, InitializeParams &params, json::Path path);
bool fromJSON(const json::Value &value, DocumentParams &params, json::Path path);
bool fromJSON(const json::Value &value, ChangeParams &params, json::Path path);
bool fromJSON(const json::Value &value, OpenParams &params, json::Path path);
bool fromJSON(const json::Value &value, PositionParams &params, json::Path path);
bool fromJSON(const json::Value &value, ReferenceParams &params, json::Path path);
bool fromJSON(const json::Value &value, RenameParams &params, json::Path path);
bool fromJSON(const json::Value &value, RangeParams &params, json::Path path);
bool fromJSON(const json::Value &value, WatchedFilesParams &params, json::Path path);

/// A position past the end of its line, or of the text, is taken to be at that end.
size_t offsetIn(StringRef text, lsp::Position position);

/// Converts for one snapshot.
class Wire {
public:
  Wire(const Snapshot &snapshot, Documents &documents, const Environment &environment)
      : snapshot(snapshot), documents(documents), environment(environment) {}

  uint32_t offset(lsp::Position position) const;
  lsp::Position position(uint32_t offset) const;
  lsp::Range range(SourceRange range) const;
  /// Of the file that the range is in. Nothing if the editor could not open it.
  std::optional<std::string> uri(SourceRange range) const;
  /// Adds nothing if there is no such URI.
  void addLocation(json::Array &locations, SourceRange range) const;
  /// Adds to the `changes` of a workspace edit.
  void addEdit(json::Object &changes, const FixIt &edit) const;

  json::Value encode(const Diagnostic &diagnostic) const;
  json::Value encode(const Hint &hint) const;
  json::Value encode(const Hover &hover) const;
  json::Value encode(const Completions &completions) const;
  json::Value encode(const Action &action) const;
  static json::Value encode(const ActiveCall &call);
  /// Without `isNested`, as the flat list that older clients take.
  json::Array encode(ArrayRef<OutlineItem> items, bool isNested) const;

private:
  /// 1 on the first line of YAML or JSON that was sent with a byte-order mark, which is not
  /// analysed.
  int unitsOfMark(const SourceFile &file, int line) const;

  const Snapshot &snapshot;
  Documents &documents;
  const Environment &environment;
};

} // namespace willfit::server
