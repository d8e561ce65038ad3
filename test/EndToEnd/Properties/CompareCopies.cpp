// Says of each scenario in the files whether any block was copied, and fails if that changed the
// module. If it has a device, it also fails if a sample of its blocks rules out a card that would
// do.
#include "Analysis/Floors.h"
#include "Analysis/Verdict.h"
#include "Invariants.h"

#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/Support/raw_ostream.h>

using namespace willfit;

static bool isRuledOutAt(int64_t capacity, const Program &program, Settings settings) {
  settings.device->capacityBytes = capacity;
  Diagnostics ignored;
  return isSampleTooLarge(*analyze(program, settings, ignored, nullptr, Blocks::Sampled));
}

/// False if the sample is wrong.
static bool checkSample(const Program &program, const Analysis &analysis) {
  std::optional<DeviceFit> fit = judge(analysis);
  if (!analysis.settings.device || !fit || analysis.deployment)
    return true;
  bool isWrong = isRuledOutAt(fit->expectedBytes, program, analysis.settings);
  int64_t tooLittle = analysis.worst().memory.peakBytes / 2;
  llvm::outs() << "  a sample rules out "
               << (isWrong                                               ? "what fits"
                   : isRuledOutAt(tooLittle, program, analysis.settings) ? "half"
                                                                         : "neither")
               << '\n';
  return !isWrong;
}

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
      failures += !checkSample(workspace.program, *analysis);
    }
  }
  return failures > 0;
}
