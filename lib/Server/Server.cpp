// Takes each message in turn. Scheduler decides when files are analysed and requests answered.
#include "Server/Server.h"

#include "Format/Formatter.h"
#include "Server/Input.h"
#include "Server/Recipes.h"
#include "Server/References.h"
#include "Server/Scheduler.h"
#include "Server/Wire.h"

namespace willfit::server {
namespace {

using lsp::ErrorCode;

llvm::Error protocolError(ErrorCode code, std::string message) {
  return llvm::make_error<lsp::LSPError>(std::move(message), code);
}

class Server {
public:
  Server(std::FILE *in, raw_ostream &out, bool isLitTest, const Environment &environment)
      : environment(environment), documents(environment),
        input(new Input(in, isLitTest ? lsp::Delimited : lsp::Standard, documents.mutex,
                        std::bind_front(&Server::reject, this))),
        transport(std::unique_ptr<Input>(input), out, isLitTest),
        scheduler(documents, {std::bind_front(&Server::publish, this), [this] { lookAtDisk(); }},
                  environment.isConcurrent) {}

  bool run() {
    std::scoped_lock lock(documents.mutex);
    handler.method("initialize", this, &Server::initialize);
    handler.method("shutdown", this, &Server::shutdown);
    onRequest<&Server::hints, Serves::RecipesToo>("textDocument/inlayHint");
    onRequest<&Server::hover, Serves::RecipesToo, Needs::Draft>("textDocument/hover");
    onRequest<&Server::complete, Serves::Models, Needs::Draft>("textDocument/completion");
    onRequest<&Server::signature, Serves::Models, Needs::Draft>("textDocument/signatureHelp");
    onRequest<&Server::definition>("textDocument/definition");
    onRequest<&Server::references>("textDocument/references");
    onRequest<&Server::prepareRename>("textDocument/prepareRename");
    onRequest<&Server::rename>("textDocument/rename");
    onRequest<&Server::outline>("textDocument/documentSymbol");
    onRequest<&Server::actions, Serves::RecipesToo>("textDocument/codeAction");
    onRequest<&Server::format>("textDocument/formatting");
    onNotice<&Server::initialized>("initialized");
    onNotice<&Server::cancel>("$/cancelRequest");
    onNotice<&Server::open>("textDocument/didOpen");
    onNotice<&Server::change>("textDocument/didChange");
    onNotice<&Server::close>("textDocument/didClose");
    onNotice<&Server::changeOnDisk>("workspace/didChangeWatchedFiles");
    // The only error is the end of the input.
    llvm::consumeError(transport.run(handler));
    scheduler.drain();
    return state == State::ShutDown;
  }

private:
  enum class State : uint8_t { Starting, Running, ShutDown };
  enum class Serves : uint8_t { Models, RecipesToo };
  enum class Needs : uint8_t { Analysis, Draft };

  template <typename Result, typename Params>
  static Params paramsOf(Result (Server::*)(const Params &));

  template <auto Method, Serves Scope = Serves::Models, Needs Need = Needs::Analysis>
  void onRequest(llvm::StringLiteral name) {
    handler.method(name, this, &Server::answer<Method, Scope, Need, decltype(paramsOf(Method))>);
  }

  template <auto Method> void onNotice(llvm::StringLiteral name) {
    handler.notification(name, this, &Server::heed<Method, decltype(paramsOf(Method))>);
  }

  /// Of other YAML and JSON there is nothing to say, which leaves it to that language's own server.
  template <auto Method, Serves Scope, Needs Need, typename Params>
  void answer(const Params &params, lsp::Callback<json::Value> reply) {
    auto compute = [this, params] {
      return resultOf([&]() -> json::Value {
        FileKind kind = documentOf(params).kind();
        if (kind == FileKind::Other || (kind == FileKind::Recipe && Scope == Serves::Models))
          return nullptr;
        return (this->*Method)(params);
      });
    };
    std::string path = pathOf(params.uri);
    const Document *document = documents.find(path);
    if (Need == Needs::Analysis || !document || document->isData)
      return scheduler.enqueue({input->requestId, path, compute, std::move(reply)});
    lookAtDisk();
    scheduler.awaitBriefly(*document);
    reply(compute());
    draft.reset();
  }

  void reject(json::Value id, ErrorCode code, std::string why) {
    std::scoped_lock lock(documents.mutex);
    transport.reply(std::move(id), protocolError(code, std::move(why)));
  }

  llvm::Expected<json::Value> resultOf(function_ref<json::Value()> compute) const {
    if (state == State::Starting)
      return protocolError(ErrorCode::ServerNotInitialized, "`initialize` must come first");
    if (state == State::ShutDown)
      return protocolError(ErrorCode::InvalidRequest, "the server has shut down");
    json::Value result = nullptr;
    if (std::optional<std::string> why = attempt([&] { result = compute(); }))
      return protocolError(ErrorCode::RequestFailed, *why);
    return result;
  }

  template <auto Method, typename Params> void heed(const Params &params) {
    if (state != State::Running)
      return;
    if (std::optional<std::string> why = attempt([&] { (this->*Method)(params); }))
      tell("window/logMessage", lsp::MessageType::Error, *why);
    scheduler.advance();
  }

  void tell(StringRef method, lsp::MessageType type, const std::string &message) {
    transport.notify(method, json::Object{{"type", static_cast<int>(type)}, {"message", message}});
  }

  void initialize(const InitializeParams &params, lsp::Callback<json::Value> reply) {
    if (state != State::Starting)
      return reply(protocolError(ErrorCode::InvalidRequest, "`initialize` has come already"));
    state = State::Running;
    client = params;
    documents.folders = params.folders;
    json::Object capabilities{
        {"positionEncoding", "utf-16"},
        {"textDocumentSync",
         json::Object{{"openClose", true},
                      {"change", static_cast<int>(lsp::TextDocumentSyncKind::Incremental)}}},
        {"inlayHintProvider", true},
        {"hoverProvider", true},
        {"completionProvider", json::Object{{"triggerCharacters", json::Array{".", "\""}}}},
        {"signatureHelpProvider", json::Object{{"triggerCharacters", json::Array{"(", ",", "="}}}},
        {"definitionProvider", true},
        {"referencesProvider", true},
        {"renameProvider", json::Object{{"prepareProvider", true}}},
        {"documentSymbolProvider", true},
        {"codeActionProvider", json::Object{{"codeActionKinds", json::Array{"quickfix"}}}},
        {"documentFormattingProvider", !client.registersFormatting}};
    reply(json::Object{{"capabilities", std::move(capabilities)},
                       {"serverInfo", json::Object{{"name", "willfit"}}}});
  }

  void initialized(const lsp::NoParams &) {
    if (!environment.warning.empty())
      tell("window/showMessage", lsp::MessageType::Warning, environment.warning);
    if (client.watchesFiles)
      enlist("workspace/didChangeWatchedFiles",
             json::Object{{"watchers",
                           json::Array{json::Object{{"globPattern", "**/*.{wf,yml,yaml,json}"}}}}});
    // Or the editor would offer willfit as a formatter of YAML and JSON.
    if (client.registersFormatting)
      enlist("textDocument/formatting",
             json::Object{{"documentSelector", json::Array{json::Object{{"language", "willfit"}},
                                                           json::Object{{"pattern", "**/*.wf"}}}}});
  }

  void enlist(StringRef method, json::Object options) {
    json::Object registration{
        {"id", method}, {"method", method}, {"registerOptions", std::move(options)}};
    transport.call("client/registerCapability",
                   json::Object{{"registrations", json::Array{std::move(registration)}}},
                   ++lastCall);
  }

  void shutdown(const lsp::NoParams &, lsp::Callback<json::Value> reply) {
    scheduler.drain();
    reply(resultOf([&] {
      state = State::ShutDown;
      return nullptr;
    }));
  }

  void cancel(const CancelParams &params) {
    scheduler.drop([&](const WaitingRequest &request) { return request.id == params.id; },
                   ErrorCode::RequestCancelled, "the request was cancelled");
  }

  Document &documentOf(const DocumentParams &params) {
    Document *document = documents.find(pathOf(params.uri));
    if (!document)
      throw Refusal{fmt::format("`{}` is not open", params.uri)};
    return *document;
  }

  Wire wireOf(const Snapshot &snapshot) { return {snapshot, documents, environment}; }

  /// Not every editor watches files, and an edit made from stale text would land in the wrong
  /// place.
  void lookAtDisk() {
    for (const std::string &path : documents.changedOnDisk())
      refresh(path);
  }

  std::pair<Snapshot &, Wire> view(const DocumentParams &params) {
    Document &document = documentOf(params);
    bool isAnalysed = document.progress == Progress::Done;
    if (!isAnalysed)
      draft = documents.draftOf(document);
    Snapshot &snapshot = isAnalysed ? documents.snapshotOf(document) : *draft;
    return {snapshot, wireOf(snapshot)};
  }

  void publish(Document &document, std::optional<std::string> why) {
    json::Array diagnostics;
    if (document.snapshot)
      why = attempt([&] {
        const Snapshot &snapshot = *document.snapshot;
        for (const Diagnostic &diagnostic : snapshot.diagnostics)
          diagnostics.push_back(wireOf(snapshot).encode(diagnostic));
      });
    if (why)
      diagnostics.push_back(lsp::Diagnostic{{}, lsp::DiagnosticSeverity::Error, "willfit", *why});
    transport.notify("textDocument/publishDiagnostics",
                     json::Object{{"uri", document.uri},
                                  {"version", document.version},
                                  {"diagnostics", std::move(diagnostics)}});
  }

  void refresh(StringRef path) {
    if (documents.invalidate(path) && client.refreshesHints)
      transport.call("workspace/inlayHint/refresh", json::Object(), ++lastCall);
  }

  /// The positions in the requests that wait are those of the text before.
  void supersede(const DocumentParams &params) {
    const Document *document = documents.find(pathOf(params.uri));
    scheduler.drop(
        [&](const WaitingRequest &request) {
          return document && documents.find(request.path) == document;
        },
        ErrorCode::ContentModified, "the file has changed");
  }

  void open(const OpenParams &params) {
    supersede(params);
    Document &document = documents.open(pathOf(params.uri));
    document.uri = params.uri;
    document.text = params.text;
    document.isData = recipe::hasRecipeExtension(document.path) ||
                      params.language.starts_with("yaml") || params.language.starts_with("json");
    document.version = params.version;
    refresh(document.path);
  }

  void change(const ChangeParams &params) {
    supersede(params);
    Document &document = documentOf(params);
    for (const lsp::TextDocumentContentChangeEvent &edit : params.changes) {
      size_t begin = edit.range ? offsetIn(document.text, edit.range->start) : 0;
      size_t end = edit.range ? offsetIn(document.text, edit.range->end) : document.text.size();
      document.text.replace(begin, std::max(begin, end) - begin, edit.text);
    }
    document.version = params.version;
    refresh(document.path);
  }

  void close(const DocumentParams &params) {
    supersede(params);
    documents.close(pathOf(params.uri));
    transport.notify("textDocument/publishDiagnostics",
                     json::Object{{"uri", params.uri}, {"diagnostics", json::Array()}});
    refresh(pathOf(params.uri));
  }

  void changeOnDisk(const WatchedFilesParams &params) {
    for (const std::string &uri : params.uris)
      if (!documents.find(pathOf(uri)))
        refresh(pathOf(uri));
  }

  json::Value hints(const RangeParams &params) {
    auto [snapshot, wire] = view(params);
    SourceRange wanted{wire.offset(params.range.start), wire.offset(params.range.end)};
    json::Array found;
    for (const Hint &hint : snapshot.isRecipe() ? findRecipeHints(snapshot) : findHints(snapshot))
      if (wanted.contains({hint.offset, hint.offset}))
        found.push_back(wire.encode(hint));
    return found;
  }

  json::Value hover(const PositionParams &params) {
    auto [snapshot, wire] = view(params);
    std::optional<Hover> found =
        (snapshot.isRecipe() ? findRecipeHover : findHover)(snapshot, wire.offset(params.position));
    if (found && draft)
      found->markdown += "\n\n*The file is still being analysed.*";
    return found ? wire.encode(*found) : nullptr;
  }

  json::Value complete(const PositionParams &params) {
    auto [snapshot, wire] = view(params);
    json::Value list = wire.encode(findCompletions(snapshot, wire.offset(params.position)));
    // Only a run tells which layer some variables hold.
    (*list.getAsObject())["isIncomplete"] = draft != nullptr;
    return list;
  }

  json::Value signature(const PositionParams &params) {
    auto [snapshot, wire] = view(params);
    Cursor cursor(snapshot, wire.offset(params.position));
    std::optional<ActiveCall> call = findActiveCall(snapshot, cursor);
    return call ? Wire::encode(*call) : nullptr;
  }

  json::Value definition(const PositionParams &params) {
    auto [snapshot, wire] = view(params);
    uint32_t offset = wire.offset(params.position);
    json::Array found;
    if (const Mention *mention = snapshot.names().at(offset); mention && mention->entity)
      for (SourceRange declaration : mention->entity->declarations)
        wire.addLocation(found, declaration);
    for (const ast::Stmt &stmt : snapshot.syntax().statements)
      if (stmt.kind == ast::StmtKind::Import && stmt.range.contains({offset, offset}))
        if (const SourceFile *file = snapshot.importedBy(stmt))
          wire.addLocation(found, file->range(0, 0));
    return found;
  }

  json::Value references(const ReferenceParams &params) {
    auto [snapshot, wire] = view(params);
    json::Array found;
    const Mention *mention = snapshot.names().at(wire.offset(params.position));
    if (!mention || !mention->entity)
      return found;
    References search(documents, snapshot, *mention->entity);
    for (const Reference &reference : search.all())
      if (params.includesDeclaration || !reference.isDeclaration)
        wireOf(*reference.snapshot).addLocation(found, reference.range);
    return found;
  }

  json::Value prepareRename(const PositionParams &params) {
    auto [snapshot, wire] = view(params);
    const Mention *mention = snapshot.names().at(wire.offset(params.position));
    requireRenamable(snapshot, mention);
    return wire.range(mention->range);
  }

  json::Value rename(const RenameParams &params) {
    auto [snapshot, wire] = view(params);
    const Mention *mention = snapshot.names().at(wire.offset(params.position));
    References search(documents, snapshot, requireRenamable(snapshot, mention));
    search.checkRename(params.newName);
    json::Object changes;
    for (const Reference &reference : search.all())
      wireOf(*reference.snapshot).addEdit(changes, {reference.range, params.newName});
    return json::Object{{"changes", std::move(changes)}};
  }

  json::Value outline(const DocumentParams &params) {
    auto [snapshot, wire] = view(params);
    return wire.encode(findOutline(snapshot), client.nestsSymbols);
  }

  json::Value actions(const RangeParams &params) {
    auto [snapshot, wire] = view(params);
    json::Array found;
    if (params.only.empty() || llvm::is_contained(params.only, "quickfix"))
      for (const Action &action :
           findActions(snapshot, {wire.offset(params.range.start), wire.offset(params.range.end)}))
        found.push_back(wire.encode(action));
    return found;
  }

  /// A file with a syntax error is left as it is; its diagnostics say why.
  json::Value format(const DocumentParams &params) {
    auto [snapshot, wire] = view(params);
    // Unlike the snapshot's, this text has nothing in the place of a byte-order mark.
    SourceManager sources;
    const SourceFile &file = sources.add(snapshot.file().name, documentOf(params).text);
    Diagnostics repeats;
    std::optional<std::string> formatted = formatSource(file, repeats);
    json::Array edits;
    size_t end = snapshot.file().text.size();
    if (formatted && *formatted != file.text)
      edits.push_back(lsp::TextEdit{wire.range(snapshot.file().range(end - file.text.size(), end)),
                                    *formatted});
    return edits;
  }

  const Environment &environment;
  Documents documents;
  /// The transport owns it.
  Input *input;
  lsp::JSONTransport transport;
  lsp::MessageHandler handler{transport};
  /// Stands in for an analysis that has not ended, during one request.
  std::unique_ptr<Snapshot> draft;
  InitializeParams client;
  State state = State::Starting;
  int64_t lastCall = 0;
  /// Last, so that its threads end first.
  Scheduler scheduler;
};

} // namespace

bool serve(std::FILE *in, raw_ostream &out, bool isLitTest, const Environment &environment) {
  return Server(in, out, isLitTest, environment).run();
}

} // namespace willfit::server
