// `willfit check`: diagnostics alone.
#include "Driver/Command.h"
#include "Driver/Session.h"

#include <llvm/Support/BuryPointer.h>

namespace willfit {
namespace {

struct CheckCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  FormatFlag formatFlag{line};
  WarningFlags warningFlags{line};
  RequireFlag requireFlag{line};
  const Switch &verify =
      line.toggle("verify", "Match diagnostics against `# expected-error {{...}}` comments");
  const Switch &recipesOnly =
      line.toggle("recipes-only", "Check the recipes that name a model, and pass over other files");

  ExitStatus run() const override {
    Format format = formatFlag.read({{"text", Format::Text},
                                     {"json", Format::Json},
                                     {"short", Format::Short},
                                     {"sarif", Format::Sarif},
                                     {"github", Format::Github}});
    if (verify && format != Format::Text && format != Format::Short)
      throw UsageError{"`--verify` reports as text; leave out `--format`"};
    ModelOptions model = modelFlags.readSeveral();
    if (!model.enginesOfInputs.empty())
      throw UsageError{"these models have different engines; check one at a time"};
    model.takesRecipesOnly = recipesOnly;
    Session session(model, {.format = format,
                            .warnings = warningFlags.read(),
                            .requiresFit = requireFlag.read(),
                            .wantsNoFigures = true,
                            .version = line.version});
    session.forEachInput([&](StringRef path) {
      std::unique_ptr<Document> document = session.load(path);
      session.analyze(*document, session.paths.size() > 1);
      if (verify)
        session.verify(*document);
      else
        session.collect(*document);
      if (session.paths.size() == 1)
        llvm::BuryPointer(std::move(document));
    });
    if (format == Format::Json)
      printJson(llvm::outs(), session.diagnostics, {}, session.sources, session.reporting.warnings);
    return session.finish();
  }
};

} // namespace

std::unique_ptr<Command> makeCheckCommand(CommandLine &line) {
  return std::make_unique<CheckCommand>(line);
}

} // namespace willfit
