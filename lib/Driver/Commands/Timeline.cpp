// `willfit timeline`: memory over the step, as a picture or as data.
#include "Timeline/Timeline.h"
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Session.h"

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

struct TimelineCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  FormatFlag formatFlag{line};
  OutputFlag outputFlag{line};
  WarningFlags warningFlags{line};

  ExitStatus run() const override {
    TimelineFormat format = chooseTimelineFormat(formatFlag.flag, outputFlag.flag);
    ModelOptions model = modelFlags.readOne();
    std::string outputPath = outputFlag.read(model.inputs.front());
    Session session(model, {.warnings = warningFlags.read()});
    std::unique_ptr<Document> document = session.load(model.inputs.front());
    session.analyze(*document);
    session.collect(*document);
    std::vector<Timeline> timelines;
    timelines.reserve(document->analyses.size());
    for (const std::unique_ptr<Analysis> &analysis : document->analyses)
      timelines.emplace_back(*analysis, session.sources);
    if (!timelines.empty())
      writeOutput(outputPath, [&](raw_ostream &out) {
        switch (format) {
        case TimelineFormat::Html:
          return writeHtml(out, timelines, document->workspace.program);
        case TimelineFormat::Svg:
          return writeSvg(out, timelines);
        case TimelineFormat::Csv:
          return writeCsv(out, timelines);
        case TimelineFormat::Trace:
          return writeTrace(out, timelines);
        }
      });
    return session.finish();
  }
};

} // namespace

std::unique_ptr<Command> makeTimelineCommand(CommandLine &line) {
  return std::make_unique<TimelineCommand>(line);
}

} // namespace willfit
