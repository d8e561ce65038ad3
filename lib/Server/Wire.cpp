#include "Server/Wire.h"

#include "Frontend/Zoo.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace willfit::server {

std::string pathOf(StringRef uri) {
  std::optional<lsp::URIForFile> file =
      uri.starts_with("file:") ? llvm::expectedToOptional(lsp::URIForFile::fromURI(uri))
                               : std::nullopt;
  return (file ? file->file() : uri).str();
}

/// Null if any step is missing.
static const json::Value &member(const json::Value &value, ArrayRef<StringRef> keys) {
  static const json::Value Absent = nullptr;
  const json::Value *inner = &value;
  for (StringRef key : keys)
    inner = inner && inner->getAsObject() ? inner->getAsObject()->get(key) : nullptr;
  return inner ? *inner : Absent;
}

static std::vector<std::string> urisIn(const json::Value &list) {
  std::vector<std::string> uris;
  if (const json::Array *items = list.getAsArray())
    for (const json::Value &item : *items)
      if (std::optional<StringRef> uri = member(item, {"uri"}).getAsString())
        uris.push_back(uri->str());
  return uris;
}

template <typename T>
static bool read(const json::Value &value, llvm::StringLiteral key, T &result, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map(key, result);
}

template <typename T>
static bool readOfDocument(const json::Value &value, llvm::StringLiteral key, T &result,
                           json::Path path) {
  return read(member(value, {"textDocument"}), key, result, path.field("textDocument"));
}

bool fromJSON(const json::Value &value, InitializeParams &params, json::Path) {
  auto supports = [&](StringRef group, StringRef feature, StringRef flag) {
    return member(value, {"capabilities", group, feature, flag}).getAsBoolean().value_or(false);
  };
  params.refreshesHints = supports("workspace", "inlayHint", "refreshSupport");
  params.watchesFiles = supports("workspace", "didChangeWatchedFiles", "dynamicRegistration");
  params.registersFormatting = supports("textDocument", "formatting", "dynamicRegistration");
  params.nestsSymbols =
      supports("textDocument", "documentSymbol", "hierarchicalDocumentSymbolSupport");
  for (const std::string &uri : urisIn(member(value, {"workspaceFolders"})))
    params.folders.push_back(pathOf(uri));
  if (auto root = member(value, {"rootUri"}).getAsString(); root && params.folders.empty())
    params.folders.push_back(pathOf(*root));
  return true;
}

bool fromJSON(const json::Value &value, DocumentParams &params, json::Path path) {
  return readOfDocument(value, "uri", params.uri, path);
}

bool fromJSON(const json::Value &value, ChangeParams &params, json::Path path) {
  params.version = member(value, {"textDocument", "version"}).getAsInteger().value_or(0);
  return readOfDocument(value, "uri", params.uri, path) &&
         read(value, "contentChanges", params.changes, path);
}

bool fromJSON(const json::Value &value, OpenParams &params, json::Path path) {
  params.language = member(value, {"textDocument", "languageId"}).getAsString().value_or("");
  params.version = member(value, {"textDocument", "version"}).getAsInteger().value_or(0);
  return readOfDocument(value, "uri", params.uri, path) &&
         readOfDocument(value, "text", params.text, path);
}

bool fromJSON(const json::Value &value, PositionParams &params, json::Path path) {
  return readOfDocument(value, "uri", params.uri, path) &&
         read(value, "position", params.position, path);
}

bool fromJSON(const json::Value &value, ReferenceParams &params, json::Path path) {
  params.includesDeclaration =
      member(value, {"context", "includeDeclaration"}).getAsBoolean().value_or(true);
  return fromJSON(value, static_cast<PositionParams &>(params), path);
}

bool fromJSON(const json::Value &value, RenameParams &params, json::Path path) {
  return fromJSON(value, static_cast<PositionParams &>(params), path) &&
         read(value, "newName", params.newName, path);
}

bool fromJSON(const json::Value &value, RangeParams &params, json::Path path) {
  const json::Value &only = member(value, {"context", "only"});
  return readOfDocument(value, "uri", params.uri, path) &&
         read(value, "range", params.range, path) &&
         (only.getAsNull() || json::fromJSON(only, params.only, path));
}

bool fromJSON(const json::Value &value, CancelParams &params, json::Path) {
  const json::Object *object = value.getAsObject();
  if (const json::Value *id = object ? object->get("id") : nullptr)
    params.id = *id;
  return true;
}

bool fromJSON(const json::Value &value, WatchedFilesParams &params, json::Path) {
  params.uris = urisIn(member(value, {"changes"}));
  return true;
}

/// The UTF-16 units of the character that begins with this byte; none for a later byte.
static int unitsOf(char byte) {
  auto value = static_cast<unsigned char>(byte);
  return value >= 0xF0 ? 2 : (value & 0xC0) != 0x80;
}

static int countUnits(StringRef text) {
  int units = 0;
  for (char byte : text)
    units += unitsOf(byte);
  return units;
}

size_t offsetIn(StringRef text, lsp::Position position) {
  size_t at = 0;
  for (int line = 0; line < position.line; ++line) {
    at = text.find_first_of("\r\n", at);
    if (at == StringRef::npos)
      return text.size();
    at += text.drop_front(at).starts_with("\r\n") ? 2 : 1;
  }
  for (int units = 0; at < text.size() && text[at] != '\r' && text[at] != '\n'; ++at) {
    units += unitsOf(text[at]);
    if (units > position.character)
      break;
  }
  return at;
}

int Wire::unitsOfMark(const SourceFile &file, int line) const {
  const Document *open = line == 0 ? documents.find(file.name) : nullptr;
  return open && open->isData && open->text.starts_with("\xEF\xBB\xBF");
}

uint32_t Wire::offset(lsp::Position position) const {
  position.character -= unitsOfMark(snapshot.file(), position.line);
  return snapshot.file().base + static_cast<uint32_t>(offsetIn(snapshot.file().text, position));
}

lsp::Position Wire::position(uint32_t offset) const {
  Position at = snapshot.sources.position(offset);
  int line = static_cast<int>(at.line) - 1;
  return {line, countUnits(at.lineText.take_front(offset - at.lineOffset)) +
                    (at.file ? unitsOfMark(*at.file, line) : 0)};
}

lsp::Range Wire::range(SourceRange range) const {
  return {position(range.begin), position(range.end)};
}

std::optional<std::string> Wire::uri(SourceRange range) const {
  const SourceFile *file = snapshot.sources.position(range.begin).file;
  if (!file || file->name.starts_with("<") || file->name.ends_with(ImportedSuffix))
    return std::nullopt;
  std::optional<std::string> path = StringRef(file->name).starts_with(ZooPrefix)
                                        ? environment.copyOfZooFile(file->name)
                                        : file->name;
  if (!path)
    return std::nullopt;
  if (const Document *open = documents.find(*path))
    return open->uri;
  llvm::SmallString<128> absolute(*path);
  if (llvm::sys::fs::make_absolute(absolute))
    return std::nullopt;
  llvm::sys::path::remove_dots(absolute, true);
  std::optional<lsp::URIForFile> made =
      llvm::expectedToOptional(lsp::URIForFile::fromFile(absolute));
  return made ? std::optional(made->uri().str()) : std::nullopt;
}

void Wire::addLocation(json::Array &locations, SourceRange at) const {
  if (std::optional<std::string> file = uri(at))
    locations.push_back(json::Object{{"uri", *file}, {"range", range(at)}});
}

void Wire::addEdit(json::Object &changes, const FixIt &edit) const {
  if (std::optional<std::string> file = uri(edit.range))
    changes.try_emplace(*file, json::Array())
        .first->second.getAsArray()
        ->push_back(lsp::TextEdit{range(edit.range), edit.replacement});
}

static json::Value markdown(const std::string &text) {
  return lsp::MarkupContent{lsp::MarkupKind::Markdown, validUtf8(text)};
}

json::Value Wire::encode(const Diagnostic &diagnostic) const {
  SourceRange anchor = snapshot.anchorOf(diagnostic);
  std::string message = diagnostic.message;
  json::Array related;
  auto relate = [&](SourceRange at, const std::string &text) {
    json::Array found;
    addLocation(found, at);
    if (found.empty())
      message += "\nnote: " + text;
    else
      related.push_back(
          json::Object{{"location", std::move(found[0])}, {"message", validUtf8(text)}});
  };
  if (diagnostic.range && anchor != diagnostic.range) {
    const SourceFile &file = *snapshot.sources.position(diagnostic.range.begin).file;
    message = fmt::format("in {}: {}", llvm::sys::path::filename(file.name), message);
    if (uri(diagnostic.range))
      relate(diagnostic.range, "it arises here");
  }
  for (const Remark &note : diagnostic.notes)
    relate(note.range, note.message);
  lsp::DiagnosticSeverity severity = diagnostic.isError() ? lsp::DiagnosticSeverity::Error
                                     : diagnostic.kind().severity == Severity::Warning
                                         ? lsp::DiagnosticSeverity::Warning
                                         : lsp::DiagnosticSeverity::Information;
  json::Object encoded{{"range", range(anchor)},
                       {"severity", static_cast<int>(severity)},
                       {"code", diagnostic.kind().code},
                       {"source", "willfit"},
                       {"message", validUtf8(message)}};
  if (!related.empty())
    encoded["relatedInformation"] = std::move(related);
  return encoded;
}

json::Value Wire::encode(const Hint &hint) const {
  json::Object encoded{{"position", position(hint.offset)}, {"label", hint.label}};
  if (hint.isShape)
    encoded["kind"] = static_cast<int>(lsp::InlayHintKind::Type);
  else
    encoded["paddingLeft"] = true;
  if (!hint.tooltip.empty())
    encoded["tooltip"] = markdown(hint.tooltip);
  return encoded;
}

json::Value Wire::encode(const Hover &hover) const {
  return json::Object{{"range", range(hover.range)}, {"contents", markdown(hover.markdown)}};
}

json::Value Wire::encode(const Completions &completions) const {
  using enum lsp::CompletionItemKind;
  static constexpr std::array Kinds{Field,   EnumMember, Variable, Property, Constant,
                                    Keyword, Class,      Function, Module};
  lsp::CompletionList list;
  lsp::Range replaced = range(completions.replaced);
  for (const Completion &completion : completions.items) {
    auto rank = static_cast<size_t>(completion.kind);
    lsp::CompletionItem &item = list.items.emplace_back(completion.label, Kinds[rank],
                                                        std::to_string(rank) + completion.label);
    item.detail = completion.detail;
    if (!completion.documentation.empty())
      item.documentation = {lsp::MarkupKind::Markdown, completion.documentation};
    item.textEdit = {replaced,
                     completion.insertion.empty() ? completion.label : completion.insertion};
  }
  return list;
}

json::Value Wire::encode(const Action &action) const {
  json::Object changes;
  for (const FixIt &edit : action.edits)
    addEdit(changes, edit);
  json::Object encoded{{"title", action.title},
                       {"kind", "quickfix"},
                       {"isPreferred", action.isPreferred},
                       {"edit", json::Object{{"changes", std::move(changes)}}}};
  if (action.diagnostic)
    encoded["diagnostics"] = json::Array{encode(*action.diagnostic)};
  return encoded;
}

json::Value Wire::encode(const ActiveCall &call) {
  StringRef label = call.callable.label;
  json::Array parameters;
  for (const CallParameter &parameter : call.callable.parameters)
    parameters.push_back(
        json::Object{{"label", json::Array{countUnits(label.take_front(parameter.begin)),
                                           countUnits(label.take_front(parameter.end))}}});
  json::Object signature{{"label", label.str()},
                         {"documentation", markdown(call.callable.documentation)},
                         {"parameters", std::move(parameters)}};
  return json::Object{{"signatures", json::Array{std::move(signature)}},
                      {"activeSignature", 0},
                      {"activeParameter", call.parameter}};
}

json::Array Wire::encode(ArrayRef<OutlineItem> items, bool isNested) const {
  using enum lsp::SymbolKind;
  static constexpr std::array Kinds{Class,    Constant, TypeParameter, Struct,  Variable,
                                    Variable, Field,    Property,      Variable};
  json::Array encoded;
  for (const OutlineItem &item : items) {
    json::Object symbol{{"name", item.name.str()},
                        {"kind", static_cast<int>(Kinds[static_cast<size_t>(item.kind)])}};
    json::Array children = encode(item.children, isNested);
    if (isNested) {
      symbol["detail"] = item.detail;
      symbol["range"] = range(item.range);
      symbol["selectionRange"] = range(item.nameRange);
      symbol["children"] = std::exchange(children, {});
    } else {
      symbol["location"] = json::Object{{"uri", uri(item.range)}, {"range", range(item.range)}};
    }
    encoded.push_back(std::move(symbol));
    for (json::Value &child : children) {
      child.getAsObject()->try_emplace("containerName", item.name.str());
      encoded.push_back(std::move(child));
    }
  }
  return encoded;
}

} // namespace willfit::server
