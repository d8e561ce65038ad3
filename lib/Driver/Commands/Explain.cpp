// `willfit explain`: one page of the manual, or a whole reference.
#include "Driver/Command.h"
#include "Report/Manual.h"

namespace willfit {
namespace {

struct ExplainCommand : Command {
  using Command::Command;

  const FlagList &topics = line.operands("[CODE or NAME]");
  const Flag &reference = line.flag("reference", "layers|diagnostics|settings|keywords",
                                    "Print a whole reference, as Markdown; the keywords as Python");

  ExitStatus run() const override {
    line.requireAtMostOne(valuesOf(topics));
    if (isGiven(reference)) {
      constexpr std::array Printers{printLayerReference, printDiagnosticReference,
                                    printSettingReference, printPythonKeywords};
      Printers[choose(reference, {"layers", "diagnostics", "settings", "keywords"})](llvm::outs());
    } else if (topics.empty()) {
      printDiagnosticList(llvm::outs());
    } else if (StringRef topic = StringRef(topics[0]).trim("[]"); !printPage(llvm::outs(), topic)) {
      std::string nearest = nearestTopic(topic);
      throw UsageError{fmt::format("there is no page for `{}`; {}", topic,
                                   nearest.empty() ? "`willfit explain` lists the codes"
                                                   : fmt::format("did you mean `{}`?", nearest))};
    }
    return Success;
  }
};

} // namespace

std::unique_ptr<Command> makeExplainCommand(CommandLine &line) {
  return std::make_unique<ExplainCommand>(line);
}

} // namespace willfit
