// Says of each scenario in the files whether any block was copied, and fails if that changed the
// module.
#include "Invariants.h"

#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/Support/raw_ostream.h>

using namespace willfit;

int main(int argc, char **argv) {
  int failures = 0;
  for (StringRef path : ArrayRef(argv + 1, argv + argc)) {
    SourceManager sources;
    Diagnostics diagnostics;
    Workspace workspace{*llvm::vfs::getRealFileSystem(), {}, sources, diagnostics};
    workspace.load(path, llvm::cantFail(readModelFile(*llvm::vfs::getRealFileSystem(), path)));
    for (const std::unique_ptr<Analysis> &analysis : analyzeFile(workspace, {})) {
      std::optional<std::string> change = test::findChangeByCopying(workspace.program, *analysis);
      failures += change.has_value();
      llvm::outs() << fmt::format(
          "{}: {}\n", analysis->settings.name,
          change.value_or(
              analysis->specialization->hasCopies
                  ? fmt::format("{} copied", analysis->specialization->copiedParts.size())
                  : "evaluated"));
    }
  }
  return failures > 0;
}
