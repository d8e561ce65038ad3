// `willfit fit`: the largest batch or dim that fits, and the layouts that would.
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Session.h"
#include "Support/Text.h"

namespace willfit {
namespace {

struct FitOptions {
  Format format;
  WarningPolicy warnings;
  ReportStyle style;
  std::string solve;
  bool plansLayouts;
  /// Nothing for the fewest that will do.
  std::optional<int64_t> gpus;
  ModelOptions model;
  std::string outputPath = {};
};

size_t findSymbol(const Analysis &analysis, StringRef name) {
  SmallVector<StringRef> names;
  for (const Symbol &symbol : analysis.sizes.symbols())
    names.push_back(symbol.name);
  if (!llvm::is_contained(names, name))
    throw UsageError{fmt::format("`--solve` must be {}, not `{}`", alternatives(names), name)};
  return llvm::find(names, name) - names.begin();
}

ExitStatus runFit(const FitOptions &options) {
  Session session(options.model, {options.format, options.warnings});
  std::unique_ptr<Document> document = session.load(options.model.inputs.front());
  session.analyze(*document);
  // The value that the search starts from may itself be too large for the model.
  auto isSolved = [&](const SettingFlag &flag) { return flag.name == options.solve; };
  if (document->analyses.empty() && document->diagnostics.has(Diag::RequireFailed) &&
      options.model.inputs.front() != "-" && document->workspace.program.findDim(options.solve) &&
      llvm::none_of(options.model.settings, isSolved)) {
    FitOptions fromLeast = options;
    fromLeast.model.settings.push_back({"-D", options.solve, "1"});
    return runFit(fromLeast);
  }
  dropVerdicts(*document);
  session.collect(*document);
  std::vector<Summary> summaries = summarize(*document, /*depth=*/1);
  const Program &program = document->workspace.program;
  bool doesAnyFit = false;
  for (Summary &summary : summaries) {
    if (!summary.fit)
      continue;
    const Settings &settings = summary.analysis.settings;
    size_t symbol = findSymbol(summary.analysis, options.solve);
    summary.solution = solve(program, summary.analysis, symbol);
    if (options.plansLayouts || (summary.solution->expected == 0 && settings.device &&
                                 !settings.parallel && settings.runtime->hasDeviceMemory()))
      summary.plan = planLayouts(program, summary.analysis, symbol, options.gpus);
    doesAnyFit |= options.plansLayouts && summary.plan ? !summary.plan->layouts.empty()
                                                       : summary.solution->expected > 0;
  }
  if (!summaries.empty() &&
      llvm::none_of(summaries, [](const Summary &each) { return each.fit.has_value(); }))
    throw UsageError{"`fit` needs something to fit in; give `--device NAME` or `--budget SIZE`"};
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
  const Flag &solve = line.flag("solve", "DIM", "What to solve for: batch, or a dim", "batch");
  const Flag &gpus =
      line.flag("gpus", "N|fewest", "List the parallel layouts that fit on this many GPUs");

  ExitStatus run() const override {
    FitOptions options{.format = formatFlag.read({{"text", Format::Text}, {"json", Format::Json}}),
                       .warnings = warningFlags.read(),
                       .style = styleFlags.read(),
                       .solve = solve,
                       .plansLayouts = isGiven(gpus),
                       .gpus = readGpus(),
                       .model = modelFlags.readOne()};
    options.outputPath = outputFlag.read(options.model.inputs.front());
    return runFit(options);
  }

  std::optional<int64_t> readGpus() const {
    if (!isGiven(gpus) || gpus == "fewest")
      return std::nullopt;
    int64_t count = 0;
    if (StringRef(gpus).getAsInteger(10, count) || count < 1 || count > MostPlannedGpus)
      throw UsageError{fmt::format("`--gpus` must be `fewest` or a number from 1 to {}, not `{}`",
                                   MostPlannedGpus, gpus.getValue())};
    return count;
  }
};

} // namespace

std::unique_ptr<Command> makeFitCommand(CommandLine &line) {
  return std::make_unique<FitCommand>(line);
}

} // namespace willfit
