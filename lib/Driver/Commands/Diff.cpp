// `willfit diff`: two models, or one under two sets of settings.
#include "Driver/Candidates.h"
#include "Driver/Command.h"
#include "Driver/EngineFlags.h"
#include "Driver/Files.h"
#include "Driver/Session.h"
#include "Hub/GgufName.h"
#include "Report/Comparison.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>

namespace willfit {
namespace {

std::vector<SettingFlag> gatherSideSettings(const FlagList &flag) {
  std::vector<SettingFlag> settings;
  for (StringRef definition : flag) {
    auto [written, value] = definition.split('=');
    std::string name = settingName(written);
    if (name.empty() || !definition.contains('='))
      throw UsageError{
          fmt::format("`--{0}` takes a name and its value, as in `--{0} batch=8`, not `{1}`",
                      flag.ArgStr, definition)};
    settings.push_back({fmt::format("--{} {}", flag.ArgStr, name), name, value.str()});
  }
  return settings;
}

struct Side {
  std::string path;
  std::string scenario;
  std::vector<SettingFlag> settings = {};
  std::unique_ptr<Document> document = nullptr;

  const Analysis *find(StringRef name) const {
    for (const std::unique_ptr<Analysis> &analysis : document->analyses)
      if (analysis->settings.name == name)
        return analysis.get();
    return nullptr;
  }
};

/// `MODEL` or `MODEL:SCENARIO`. A file whose own name has a colon wins.
Side parseSide(StringRef input, const ModelOptions &options) {
  auto [path, scenario] = input.rsplit(':');
  bool namesScenario =
      !scenario.empty() && !llvm::sys::fs::exists(input) && path != "zoo" &&
      (path.starts_with("zoo:") || llvm::sys::fs::exists(path) ||
       (path.contains('/') && hub::parseName(path) && hub::quantizationOf(scenario).empty()));
  return namesScenario ? Side{path.str(), scenario.str()} : Side{input.str(), options.scenario};
}

std::array<Side, 2> parseSides(const ModelOptions &options,
                               const std::array<std::vector<SettingFlag>, 2> &sideSettings) {
  bool setsSides = !sideSettings[0].empty() || !sideSettings[1].empty();
  if (options.inputs.size() > 2 || (options.inputs.size() == 1 && !setsSides))
    throw UsageError{"`diff` takes two models, each of which may be MODEL:SCENARIO, or one model "
                     "with `--set-b NAME=VALUE`"};
  std::array sides{parseSide(options.inputs.front(), options),
                   parseSide(options.inputs.back(), options)};
  auto isLayout = [](const SettingFlag &flag) { return flag.name == "parallel"; };
  for (auto [side, own] : llvm::zip(sides, sideSettings)) {
    side.settings = options.settings;
    // A side's layout replaces the shared one, where a repeated flag would join it.
    if (llvm::any_of(own, isLayout))
      llvm::erase_if(side.settings, isLayout);
    llvm::append_range(side.settings, own);
  }
  for (auto [side, engine] : llvm::zip(sides, options.enginesOfInputs))
    if (engine)
      side.settings.insert(side.settings.begin(), *engine);
  return sides;
}

/// Two lone scenarios are compared whatever their names; otherwise those of the same name are.
void pairScenarios(const std::array<Side, 2> &sides, size_t depth, Differences &differences) {
  const auto &[a, b] = sides;
  if (a.document->analyses.size() == 1 && b.document->analyses.size() == 1) {
    differences.comparisons.emplace_back(*a.document->analyses.front(),
                                         *b.document->analyses.front(), depth);
    return;
  }
  for (const std::unique_ptr<Analysis> &before : a.document->analyses) {
    if (const Analysis *after = b.find(before->settings.name))
      differences.comparisons.emplace_back(*before, *after, depth);
    else
      differences.unmatched[0].push_back(before->settings.name);
  }
  for (const std::unique_ptr<Analysis> &after : b.document->analyses)
    if (!a.find(after->settings.name))
      differences.unmatched[1].push_back(after->settings.name);
  if (differences.comparisons.empty())
    throw UsageError{fmt::format("`{}` and `{}` have no scenario of the same name; choose one in "
                                 "each, as in `{}:{}`",
                                 a.path, b.path, b.path, differences.unmatched[1].front())};
}

struct DiffCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  FormatFlag formatFlag{line};
  OutputFlag outputFlag{line};
  StyleFlags styleFlags{line};
  WarningFlags warningFlags{line};
  DepthFlag depthFlag{line};
  const FlagList &setA =
      line.list("set-a", "NAME=VALUE", "A setting, a dim or model.NAME, for the first model alone");
  const FlagList &setB = line.list(
      "set-b", "NAME=VALUE", "The same for the second, which is the first if only one is named");
  const Flag &failAbove =
      line.flag("fail-above", "PERCENT%|SIZE", "Fail if the peak grows by more than this");

  ExitStatus run() const override {
    Format format = formatFlag.read(
        {{"text", Format::Text}, {"json", Format::Json}, {"markdown", Format::Markdown}});
    std::array sideSettings{gatherSideSettings(setA), gatherSideSettings(setB)};
    ReportStyle style = styleFlags.read();
    size_t depth = depthFlag.read();
    ModelOptions current = modelFlags.readSeveral();
    Differences differences;
    if (isGiven(failAbove))
      differences.limit = GrowthLimit::parse(failAbove);
    if (isGiven(failAbove) && !differences.limit)
      throw UsageError{fmt::format("`--fail-above` must be a share such as `5%` or a size such as "
                                   "`100MiB`, not `{}`",
                                   failAbove.getValue())};
    std::array<Side, 2> sides = parseSides(current, sideSettings);
    const std::string &outputPath = outputFlag.flag;
    for (const Side &side : sides)
      refuseToOverwrite(outputPath, side.path, "the model");
    Session session(current, {format, warningFlags.read()});
    bool hasFigures = true;
    for (auto [side, name] : llvm::zip(sides, differences.models)) {
      name = session.nameOf(side.path).str();
      bool isLikeFirst = side.path == sides[0].path &&
                         projectorIn(side.settings) == projectorIn(sides[0].settings);
      // Swapped and not copied, since the analyses point into the flags.
      current.settings.swap(side.settings);
      if (const Document *first = sides[0].document.get(); first && isLikeFirst) {
        // Standard input and pipes can be read only once.
        side.document = std::make_unique<Document>(current, session.sources);
        side.document->workspace.loadLike(first->workspace);
      } else {
        side.document = session.load(side.path);
      }
      current.scenario = side.scenario;
      session.analyze(*side.document);
      dropVerdicts(*side.document);
      session.collect(*side.document);
      current.settings.swap(side.settings);
      hasFigures &= !side.document->analyses.empty();
    }
    // A scenario that is broken on one side must not pass for one that was removed.
    if (hasFigures && llvm::none_of(session.diagnostics, std::mem_fn(&Diagnostic::isError)))
      pairScenarios(sides, depth, differences);
    if (format == Format::Json || !differences.comparisons.empty())
      writeOutput(outputPath, [&](raw_ostream &out) {
        if (format == Format::Json)
          printDiffJson(out, differences, session.diagnostics, session.sources,
                        session.reporting.warnings);
        else
          printDiff(out, differences, style, format == Format::Markdown);
      });
    ExitStatus status = session.finish();
    for (const Comparison &comparison : differences.comparisons)
      if (differences.exceeds(comparison)) {
        status = std::max(status, Findings);
        if (format != Format::Json)
          printError(fmt::format("the peak of `{}` grows by {}, which is more than {}",
                                 comparison.analyses[1]->settings.name,
                                 style.bytes(comparison.peak.change()), differences.limit->text));
      }
    return status;
  }
};

} // namespace

std::unique_ptr<Command> makeDiffCommand(CommandLine &line) {
  return std::make_unique<DiffCommand>(line);
}

} // namespace willfit
