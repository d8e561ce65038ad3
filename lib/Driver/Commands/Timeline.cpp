// `willfit timeline`: memory over the step, as a picture or as data.
#include "Timeline/Timeline.h"
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Snapshots.h"
#include "Snapshot/Drawing.h"

#include <llvm/Support/Path.h>

namespace willfit {
namespace {

enum class TimelineFormat : uint8_t { Html, Svg, Csv, Trace };

TimelineFormat chooseTimelineFormat(const Flag &flag, StringRef path) {
  constexpr std::array<StringRef, 4> Names{"html", "svg", "csv", "json"};
  if (isGiven(flag))
    return static_cast<TimelineFormat>(choose(flag, Names));
  std::string extension = llvm::sys::path::extension(path).substr(1).lower();
  const auto *found = llvm::find(Names, extension == "htm" ? "html" : extension);
  if (found == Names.end())
    throw UsageError{
        "`timeline` needs `-o FILE` that ends in .html, .svg, .csv or .json, or else `--format`"};
  return static_cast<TimelineFormat>(found - Names.begin());
}

/// A snapshot's GPUs, if there is one, and then a model's scenarios, if there is one.
struct Panels {
  Panels(const Document *document, const SourceManager &sources,
         const snapshot::Study *study = nullptr)
      : document(document), study(study) {
    if (study)
      for (const snapshot::Findings &gpu : study->gpus)
        recorded.emplace_back(*study, gpu);
    if (!document)
      return;
    predicted.reserve(document->analyses.size());
    for (const std::unique_ptr<Analysis> &analysis : document->analyses)
      predicted.emplace_back(*analysis, sources);
  }

  void write(raw_ostream &out, TimelineFormat format) const {
    switch (format) {
    case TimelineFormat::Html:
      return writePage(out, study ? study->name : predicted.front().analysis.settings.name,
                       [&](llvm::json::OStream &json) {
                         for (const snapshot::Drawing &each : recorded)
                           each.writePageData(json);
                         for (const Timeline &each : predicted)
                           writePageData(json, each, document->workspace.program);
                       });
    case TimelineFormat::Svg: {
      std::vector<Picture> pictures;
      pictures.reserve(recorded.size() + predicted.size());
      for (const snapshot::Drawing &each : recorded)
        pictures.push_back(each.picture());
      for (const Timeline &each : predicted)
        pictures.push_back(each.picture());
      return writeSvg(out, pictures);
    }
    case TimelineFormat::Csv:
      return study ? snapshot::writeCsv(out, *study) : writeCsv(out, predicted);
    case TimelineFormat::Trace:
      return writeTrace(out, [&](llvm::json::OStream &json) {
        size_t process = 0;
        for (const snapshot::Drawing &each : recorded)
          each.writeTraceEvents(json, ++process);
        for (const Timeline &each : predicted)
          writeTraceEvents(json, each, ++process);
      });
    }
  }

  const Document *document;
  const snapshot::Study *study;
  std::deque<snapshot::Drawing> recorded;
  std::vector<Timeline> predicted;
};

struct TimelineCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  SnapshotFlag snapshotFlag{line};
  FormatFlag formatFlag{line};
  OutputFlag outputFlag{line};
  WarningFlags warningFlags{line};

  ExitStatus run() const override {
    TimelineFormat format = chooseTimelineFormat(formatFlag.flag, outputFlag.flag);
    if (std::optional<std::string> path = snapshotFlag.read(modelFlags)) {
      SnapshotSession run(*path, modelFlags, outputFlag, {.warnings = warningFlags.read()});
      Panels panels(run.document.get(), run.session.sources, &*run.study);
      writeOutput(run.outputPath, [&](raw_ostream &out) { panels.write(out, format); });
      return run.session.finish();
    }
    ModelOptions model = modelFlags.readOne();
    std::string outputPath = outputFlag.read(model.inputs.front());
    Session session(model, {.warnings = warningFlags.read()});
    std::unique_ptr<Document> document = session.load(model.inputs.front());
    session.analyze(*document);
    session.collect(*document);
    Panels panels(document.get(), session.sources);
    if (!panels.predicted.empty())
      writeOutput(outputPath, [&](raw_ostream &out) { panels.write(out, format); });
    return session.finish();
  }
};

} // namespace

std::unique_ptr<Command> makeTimelineCommand(CommandLine &line) {
  return std::make_unique<TimelineCommand>(line);
}

} // namespace willfit
