#include "Driver/Session.h"

#include "Driver/Devices.h"
#include "Driver/EngineFlags.h"
#include "Driver/Files.h"
#include "Driver/Importing.h"
#include "Driver/Verify.h"
#include "Frontend/Suppressions.h"
#include "Report/Annotations.h"
#include "Scenario/SettingKind.h"
#include "Support/Resources.h"
#include "Support/Text.h"

#include <llvm/Support/VirtualFileSystem.h>

namespace willfit {

static constexpr StringRef FlagFileName = "<command line>";

static void printPlaceless(StringRef severity, raw_ostream::Colors colour, StringRef message) {
  printBold(llvm::errs(), "willfit: ");
  llvm::errs().changeColor(colour, true) << severity << ": ";
  llvm::errs().resetColor() << printable(message) << '\n';
}

void printError(StringRef message) { printPlaceless("error", raw_ostream::RED, message); }
void printWarning(StringRef message) { printPlaceless("warning", raw_ostream::MAGENTA, message); }

StringRef Session::nameOf(StringRef path) const {
  return path != "-" ? path : options.stdinName.empty() ? StringRef("<stdin>") : options.stdinName;
}

void Session::forEachInput(function_ref<void(StringRef path)> visit) {
  auto attempt = [&](function_ref<void()> action) {
    try {
      action();
    } catch (const UsageError &error) {
      printError(error.message);
      failures.push_back(error.message);
    } catch (const std::bad_alloc &) {
      printError(failures.emplace_back(outOfMemoryMessage()));
    }
  };
  for (const std::string &input : options.inputs)
    attempt([&] {
      llvm::append_range(paths,
                         options.takesRecipesOnly ? findRecipes(input) : expandFolders(input));
    });
  for (const std::string &path : paths)
    attempt([&] { visit(path); });
}

Document::Document(const ModelOptions &options, SourceManager &sources)
    : workspace(*llvm::vfs::getRealFileSystem(), options.importFolders, sources, diagnostics) {
  if (llvm::Error error = prepareCatalog(workspace.devices))
    throw UsageError{llvm::toString(std::move(error))};
}

void dropVerdicts(Document &document) {
  document.diagnostics.removeIf([](const Diagnostic &each) {
    return llvm::is_contained({Diag::OverBudget, Diag::OutOfMemory, Diag::TightFit}, each.id);
  });
}

std::vector<Summary> summarize(Document &document, size_t depth) {
  Workspace &workspace = document.workspace;
  std::vector<Summary> summaries;
  for (const std::unique_ptr<Analysis> &analysis : document.analyses) {
    Summary &summary = summaries.emplace_back(workspace.program, *analysis, depth);
    summary.eagerPeakBytes = eagerPeakOf(workspace.program, *analysis);
    if (summary.fit && summary.fit->verdict > Verdict::Likely)
      summary.remedies = findRemedies(workspace, *analysis);
  }
  return summaries;
}

std::unique_ptr<Document> Session::load(StringRef path) {
  std::string name = nameOf(path).str();
  ModelText model = readModel(path, options.remoteCode, name, projectorIn(options.settings));
  if (!model.name.empty())
    name = model.name;
  auto document = std::make_unique<Document>(options, sources);
  if (model.isRecipe)
    recipe::loadRecipe(document->workspace, name, model.text,
                       [&](StringRef named) { return readNamedModel(named, options.remoteCode); });
  else
    document->workspace.load(model.isImported ? importedName(name) : name, model.text);
  return document;
}

std::vector<SettingSource> Session::lowerFlags(Workspace &workspace, bool isOneOfMany) {
  std::vector<SettingSource> flags;
  for (const SettingFlag &flag : options.settings) {
    if (isOneOfMany && !findSetting(flag.name) && !workspace.program.findDim(flag.name))
      continue;
    if (takesCode(flag.name)) {
      const SourceFile &text = sources.add(FlagFileName.str(), settingCode(flag.name, flag.value));
      SourceRange all = text.range(0, text.text.size());
      if (const Function *code = workspace.lowerFlag(flag.name, text))
        flags.push_back({flag.name, all, all, code});
      continue;
    }
    std::string start = flag.flag == "-D" ? fmt::format("-D {}=", flag.name) : flag.flag + " ";
    const SourceFile &text = sources.add(FlagFileName.str(), start + flag.value);
    size_t split = std::min(start.size(), text.text.size());
    flags.push_back({flag.name, text.range(flag.flag == "-D" ? 3 : 0, split - 1),
                     text.range(split, text.text.size()), nullptr,
                     StringRef(text.text).substr(split)});
  }
  return flags;
}

void Session::analyze(Document &document, bool isOneOfMany) {
  Workspace &workspace = document.workspace;
  Request request{lowerFlags(workspace, isOneOfMany), options.scenario,
                  !reporting.wantsNoFigures || (reporting.requiresFit && !isOneOfMany)};
  auto names = llvm::to_vector(
      llvm::map_range(scenariosOf(workspace.program), std::mem_fn(&Scenario::name)));
  if (!options.scenario.empty() && !llvm::is_contained(names, options.scenario) && !isOneOfMany &&
      !document.diagnostics.hasErrors())
    throw UsageError{fmt::format("there is no scenario `{}`; the file has {}", options.scenario,
                                 names.empty() ? "none" : alternatives(names, "and"))};
  request.solved = options.solved;
  request.abandoned = &document.abandoned;
  document.analyses = analyzeFile(workspace, request);
  for (const std::unique_ptr<Analysis> &analysis : document.analyses) {
    // A report lists the remedies itself.
    if (reporting.wantsNoFigures)
      noteRecipeRemedies(workspace, *analysis);
    std::optional<DeviceFit> fit = judge(*analysis);
    if (reporting.requiresFit && (!fit || fit->verdict == Verdict::Likely))
      document.diagnostics.report(
          Diag::OverBudget, analysis->settings.range,
          fit ? "`--require fits` is given, and the verdict is only `likely`"
              : "`--require fits` is given, but there is no device or budget to judge by");
  }
}

/// What is wrong with the text itself, or can be mended there, stays at the text.
static void moveToOrigin(Diagnostic &diagnostic, const SourceManager &sources) {
  if (diagnostic.id == Diag::Syntax || diagnostic.id == Diag::UnusedIgnore ||
      !diagnostic.fixIts.empty())
    return;
  SourceRange written = std::exchange(diagnostic.range, sources.originOf(diagnostic.range));
  for (Remark &note : diagnostic.notes)
    if (note.fixIts.empty())
      note.range = sources.originOf(note.range);
  if (diagnostic.isError() && written != diagnostic.range)
    diagnostic.note(written, "it was imported as this");
}

void Session::collect(Document &document) {
  size_t earlier = diagnostics.size();
  gather(document);
  for (Diagnostic &diagnostic : llvm::drop_begin(diagnostics, earlier))
    moveToOrigin(diagnostic, sources);
}

void Session::gather(Document &document) {
  bool isCheck = reporting.wantsNoFigures;
  // Past any other error there are no figures, so a command that should give them says why.
  auto maySilence = [&](const DiagnosticKind &kind) {
    if (kind.id == Diag::OverBudget || kind.id == Diag::OutOfMemory)
      return !reporting.requiresFit;
    return kind.severity != Severity::Error ||
           (isCheck && kind.id != Diag::Syntax && kind.id != Diag::LimitExceeded);
  };
  applySuppressions(document.workspace, maySilence,
                    isCheck && options.settings.empty() && options.scenario.empty());
  for (Diagnostic &diagnostic : document.diagnostics.sorted())
    if (!reporting.warnings.silenced.contains(diagnostic.id) &&
        seen.insert(sources.describe(diagnostic.range) + diagnostic.message).second) {
      const SourceFile *recipe = document.workspace.mainRecipe;
      if (const SourceFile *input = recipe ? recipe : document.workspace.program.mainFile)
        diagnostic.origin = input->range(0, 0);
      diagnostics.push_back(std::move(diagnostic));
    }
}

bool Session::blamesFlag(const Diagnostic &diagnostic) const {
  const SourceFile *file = sources.position(diagnostic.range.begin).file;
  return diagnostic.isError() && diagnostic.id != Diag::EmptySelector &&
         !diagnostic.isTracedToFlag && file && file->name == FlagFileName;
}

void Session::verify(Document &document) {
  std::vector<Diagnostic> badFlags = std::exchange(diagnostics, {});
  seen.clear();
  gather(document);
  std::vector<Diagnostic> found;
  for (Diagnostic &diagnostic : std::exchange(diagnostics, std::move(badFlags)))
    (blamesFlag(diagnostic) ? diagnostics : found).push_back(std::move(diagnostic));
  llvm::append_range(mismatches, verifyDiagnostics(document.workspace, found, reporting.warnings));
}

void Session::printAnnotations() const {
  llvm::SmallString<128> root;
  if (llvm::sys::fs::current_path(root))
    root.clear();
  CheckResults results{diagnostics, failures, reporting.warnings, sources, root};
  if (reporting.format == Format::Github)
    return printGithubCommands(llvm::outs(), results);
  writeOutput(reporting.outputPath,
              [&](raw_ostream &out) { printSarif(out, results, reporting.version); });
}

ExitStatus Session::finish() {
  bool isAnnotated = reporting.format == Format::Sarif || reporting.format == Format::Github;
  bool isText = !isAnnotated && reporting.format != Format::Json;
  bool showsSource = reporting.format != Format::Short;
  if (isAnnotated)
    printAnnotations();
  llvm::outs().flush();
  auto errors = static_cast<int64_t>(mismatches.size());
  int64_t warnings = 0;
  bool cannotRun = !failures.empty();
  for (const Diagnostic &diagnostic : diagnostics) {
    errors += reporting.warnings.severityOf(diagnostic) == Severity::Error;
    warnings += reporting.warnings.severityOf(diagnostic) == Severity::Warning;
    cannotRun |= blamesFlag(diagnostic);
    if (isText)
      printDiagnostic(llvm::errs(), diagnostic, sources, reporting.warnings, showsSource);
  }
  for (const Remark &mismatch : mismatches)
    printError(llvm::errs(), mismatch, sources, showsSource);
  if (isText && showsSource && errors + warnings > 0)
    llvm::errs() << (warnings ? counted(warnings, "warning") : "")
                 << (warnings && errors ? " and " : "") << (errors ? counted(errors, "error") : "")
                 << " generated.\n";
  return cannotRun ? CannotRun : errors > 0 ? Findings : Success;
}

} // namespace willfit
