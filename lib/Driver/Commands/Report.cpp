// `willfit report`: the figures of each scenario.
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Quantizations.h"
#include "Driver/Session.h"
#include "Driver/Snapshots.h"
#include "Driver/Terminal.h"
#include "Report/JsonReport.h"

#include <llvm/Support/BuryPointer.h>

namespace willfit {
namespace {

constexpr size_t RowsOnAScreen = 20;

struct ReportCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  SnapshotFlag snapshotFlag{line};
  FormatFlag formatFlag{line};
  OutputFlag outputFlag{line};
  StyleFlags styleFlags{line};
  WarningFlags warningFlags{line};
  DepthFlag depthFlag{line};
  RequireFlag requireFlag{line};
  const Flag &plot = line.flag("plot", "auto|unicode|ascii|none",
                               "How to draw the step; auto goes by the locale", "auto");
  const Switch &compare = line.toggle("compare", "Show the classic estimates beside the peak");
  const Switch &unfold = line.toggle("unfold", "List every layer or line, however many and alike");

  ExitStatus run() const override {
    if (std::optional<std::string> path = snapshotFlag.read(modelFlags))
      return reportSnapshot(*path);
    Format format = formatFlag.read({{"text", Format::Text},
                                     {"json", Format::Json},
                                     {"short", Format::Short},
                                     {"sarif", Format::Sarif},
                                     {"github", Format::Github},
                                     {"csv", Format::Csv},
                                     {"markdown", Format::Markdown}});
    ReportStyle style = readStyle();
    size_t depth = depthFlag.read();
    ModelOptions model = modelFlags.readOne();
    std::string outputPath = outputFlag.read(model.inputs.front());
    Session session(model, {.format = format,
                            .warnings = warningFlags.read(),
                            .requiresFit = requireFlag.read(),
                            .outputPath = outputPath,
                            .version = line.version});
    if (std::optional<ExitStatus> status = listQuantizations(session, style, outputPath))
      return *status;
    std::unique_ptr<Document> document = session.load(model.inputs.front());
    session.analyze(*document);
    session.collect(*document);
    std::vector<Summary> summaries = summarize(*document, depth);
    if (format == Format::Json || (!summaries.empty() && format != Format::Sarif))
      writeOutput(outputPath, [&](raw_ostream &out) {
        if (format == Format::Json)
          return printJson(out, session.diagnostics, summaries, session.sources,
                           session.reporting.warnings);
        if (format == Format::Csv)
          return printCsv(out, summaries);
        for (const Summary &summary : summaries) {
          out << (&summary == summaries.data() ? "" : "\n");
          if (format == Format::Markdown)
            printMarkdown(out, summary, style);
          else
            printText(out, summary, style, session.sources);
        }
      });
    // The process is about to end, and freeing a large model takes a tenth as long as analysing it.
    llvm::BuryPointer(std::move(document));
    return session.finish();
  }

  ExitStatus reportSnapshot(const std::string &path) const {
    Format format = formatFlag.read({{"text", Format::Text}, {"json", Format::Json}});
    if (requireFlag.read())
      throw UsageError{"`--require` judges a model; leave out the snapshot"};
    if (isGiven(depthFlag.flag) || isGiven(plot) || compare)
      printWarning("`--depth`, `--plot` and `--compare` do nothing with a snapshot");
    ReportStyle style = styleFlags.read();
    style.mostLayerRows = unfold ? SIZE_MAX : RowsOnAScreen;
    SnapshotSession run(path, modelFlags, outputFlag,
                        {.format = format, .warnings = warningFlags.read()});
    Session &session = run.session;
    writeOutput(run.outputPath, [&](raw_ostream &out) {
      if (format == Format::Text)
        return snapshot::printText(out, *run.study, style);
      printJsonWith(out, session.diagnostics,
                    run.document ? summarize(*run.document, 1) : std::vector<Summary>(),
                    session.sources, session.reporting.warnings,
                    [&](llvm::json::OStream &json) { snapshot::writeJson(json, *run.study); });
    });
    return session.finish();
  }

  ReportStyle readStyle() const {
    enum : uint8_t { Auto, Unicode, Ascii, None };
    size_t choice = choose(plot, {"auto", "unicode", "ascii", "none"});
    ReportStyle style = styleFlags.read();
    style.comparesEstimates = compare;
    style.plotWidth = choice == None ? 0 : plotWidth();
    style.plotsInAscii = choice == Ascii || (choice == Auto && !terminalShowsUnicode());
    style.foldsRepeats = !unfold;
    if (!unfold && !isGiven(depthFlag.flag))
      style.mostLayerRows = RowsOnAScreen;
    return style;
  }
};

} // namespace

std::unique_ptr<Command> makeReportCommand(CommandLine &line) {
  return std::make_unique<ReportCommand>(line);
}

} // namespace willfit
