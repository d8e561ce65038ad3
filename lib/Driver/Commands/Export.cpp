// `willfit export`: a model as a PyTorch module.
#include "Export/Export.h"
#include "Driver/Command.h"
#include "Driver/Files.h"
#include "Driver/Session.h"

namespace willfit {
namespace {

struct ExportCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  OutputFlag outputFlag{line};
  WarningFlags warningFlags{line};

  ExitStatus run() const override {
    ModelOptions model = modelFlags.readOne();
    std::string outputPath = outputFlag.read(model.inputs.front());
    Session session(model, {.warnings = warningFlags.read()});
    std::unique_ptr<Document> document = session.load(model.inputs.front());
    session.analyze(*document);
    if (document->analyses.size() > 1)
      throw UsageError{"the file has several scenarios; choose one with `--scenario`"};
    dropVerdicts(*document);
    if (!document->analyses.empty())
      if (std::optional<std::string> module =
              exportToPyTorch(document->workspace, *document->analyses.front()))
        writeOutput(outputPath, [&](raw_ostream &out) { out << *module; });
    session.collect(*document);
    return session.finish();
  }
};

} // namespace

std::unique_ptr<Command> makeExportCommand(CommandLine &line) {
  return std::make_unique<ExportCommand>(line);
}

} // namespace willfit
