// Each thread takes the next candidate, analyses it, and hands in its rows, which are printed in
// the candidates' order whichever thread is first.
//
// Lowering a candidate's values adds to the program, so each thread has a workspace of its own.
// Threads share only the source of candidates and the printer, each under its own lock: a thread
// that waits for a search's next line must not hold back the row that the search is waiting for.
#include "Analysis/IdleSizes.h"
#include "Driver/Candidates.h"
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Importing.h"
#include "Driver/Session.h"
#include "Driver/SweepRows.h"
#include "Eval/ResolveSettings.h"
#include "Frontend/Suppressions.h"
#include "Recipe/Follow.h"
#include "Scenario/SettingKind.h"
#include "Support/Resources.h"
#include "Support/Text.h"

#include <llvm/Support/Threading.h>

#include <atomic>
#include <chrono>
#include <mutex>

namespace willfit {
namespace {

/// A workspace keeps all that is lowered into it, so a long search starts afresh this often.
constexpr size_t CandidatesPerLoad = 1'000;

/// `flags` must outlive the result. A value that does not parse is reported and left out.
std::vector<SettingSource> lowerSettings(Workspace &workspace, ArrayRef<SettingFlag> flags,
                                         StringRef origin) {
  std::vector<SettingSource> settings;
  for (const SettingFlag &flag : flags) {
    const SourceFile &text =
        workspace.sources.add(origin.str(), settingCode(flag.name, flag.value));
    SourceRange all = text.range(0, text.text.size());
    if (!takesCode(flag.name))
      settings.push_back({flag.name, all, all, nullptr, text.text});
    else if (const Function *code = workspace.lowerFlag(flag.name, text))
      settings.push_back({flag.name, all, all, code});
  }
  return settings;
}

/// A root may lack defaults, since candidates can give its hyperparameters.
std::vector<Scenario> scenariosToSweep(const Program &program, StringRef name, bool setsModel) {
  if (setsModel && name.empty() && program.scenarios.empty())
    return {Scenario()};
  std::vector<Scenario> scenarios = scenariosOf(program);
  if (scenarios.empty() || !scenarios.front().root)
    scenarios = scenariosOf(program, /*needsDefaults=*/false);
  if (name.empty())
    return scenarios.empty() ? std::vector{Scenario()} : scenarios;
  auto names = llvm::to_vector(llvm::map_range(scenarios, std::mem_fn(&Scenario::name)));
  llvm::erase_if(scenarios, [&](const Scenario &scenario) { return scenario.name != name; });
  if (scenarios.empty())
    throw UsageError{fmt::format("there is no scenario `{}`; the file has {}", name,
                                 names.empty() ? "none" : alternatives(names, "and"))};
  return scenarios;
}

/// One thread's copy of the model.
class Worker {
public:
  Worker(const ModelOptions &options, const Workspace &original)
      : options(options), document(options, sources) {
    document.workspace.devices = original.devices;
    document.workspace.loadLike(original);
    ofLoading = document.diagnostics;
  }

  bool isSpent() const { return candidatesRun == CandidatesPerLoad; }

  std::vector<SweepRow> run(const Candidate &candidate) {
    ++candidatesRun;
    document.diagnostics = ofLoading;
    if (!candidate.problem.empty())
      document.diagnostics.report(Diag::InvalidSetting, {}, candidate.problem);
    std::vector<SettingFlag> &flags = flagsLowered.emplace_back(options.settings);
    for (const auto &[written, value] : candidate.assignments) {
      std::string name = settingName(written);
      llvm::erase_if(flags, [&](const SettingFlag &flag) { return flag.name == name; });
      flags.push_back({written, name, flagText(value, takesCode(name))});
    }
    std::vector<SettingSource> settings = lowerSettings(document.workspace, flags, "<candidate>");
    bool setsModel =
        llvm::any_of(flags, [](const SettingFlag &flag) { return flag.name == "model"; });

    const Diagnostics ofLowering = document.diagnostics;
    std::vector<SweepRow> rows;
    for (const Scenario &scenario :
         scenariosToSweep(document.workspace.program, options.scenario, setsModel)) {
      document.diagnostics = ofLowering;
      rows.push_back(rowOf(candidate, scenario, settings));
    }
    return rows;
  }

private:
  /// Null if there is an error.
  std::unique_ptr<Analysis> analyzeScenario(const Scenario &scenario,
                                            ArrayRef<SettingSource> flags) {
    Diagnostics &diagnostics = document.diagnostics;
    if (diagnostics.hasErrors())
      return nullptr;
    Question question{scenario, flags};
    std::optional<Settings> settings =
        resolveWithRecipes(document.workspace, question, diagnostics);
    if (!settings)
      return nullptr;
    if (!settings->model) {
      diagnostics.report(Diag::NoRoot, scenario.range,
                         "there is no one model to analyse; set `model`");
      return nullptr;
    }
    std::unique_ptr<Analysis> analysis =
        analyze(document.workspace.program, std::move(*settings), diagnostics);
    if (!analysis->isComplete)
      return nullptr;
    if (analysis->settings.name.empty()) {
      analysis->settings.name = analysis->module().layers[RootLayer].type.str();
      analysis->settings.range = analysis->specialization->root->model->range;
    }
    reportVerdict(*analysis, diagnostics);
    reportIdleSizes(analysis, diagnostics);
    return analysis;
  }

  SweepRow rowOf(const Candidate &candidate, const Scenario &scenario,
                 ArrayRef<SettingSource> flags) {
    std::unique_ptr<Analysis> analysis;
    std::optional<Summary> summary;
    try {
      analysis = analyzeScenario(scenario, flags);
      if (analysis)
        summary.emplace(document.workspace.program, *analysis, /*depth=*/0);
    } catch (const Failure &failure) {
      document.diagnostics.report(failure.id, failure.range, failure.message);
    }
    placeInRecipes(document.workspace, document.diagnostics);
    applySuppressions(
        document.workspace,
        [&](const DiagnosticKind &kind) { return summary || kind.severity != Severity::Error; },
        /*reportsUnused=*/false);
    return {candidate.assignments, scenario.name, document.diagnostics.sorted(),
            summary ? &*summary : nullptr, sources};
  }

  const ModelOptions &options;
  SourceManager sources;
  Document document;
  Diagnostics ofLoading;
  /// The program refers to their names.
  std::deque<std::vector<SettingFlag>> flagsLowered;
  size_t candidatesRun = 0;
};

/// On standard error, if that is a terminal.
class ProgressBar {
public:
  ProgressBar(std::optional<size_t> total, bool isWanted)
      : total(total), isEnabled(isWanted && llvm::errs().is_displayed()) {}

  void update(size_t done) {
    if (!isEnabled || Clock::now() - lastDrawn < std::chrono::milliseconds(100))
      return;
    lastDrawn = Clock::now();
    constexpr size_t Cells = 30;
    draw(total ? fmt::format("[{:<{}}] {}/{}", std::string(done * Cells / *total, '#'), Cells, done,
                             *total)
               : counted(static_cast<int64_t>(done), "candidate"));
  }

  void clear() {
    if (width == 0)
      return;
    draw(std::string(width, ' '));
    draw("");
  }

private:
  using Clock = std::chrono::steady_clock;

  void draw(StringRef text) {
    width = text.size();
    (llvm::errs() << '\r' << text).flush();
  }

  std::optional<size_t> total;
  bool isEnabled;
  Clock::time_point lastDrawn = Clock::now();
  size_t width = 0;
};

class Sweep {
public:
  Sweep(const ModelOptions &options, const Workspace &original, Candidates &candidates,
        raw_ostream &out, Format format, const ReportStyle &style)
      : options(options), original(original), candidates(candidates), printer(out, format, style),
        // Rows that stream to the terminal are their own sign of progress.
        progress(candidates.total(),
                 format == Format::Text || format == Format::Csv || !out.is_displayed()) {}

  ExitStatus run() {
    size_t cores = llvm::hardware_concurrency().compute_thread_count();
    runOnLargeStacks(std::min(cores, candidates.total().value_or(cores)), [this] { work(); });
    progress.clear();
    if (failure)
      std::rethrow_exception(failure);
    printer.finish();
    return hasValidRow || printed == 0 ? Success : Findings;
  }

private:
  void work() {
    try {
      std::optional<Worker> worker;
      size_t index = 0;
      while (std::optional<Candidate> candidate = take(index)) {
        if (!worker || worker->isSpent())
          worker.emplace(options, original);
        handIn(index, worker->run(*candidate));
      }
    } catch (...) {
      std::scoped_lock lock(outputMutex);
      failure = std::current_exception();
      isStopping = true;
    }
  }

  std::optional<Candidate> take(size_t &index) {
    std::scoped_lock lock(inputMutex);
    index = taken++;
    return isStopping ? std::nullopt : candidates.next();
  }

  void handIn(size_t index, std::vector<SweepRow> rows) {
    std::scoped_lock lock(outputMutex);
    waiting.emplace(index, std::move(rows));
    while (auto next = waiting.extract(printed)) {
      for (const SweepRow &row : next.mapped()) {
        hasValidRow |= row.isValid;
        printer.add(row);
      }
      ++printed;
    }
    progress.update(printed + waiting.size());
    // The reader has gone, as `head` does.
    if (llvm::outs().has_error())
      isStopping = true;
  }

  const ModelOptions &options;
  const Workspace &original;
  std::atomic<bool> isStopping = false;

  std::mutex inputMutex;
  Candidates &candidates;
  size_t taken = 0;

  std::mutex outputMutex;
  SweepPrinter printer;
  ProgressBar progress;
  /// The rows of candidates that have overtaken an earlier one.
  std::map<size_t, std::vector<SweepRow>> waiting;
  size_t printed = 0;
  bool hasValidRow = false;
  std::exception_ptr failure;
};

struct SweepCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  FormatFlag formatFlag{line};
  OutputFlag outputFlag{line};
  StyleFlags styleFlags{line};
  const FlagList &vary =
      line.list("vary", "NAME=VALUE,...", "An axis of the grid: a setting, a dim or model.NAME");
  const Flag &candidatesPath =
      line.flag("candidates", "FILE", "Candidates as JSON Lines; `-` is standard input");

  ExitStatus run() const override {
    Format format = formatFlag.read(
        {{"table", Format::Text}, {"csv", Format::Csv}, {"jsonl", Format::JsonLines}});
    ReportStyle style = styleFlags.read();
    ModelOptions model = modelFlags.readOne();
    std::string outputPath = outputFlag.read(model.inputs.front());
    if (candidatesPath == "-" && model.inputs.front() == "-")
      throw UsageError{"the model and the candidates cannot both come from standard input"};
    std::unique_ptr<Candidates> candidates = openCandidates(valuesOf(vary), candidatesPath);
    refuseToOverwrite(outputPath, candidatesPath, "the candidates");

    // What no candidate can mend goes to standard error, in every format, and ends the run.
    Session session(model);
    std::unique_ptr<Document> document = session.load(model.inputs.front());
    Workspace &workspace = document->workspace;
    if (!document->diagnostics.hasErrors()) {
      candidates->checkNames(workspace.program);
      scenariosToSweep(workspace.program, model.scenario, /*setsModel=*/false);
      resolveSettings(workspace, Scenario(),
                      lowerSettings(workspace, model.settings, "<command line>"),
                      document->diagnostics);
    }
    if (document->diagnostics.hasErrors()) {
      session.collect(*document);
      return session.finish();
    }

    ExitStatus status = Success;
    writeOutput(outputPath, [&](raw_ostream &out) {
      status = Sweep(model, workspace, *candidates, out, format, style).run();
    });
    return status;
  }
};

} // namespace

std::unique_ptr<Command> makeSweepCommand(CommandLine &line) {
  return std::make_unique<SweepCommand>(line);
}

} // namespace willfit
