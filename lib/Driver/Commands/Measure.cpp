// `willfit measure`: a real run beside its prediction.
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Measure/Results.h"
#include "Driver/Session.h"
#include "Report/JsonReport.h"

#include <llvm/Support/FileSystem.h>

namespace willfit {
namespace {

struct MeasureCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  FormatFlag formatFlag{line};
  OutputFlag outputFlag{line};
  StyleFlags styleFlags{line};
  WarningFlags warningFlags{line};
  const Flag &solve =
      line.flag("solve", "DIM", "Find the largest value that runs; alone, the largest batch");
  const Flag &snapshot = line.flag("snapshot", "FILE", "Save PyTorch's memory snapshot of the run");

  ExitStatus run() const override {
    Format format = formatFlag.read({{"text", Format::Text}, {"json", Format::Json}});
    ReportStyle style = styleFlags.read();
    ModelOptions model = modelFlags.readOne();
    model.solved = solve;
    std::string outputPath = outputFlag.read(model.inputs.front());
    checkSnapshotPath(model.inputs.front(), outputPath);
    Session session(model, {format, warningFlags.read()});
    std::unique_ptr<Document> document = session.load(model.inputs.front());
    session.analyze(*document);
    if (document->analyses.size() > 1)
      throw UsageError{"the file has several scenarios; choose one with `--scenario`"};
    // The run gives its own answer.
    dropVerdicts(*document);
    session.collect(*document);
    if (document->analyses.empty()) {
      if (format == Format::Json)
        writeOutput(outputPath, [&](raw_ostream &out) {
          printJson(out, session.diagnostics, {}, session.sources, session.reporting.warnings);
        });
      return session.finish();
    }

    Workspace &workspace = document->workspace;
    measure::Bench bench(workspace, model, document->analyses.front()->settings);
    if (isGiven(snapshot) && !bench.gpu)
      throw UsageError{"`--snapshot` needs a GPU, and this run would be on the CPU"};
    Diagnostics refusals;
    std::unique_ptr<Analysis> analysis = analyze(workspace.program, bench.settings, refusals);
    if (!analysis->isComplete)
      throw UsageError{"the scenario does not work on this machine: " + firstError(refusals)};
    Summary summary(workspace.program, *analysis, /*depth=*/0);
    measure::Results results{bench, summary, session.sources};
    if (isGiven(solve))
      results.largest = findLargest(bench, workspace.program, *analysis, solve);
    else
      results.outcome = bench.run(*analysis, snapshot);
    writeOutput(outputPath, [&](raw_ostream &out) {
      if (format != Format::Json)
        return printResults(out, results, style);
      printJsonWith(out, session.diagnostics, summary, session.sources, session.reporting.warnings,
                    [&](llvm::json::OStream &json) { writeResults(json, results); });
    });
    return std::max(session.finish(), results.didRun() ? Success : Findings);
  }

  void checkSnapshotPath(StringRef model, StringRef outputPath) const {
    if (!isGiven(snapshot))
      return;
    if (isGiven(solve))
      throw UsageError{"`--snapshot` is of one run, so it cannot go with `--solve`"};
    if (snapshot.empty() || snapshot == "-" || snapshot == outputPath)
      throw UsageError{"`--snapshot` needs a file of its own"};
    if (llvm::sys::fs::equivalent(snapshot, model))
      throw UsageError{fmt::format("`--snapshot` would overwrite the model `{}`", model)};
  }
};

} // namespace

std::unique_ptr<Command> makeMeasureCommand(CommandLine &line) {
  return std::make_unique<MeasureCommand>(line);
}

} // namespace willfit
