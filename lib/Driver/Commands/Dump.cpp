// `willfit dump`: the IR after a pass.
#include "Report/Dump.h"
#include "Driver/Command.h"
#include "Driver/Session.h"

namespace willfit {
namespace {

enum class Pass : uint8_t { Parse, Lower, PropagateShapes, Autodiff, Liveness, AccountMemory };

struct DumpCommand : Command {
  using Command::Command;

  ModelFlags modelFlags{line};
  const Flag &afterFlag = line.flag(
      "after", "PASS", "parse, lower, propagate-shapes, autodiff, liveness or account-memory",
      "propagate-shapes");

  ExitStatus run() const override {
    raw_ostream &out = llvm::outs();
    auto after = static_cast<Pass>(choose(afterFlag, {"parse", "lower", "propagate-shapes",
                                                      "autodiff", "liveness", "account-memory"}));
    ModelOptions model = modelFlags.readOne();
    Session session(model);
    std::unique_ptr<Document> document = session.load(model.inputs.front());
    if (after == Pass::Parse) {
      dumpSyntax(out, *document->workspace.mainUnit().syntax);
      document->diagnostics.removeIf([](const Diagnostic &each) {
        return each.id != Diag::Syntax && each.id != Diag::LimitExceeded;
      });
    } else if (after == Pass::Lower) {
      dumpProgram(out, document->workspace.program);
    } else {
      session.analyze(*document);
    }
    for (const std::unique_ptr<Analysis> &analysis : document->analyses) {
      out << "scenario " << analysis->settings.name << '\n';
      if (after == Pass::PropagateShapes || after == Pass::Autodiff)
        dumpGraph(out, analysis->module(),
                  after == Pass::Autodiff ? analysis->worst().graph() : analysis->module().forward,
                  session.sources);
      else
        dumpEvents(out, *analysis,
                   after == Pass::AccountMemory ? &analysis->worst().memory : nullptr,
                   session.sources);
    }
    session.collect(*document);
    return session.finish();
  }
};

} // namespace

std::unique_ptr<Command> makeDumpCommand(CommandLine &line) {
  return std::make_unique<DumpCommand>(line);
}

} // namespace willfit
