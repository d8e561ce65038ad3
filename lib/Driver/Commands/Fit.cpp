// `willfit fit`: the largest batch or dim that fits, and the layouts that would.
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Quantizations.h"
#include "Driver/Session.h"
#include "Support/Text.h"

namespace willfit {
namespace {

struct FitOptions {
  Format format;
  WarningPolicy warnings;
  ReportStyle style;
  ModelOptions model;
  bool plansLayouts = false;
  /// Nothing for the fewest that will do.
  std::optional<int64_t> gpus = {};
  bool triesEveryCard = false;
  /// Otherwise an engine's first dial is solved for.
  bool namesUnknown = false;
  std::string outputPath = {};
};

size_t findSymbol(const Analysis &analysis, StringRef name) {
  if (std::optional<size_t> symbol = analysis.sizes.findSymbol(name))
    return *symbol;
  SmallVector<StringRef> names;
  for (const Symbol &symbol : analysis.sizes.symbols())
    names.push_back(symbol.name);
  throw UsageError{fmt::format("`--solve` must be {}, not `{}`", alternatives(names), name)};
}

std::string findUnknown(const Analysis &analysis, const FitOptions &options) {
  if (!analysis.deployment)
    return analysis.sizes.symbols()[findSymbol(analysis, options.model.solved)].name;
  StringRef wanted = options.namesUnknown                    ? options.model.solved
                     : options.plansLayouts && !options.gpus ? StringRef("gpus")
                                                             : "";
  SmallVector<StringRef> names;
  for (const Dial &dial : dialsOf(analysis)) {
    if (wanted.empty() || isCalled(dial, wanted))
      return dial.name.str();
    names.push_back(dial.name);
  }
  throw UsageError{fmt::format("here `--solve` must be {}, not `{}`", alternatives(names), wanted)};
}

/// The same scenario, as the engine would lay it out on this many GPUs.
std::unique_ptr<Analysis> serveOn(int64_t gpus, const Analysis &analysis, Workspace &workspace) {
  std::vector<int64_t> counts;
  for (const Dial &dial : dialsOf(analysis))
    for (int64_t step = dial.name == "gpus" ? dial.steps : 0; step > 0; --step) {
      Settings settings = analysis.settings;
      if (counts.emplace_back(dial.turn(settings, step)) == gpus)
        return analyze(workspace.program, std::move(settings), workspace.diagnostics);
    }
  throw UsageError{
      fmt::format("{} has no layout for this model on {}{}{}", analysis.deployment->title,
                  counted(gpus, "GPU"), counts.empty() ? "" : "; it has for ",
                  joinMapped(counts, [](int64_t each) { return std::to_string(each); }))};
}

/// Whether the last `--device` is `all`, in which case none is left among the flags.
bool takeEveryCardFlag(std::vector<SettingFlag> &flags) {
  auto isDevice = [](const SettingFlag &flag) { return flag.name == "device"; };
  auto last = llvm::find_if(llvm::reverse(flags), isDevice);
  if (last == flags.rend() || !StringRef(last->value).equals_insensitive("all"))
    return false;
  llvm::erase_if(flags, isDevice);
  return true;
}

bool followsRecipe(const Workspace &workspace, ArrayRef<SettingFlag> flags) {
  auto isRecipe = [](const auto &setting) { return setting.name == "recipe"; };
  return workspace.mainRecipe || llvm::any_of(flags, isRecipe) ||
         llvm::any_of(workspace.program.scenarios,
                      [&](const Scenario &each) { return llvm::any_of(each.settings, isRecipe); });
}

/// `--gpus` asks for a plan, and so is no setting, unless it counts a recipe's processes.
void takePlanFlag(FitOptions &options, const Workspace &workspace) {
  std::vector<SettingFlag> &flags = options.model.settings;
  auto isCount = [](const SettingFlag &flag) { return flag.flag == "--gpus"; };
  auto last = llvm::find_if(llvm::reverse(flags), isCount);
  if (last == flags.rend() || (last->value != "fewest" && followsRecipe(workspace, flags)))
    return;
  if (last->value != "fewest" && (StringRef(last->value).getAsInteger(10, options.gpus.emplace()) ||
                                  options.gpus < 1 || options.gpus > MostPlannedGpus))
    throw UsageError{fmt::format("`--gpus` must be `fewest` or a number from 1 to {}, not `{}`",
                                 MostPlannedGpus, last->value)};
  if (options.triesEveryCard)
    throw UsageError{"`--gpus` plans for one kind of card; name it in place of `--device all`"};
  options.plansLayouts = true;
  llvm::erase_if(flags, isCount);
}

void warnOfSolution(const Analysis &analysis, const Solution &solution, Diagnostics &diagnostics) {
  const Settings &settings = analysis.settings;
  if (!solution.hasEffect && !diagnostics.has(Diag::NoEffect))
    diagnostics.report(
        Diag::NoEffect, settings.range,
        fmt::format("no size depends on `{}`, so the answer is for the model as it is written",
                    solution.symbol));
  if (solution.longestUseful && solution.expected > *solution.longestUseful &&
      !diagnostics.has(Diag::PastContextLength))
    diagnostics.report(Diag::PastContextLength, settings.range,
                       fmt::format("a `{}` above {} is past the model's own length of {}",
                                   solution.symbol, *solution.longestUseful,
                                   settings.contextLength));
}

/// These two give whether anything is expected to fit.
bool answerForEveryCard(Summary &summary, const Workspace &workspace, const FitOptions &options) {
  summary.fit.reset();
  summary.cards = surveyCards(workspace.program, summary.analysis,
                              findUnknown(summary.analysis, options), workspace.devices);
  return llvm::any_of(summary.cards,
                      [](const CardAnswer &answer) { return answer.solution.expected > 0; });
}

bool answerForEngine(Summary &summary, Workspace &workspace, const FitOptions &options) {
  std::string unknown = findUnknown(summary.analysis, options);
  summary.dials = solveDials(workspace.program, summary.analysis);
  // Unless one was asked for, the first that has an answer leads.
  bool isAskedFor = options.namesUnknown || (options.plansLayouts && !options.gpus);
  auto leading = llvm::find_if(summary.dials, [&](const DialAnswer &answer) {
    return isAskedFor ? answer.name == unknown : answer.expected && answer.name != "gpus";
  });
  if (leading != summary.dials.end())
    std::rotate(summary.dials.begin(), leading, leading + 1);
  summary.solution = summary.dials.front().solution();
  if (summary.fit->verdict > Verdict::Likely)
    summary.remedies = findRemedies(workspace, summary.analysis);
  return summary.dials.front().expected.has_value();
}

bool answerForOneCard(Summary &summary, Workspace &workspace, const FitOptions &options) {
  if (!summary.fit)
    return false;
  if (summary.analysis.deployment)
    return answerForEngine(summary, workspace, options);
  const Analysis &analysis = summary.analysis;
  const Settings &settings = analysis.settings;
  size_t symbol = findSymbol(analysis, options.model.solved);
  const Solution &solution = summary.solution.emplace(solve(workspace.program, analysis, symbol));
  warnOfSolution(analysis, solution, workspace.diagnostics);
  auto plan = [&] {
    if (options.plansLayouts || (solution.expected == 0 && settings.device && !settings.parallel &&
                                 !settings.followed && settings.runtime->hasDeviceMemory()))
      summary.plan = planLayouts(workspace.program, analysis, symbol, options.gpus);
  };
  if (summary.fit->verdict > Verdict::Likely)
    summary.remedies = findRemedies(workspace, analysis, plan);
  else
    plan();
  return options.plansLayouts && summary.plan ? !summary.plan->layouts.empty()
                                              : solution.expected > 0;
}

/// A list of quantizations is for one card, and for the length.
StringRef flagForOneModel(const FitOptions &options) {
  if (options.triesEveryCard)
    return "--device all";
  if (llvm::any_of(options.model.settings, [](const auto &each) { return each.flag == "--gpus"; }))
    return "--gpus";
  return options.namesUnknown && options.model.solved != "seq" ? "--solve" : "";
}

ExitStatus runFit(FitOptions &options) {
  Session session(options.model, {options.format, options.warnings});
  if (std::optional<ExitStatus> status =
          listQuantizations(session, options.style, options.outputPath, flagForOneModel(options)))
    return *status;
  std::unique_ptr<Document> document = session.load(options.model.inputs.front());
  takePlanFlag(options, document->workspace);
  session.analyze(*document);
  for (std::unique_ptr<Analysis> &analysis : document->analyses)
    if (analysis->deployment && options.gpus)
      analysis = serveOn(*options.gpus, *analysis, document->workspace);
  llvm::erase_if(document->analyses, [](const auto &each) { return !each->isComplete; });
  // That the scenario's own value does not fit is no fault here.
  document->diagnostics.removeIf([&](const Diagnostic &each) {
    return each.id == Diag::OverBudget || each.id == Diag::OutOfMemory ||
           (each.id == Diag::TightFit && options.triesEveryCard);
  });
  std::vector<Summary> summaries;
  bool doesAnyFit = false;
  for (const std::unique_ptr<Analysis> &analysis : document->analyses) {
    Summary &summary = summaries.emplace_back(document->workspace.program, *analysis, /*depth=*/1);
    doesAnyFit |= options.triesEveryCard ? answerForEveryCard(summary, document->workspace, options)
                                         : answerForOneCard(summary, document->workspace, options);
  }
  session.collect(*document);
  if (!summaries.empty() && !options.triesEveryCard &&
      llvm::none_of(summaries, [](const Summary &each) { return each.fit.has_value(); }))
    throw UsageError{"`fit` needs something to fit in; give `--device NAME` or `--budget SIZE`, or "
                     "`--device all`"};
  if (!summaries.empty() || options.format == Format::Json)
    writeOutput(options.outputPath, [&](raw_ostream &out) {
      if (options.format == Format::Json)
        return printJson(out, session.diagnostics, summaries, session.sources, options.warnings);
      for (const Summary &summary : summaries) {
        out << (&summary == summaries.data() ? "" : "\n");
        printSolution(out, summary, options.style);
      }
    });
  return std::max(session.finish(), doesAnyFit ? Success : Findings);
}

struct FitCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  FormatFlag formatFlag{line};
  OutputFlag outputFlag{line};
  StyleFlags styleFlags{line};
  WarningFlags warningFlags{line};
  const Flag &solve =
      line.flag("solve", "DIM", "What to solve for: batch, a dim, or an engine's option", "batch");

  ExitStatus run() const override {
    FitOptions options{.format = formatFlag.read({{"text", Format::Text}, {"json", Format::Json}}),
                       .warnings = warningFlags.read(),
                       .style = styleFlags.read(),
                       .model = modelFlags.readOne()};
    options.outputPath = outputFlag.read(options.model.inputs.front());
    options.model.solved = solve;
    options.namesUnknown = isGiven(solve);
    options.triesEveryCard = takeEveryCardFlag(options.model.settings);
    return runFit(options);
  }
};

} // namespace

std::unique_ptr<Command> makeFitCommand(CommandLine &line) {
  return std::make_unique<FitCommand>(line);
}

} // namespace willfit
