// Checks the files that Inputs/models.py writes. Each asks one question in several scenarios:
//
//   plain     the model and its settings
//   outer     the same, inside one more model
//   flat      the same steps, with no sub-models (only where no setting names one)
//   resized   `plain` at another batch and length
//   literal   `resized`, with its sizes written as numbers
#include "Invariants.h"
#include "Report/Summary.h"

#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/Support/raw_ostream.h>

using namespace willfit;

namespace {

std::map<std::string, int> tally;
int failures = 0;

class Case {
public:
  explicit Case(StringRef path) : path(path) {
    workspace.load(path, llvm::cantFail(readModelFile(*llvm::vfs::getRealFileSystem(), path)));
    analyses = analyzeFile(workspace, {});
  }

  void check() {
    const Analysis *plain = find("plain");
    const Analysis *outer = find("outer");
    // The steps are drawn blindly, and some do not fit together.
    expect("wrapping keeps a model valid", !plain, !outer);
    if (!plain || !outer)
      return;
    countSettings(plain->settings);
    for (const std::unique_ptr<Analysis> &analysis : analyses) {
      expect("invariants", test::findBrokenInvariant(*analysis).value_or(""), std::string());
      checkNothingLeaks(*analysis);
    }
    compareCounts(*plain, *outer);
    expect("wrapping keeps the peak", outer->worst().memory.peakBytes,
           plain->worst().memory.peakBytes);
    if (const Analysis *flat = find("flat"))
      compareCounts(*plain, *flat);
    if (const Analysis *resized = find("resized"))
      compareSizes(*plain, *resized);
  }

private:
  const Analysis *find(StringRef name) const {
    for (const std::unique_ptr<Analysis> &analysis : analyses)
      if (analysis->settings.name == name)
        return analysis.get();
    return nullptr;
  }

  template <typename T> void expect(const std::string &property, const T &found, const T &wanted) {
    ++tally[property];
    if (found == wanted)
      return;
    ++failures;
    llvm::errs() << fmt::format("{}: {}: found `{}`, not `{}`\n", path, property, found, wanted);
  }

  static void countSettings(const Settings &settings) {
    ++tally["with runtime " + settings.runtime->name().str()];
    ++tally["with mode " + nameOf(settings.mode).str()];
    tally["with lora"] += settings.lora.has_value();
    tally["with quantize"] += settings.quantize.has_value();
    tally["with parallel"] += settings.parallel.has_value();
  }

  /// A training step ends with the bytes that it began with. Inference leaves its outputs.
  void checkNothingLeaks(const Analysis &analysis) {
    const Graph &graph = analysis.worst().graph();
    std::set<uint32_t> left;
    int64_t growth = 0;
    for (const MemoryEvent &event :
         ArrayRef(analysis.worst().events).slice(analysis.worst().memory.firstEvent)) {
      if (event.kind == MemoryEvent::Kind::Allocate) {
        left.insert(event.storage.index);
        growth += graph.storages[event.storage].bytes.value();
      } else if (event.kind == MemoryEvent::Kind::Free) {
        left.erase(event.storage.index);
        growth -= graph.storages[event.storage].bytes.value();
      }
    }
    // What the next step would release is freed at its last use, but there is no step after the
    // last.
    const Settings &settings = analysis.settings;
    if (settings.runtime->lifetimes().freesAtLastUse &&
        (settings.zeroGrad != ZeroGrad::AfterStep || settings.keepOutput == KeepOutput::Loop))
      return;
    if (settings.isTraining())
      return expect<int64_t>("a step frees what it allocates", growth, 0);
    if (settings.parallel)
      return;
    for (ValueId output : analysis.module().outputs)
      left.erase(graph.values[output].storage.index);
    std::string leaked;
    for (uint32_t index : left)
      if (const Storage &storage = graph.storages[StorageId(index)];
          storage.role != Role::Cache && storage.role != Role::Buffer)
        leaked += storage.name.str() + " ";
    expect("inference leaves only its outputs", leaked, std::string());
  }

  void compareCounts(const Analysis &first, const Analysis &second) {
    auto countsOf = [&](const Analysis &analysis) {
      Summary s(workspace.program, analysis, 1);
      // Which gradients fall in the first partition depends on the order of the parameters.
      const std::optional<ParallelSettings> &layout = analysis.settings.parallel;
      bool isPartitioned = layout && layout->sharding == ParallelSettings::Sharding::Zero;
      return fmt::format("{} {} {} {} {} {} {}", s.parameters, s.trainableParameters,
                         s.bufferElements, s.multiplyAdds, s.parameterBytes,
                         isPartitioned ? 0 : s.gradientBytes, s.optimizerBytes);
    };
    expect("wrapping changes no count", countsOf(second), countsOf(first));
  }

  void compareSizes(const Analysis &plain, const Analysis &resized) {
    if (const Analysis *literal = find("literal"))
      expect("symbols equal numbers", resized.worst().memory.peakBytes,
             literal->worst().memory.peakBytes);
    SizeContext::Valuation valuation(plain.sizes, resized.sizes.presentValues());
    if (valuation.satisfiesGuards())
      expect("re-evaluation equals analysis", plain.worstUnder(valuation).second,
             resized.worst().memory.peakBytes);
  }

  StringRef path;
  SourceManager sources;
  Diagnostics diagnostics;
  Workspace workspace{*llvm::vfs::getRealFileSystem(), {}, sources, diagnostics};
  std::vector<std::unique_ptr<Analysis>> analyses;
};

} // namespace

int main(int argc, char **argv) {
  for (StringRef path : ArrayRef(argv + 1, argv + argc))
    Case(path).check();
  for (const auto &[property, count] : tally)
    llvm::outs() << property << ": " << count << '\n';
  return failures > 0;
}
