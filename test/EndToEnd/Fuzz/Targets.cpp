#include "Targets.h"

#include "../Properties/Invariants.h"
#include "Export/Export.h"
#include "Format/Formatter.h"
#include "Frontend/Suppressions.h"
#include "Import/Import.h"
#include "Report/Annotations.h"
#include "Report/Dump.h"
#include "Report/Report.h"
#include "Scenario/Secrets.h"
#include "Serve/Commands/Command.h"
#include "Serve/Commands/Pasted.h"
#include "Server/Server.h"
#include "Snapshot/Drawing.h"
#include "Snapshot/Pickle.h"
#include "Support/Text.h"
#include "Syntax/Parser.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit::test {

namespace json = llvm::json;

void require(bool holds, StringRef problem) {
  if (holds)
    return;
  llvm::errs() << "broken: " << problem << '\n';
  std::abort();
}

/// A first line such as `#@AE` gives flags, one for each letter: `A` is the first here.
static constexpr auto Flags = std::to_array<std::pair<StringRef, StringRef>>({
    {"mode", "train"},
    {"mode", "generate"},
    {"runtime", "cpu"},
    {"runtime", "graph"},
    {"device", "'T4'"},
    {"budget", "300MiB"},
    {"batch", "7"},
    {"batch", "2 ** 40"},
    {"autocast", "bf16"},
    {"dtype", "f16"},
    {"optimizer", "SGD(momentum=0.9)"},
    {"optimizer", "Muon()"},
    {"optimizer", "Adafactor(foreach=True)"},
    {"accumulate", "3"},
    {"checkpoint", "['*']"},
    {"offload", "Offload()"},
    {"lora", "LoRA(r=4, targets='all-linear', use_dora=True)"},
    {"quantize", "NF4(double_quant=True)"},
    {"quantize", "GPTQ()"},
    {"parallel", "DDP(2)"},
    {"parallel", "ZeRO(3, stage=3)"},
    {"parallel", "FSDP(4)"},
    {"parallel", "Tensor(2, sequence=True)"},
    {"parallel", "Pipeline(2)"},
    {"parallel", "[Tensor(2), ExpertParallel(2), DDP(2)]"},
    {"allocator", "'expandable_segments:True'"},
});

static std::vector<SettingSource> lowerFlags(Workspace &workspace, StringRef letters) {
  std::vector<SettingSource> flags;
  for (unsigned char letter : letters.take_front(8)) {
    if (letter < 'A' || letter >= 'A' + Flags.size())
      continue;
    auto [name, value] = Flags[letter - 'A'];
    const SourceFile &text = workspace.sources.add("<command line>", value);
    SourceRange all = text.range(0, text.text.size());
    if (const Function *code = workspace.lowerFlag(name, text))
      flags.push_back({name, all, all, code});
  }
  return flags;
}

static void requireJson(function_ref<void(raw_ostream &)> print) {
  std::string text;
  llvm::raw_string_ostream out(text);
  print(out);
  require(llvm::expectedToOptional(json::parse(text)).has_value(), "the output is not JSON");
}

/// With `searches`, it also does what `fit` does.
static void report(Workspace &workspace, const Analysis &analysis, bool searches) try {
  std::optional<std::string> problem = findBrokenInvariant(analysis);
  if (!problem)
    problem = findChangeByCopying(workspace.program, analysis);
  require(!problem, problem.value_or(""));
  Summary summary(workspace.program, analysis, 3);
  if (summary.fit && searches) {
    summary.solution = solve(workspace.program, analysis, 0);
    if (summary.fit->verdict > Verdict::Likely)
      summary.remedies = findRemedies(workspace, analysis);
    printSolution(llvm::nulls(), summary, {});
  }
  printText(llvm::nulls(), summary, {.comparesEstimates = true}, workspace.sources);
  printMarkdown(llvm::nulls(), summary, {});
  printCsv(llvm::nulls(), summary);
  requireJson([&](raw_ostream &out) { printJson(out, {}, summary, workspace.sources); });
  exportToPyTorch(workspace, analysis);
} catch (const Failure &failure) {
  // The driver prints this, as it has no place in the source.
  require(failure.id == Diag::Overflow, failure.message);
}

void analyzeLoaded(Workspace &workspace, StringRef letters) {
  const SourceManager &sources = workspace.sources;
  auto analyses = analyzeFile(workspace, {lowerFlags(workspace, letters), "", true});
  for (const std::unique_ptr<Analysis> &analysis : analyses)
    report(workspace, *analysis, letters.contains('?'));
  applySuppressions(workspace, [](const DiagnosticKind &) { return true; }, true);
  std::vector<Diagnostic> found = workspace.diagnostics.sorted();
  for (const Diagnostic &diagnostic : found)
    printDiagnostic(llvm::nulls(), diagnostic, sources);
  requireJson([&](raw_ostream &out) { printJson(out, found, {}, sources); });
  requireJson([&](raw_ostream &out) { printSarif(out, {found, {}, {}, sources, ""}, "0"); });
}

static void analyzeText(StringRef text, StringRef letters, bool isImported) {
  llvm::vfs::InMemoryFileSystem files;
  SourceManager sources;
  Diagnostics diagnostics;
  Workspace workspace(files, {}, sources, diagnostics);
  workspace.load("input.wf", text);
  require(!isImported || !diagnostics.has(Diag::Syntax), "an importer wrote a syntax error");
  if (!isImported) {
    dumpSyntax(llvm::nulls(), *workspace.mainUnit().syntax);
    dumpProgram(llvm::nulls(), workspace.program);
  }
  analyzeLoaded(workspace, letters);
}

static void fuzzLanguage(StringRef bytes) {
  analyzeText(bytes, bytes.starts_with("#@") ? bytes.split('\n').first : "", false);
}

static std::optional<std::string> format(StringRef text) {
  SourceManager sources;
  Diagnostics diagnostics;
  std::optional<std::string> result = formatSource(sources.add("input.wf", text), diagnostics);
  require(!diagnostics.has(Diag::Unsupported), "formatting would change the meaning");
  return result;
}

static void fuzzFormatter(StringRef bytes) {
  if (std::optional<std::string> once = format(bytes))
    require(format(*once) == once, "formatting is not idempotent");
}

constexpr std::array<StringRef, 4> UsualSettings{"", "AE", "BE", "AIV"};

static void fuzzImporter(StringRef path, StringRef bytes,
                         ArrayRef<StringRef> settings = UsualSettings) try {
  if (std::optional<std::string> text = importModel({path, bytes}))
    analyzeText(format(*text).value_or(*text), settings[bytes.size() % settings.size()], true);
} catch (const ImportError &error) {
  require(!error.message.empty(), "a refusal gives no reason");
}

static std::string frame(StringRef method, std::initializer_list<json::Object::KV> params,
                         bool isRequest = true) {
  json::Object message{{"jsonrpc", "2.0"}, {"method", method}, {"params", json::Object(params)}};
  if (isRequest)
    message["id"] = 1;
  std::string text;
  llvm::raw_string_ostream(text) << json::Value(std::move(message));
  return fmt::format("Content-Length: {}\r\n\r\n{}", text.size(), text);
}

/// Opens the text, and asks all that an editor can at places spread through it, with an edit.
static std::string editorSession(const std::string &text) {
  constexpr size_t Places = 3;
  json::Value document = json::Object{{"uri", "untitled:input.wf"}, {"version", 1}, {"text", text}};
  std::string stream = frame("textDocument/didOpen", {{"textDocument", document}}, false);
  auto positionOf = [&](size_t offset) -> json::Value {
    StringRef before = StringRef(text).take_front(offset);
    return json::Object{{"line", before.count('\n')},
                        {"character", before.size() - (before.rfind('\n') + 1)}};
  };
  json::Value all = json::Object{{"start", positionOf(0)}, {"end", positionOf(text.size())}};
  for (StringRef method : {"inlayHint", "codeAction", "documentSymbol", "formatting"})
    stream += frame("textDocument/" + method.str(),
                    {{"textDocument", document}, {"range", all}, {"context", json::Object()}});
  document = json::Object{{"uri", "untitled:input.wf"}, {"version", 2}};
  for (size_t place = 1; place <= Places; ++place) {
    size_t offset = std::hash<std::string>()(text + std::to_string(place)) % (text.size() + 1);
    json::Value position = positionOf(offset);
    if (place == Places) {
      json::Object range{{"start", position}, {"end", positionOf(offset + 9)}};
      json::Object change{{"range", std::move(range)}, {"text", "."}};
      stream += frame(
          "textDocument/didChange",
          {{"textDocument", document}, {"contentChanges", json::Array{std::move(change)}}}, false);
    }
    for (StringRef method : {"hover", "completion", "signatureHelp", "definition", "references",
                             "prepareRename", "rename"})
      stream += frame("textDocument/" + method.str(),
                      {{"textDocument", document},
                       {"position", position},
                       {"newName", "renamed"},
                       {"context", json::Object{{"includeDeclaration", true}}}});
  }
  return stream;
}

/// The input is a stream with its own headers, a message on each line, or a document.
static void fuzzServer(StringRef bytes) {
  std::string stream = frame("initialize", {{"capabilities", json::Object()}});
  if (bytes.starts_with("Content"))
    stream += bytes;
  else if (bytes.starts_with("{"))
    for (StringRef line : llvm::split(bytes, '\n'))
      stream += fmt::format("Content-Length: {}\r\n\r\n{}", line.size(), line);
  else
    stream += editorSession(SourceManager().add("", bytes).text);
  std::string answers;
  llvm::raw_string_ostream out(answers);
  std::FILE *in = fmemopen(stream.data(), stream.size(), "r");
  server::serve(in, out, false, {.copyOfZooFile = [](StringRef) { return std::nullopt; }});
  std::fclose(in);
  require(bytes.contains("internal error") || !StringRef(answers).contains("internal error"),
          "the server caught an exception that nothing should throw");
}

static void fuzzCommand(StringRef bytes) try {
  commands::looksLikeCommand(bytes);
  commands::Pasted pasted = commands::readCommand(
      bytes, [](StringRef path) { return std::vector<std::string>{"--max-num-seqs", path.str()}; });
  SourceManager sources;
  Diagnostics diagnostics;
  ast::File owner;
  parseExpression(sources.add("", pasted.engine.text), owner, diagnostics);
  require(!diagnostics.has(Diag::Syntax), "the call has a syntax error");
  doubtsOfOtherArgs(pasted.engine);
  commands::wordsOfOtherArgs(bytes.str());
  Settings asked;
  asked.engine = pasted.engine;
  asked.engine->set("model", pasted.model.text);
  Deployment deployment;
  deployment.options = pasted.engine;
  require(!commandWords(asked, deployment).empty(), "there is no command to run");
} catch (const commands::CommandError &error) {
  require(!error.message.empty(), "a refusal has no reason");
}

static void fuzzSnapshot(StringRef bytes) try {
  snapshot::Study study("run.pickle", std::make_unique<snapshot::Snapshot>(bytes),
                        snapshot::Card{"card", int64_t{1} << 30});
  llvm::vfs::InMemoryFileSystem files;
  SourceManager sources;
  Diagnostics diagnostics;
  Workspace workspace(files, {}, sources, diagnostics);
  workspace.load("input.wf", "model M {\n  input x: f32[2048, 1024]\n"
                             "  output x |> Linear(1024, 1024) |> relu\n}\n");
  auto analyses = analyzeFile(workspace, {lowerFlags(workspace, bytes.size() % 2 ? "A" : "")});
  study.compare(*analyses.front(), sources);
  snapshot::printText(llvm::nulls(), study, {});
  snapshot::writeCsv(llvm::nulls(), study);
  requireJson([&](raw_ostream &out) {
    json::OStream stream(out);
    stream.array([&] {
      stream.object([&] { snapshot::writeJson(stream, study); });
      for (const snapshot::Findings &gpu : study.gpus) {
        snapshot::Drawing drawing(study, gpu);
        writeSvg(llvm::nulls(), drawing.picture());
        drawing.writePageData(stream);
        drawing.writeTraceEvents(stream, 1);
      }
    });
  });
} catch (const snapshot::ReadError &error) {
  require(!error.message.empty(), "a refusal has no reason");
}

const FuzzTarget &findTarget(StringRef name) {
  static constexpr auto Targets = std::to_array<FuzzTarget>({
      {"language", fuzzLanguage, true},
      {"formatter", fuzzFormatter, true},
      {"server", fuzzServer, true},
      {"command", fuzzCommand, true},
      {"recipe", fuzzRecipe, true},
      {"huggingface", [](StringRef bytes) { fuzzImporter("config.json", bytes); }, true},
      {"keras", [](StringRef bytes) { fuzzImporter("model.json", bytes); }, true},
      {"archive", [](StringRef bytes) { fuzzImporter("model.keras", bytes); }, false},
      {"gguf", [](StringRef bytes) { fuzzImporter("model.gguf", bytes, {""}); }, false},
      {"onnx", [](StringRef bytes) { fuzzImporter("model.onnx", bytes); }, false},
      {"snapshot", fuzzSnapshot, false},
  });
  for (const FuzzTarget &target : Targets)
    if (target.name == name)
      return target;
  llvm::errs() << "name a target: " << joinMapped(Targets, std::mem_fn(&FuzzTarget::name)) << '\n';
  std::exit(2);
}

} // namespace willfit::test
