// A serving engine: what it makes of the typed IR, and of the cards. Each has a folder here, and a
// line in Engines.def.
//
// The passes run the model once, as a prefill, with the settings that `pass` gives. `deploy` then
// works from that graph alone, so a search that leaves the pass as it is need not run it again.
#pragma once

#include "Scenario/Settings.h"

#include <functional>

namespace willfit {

/// A line of the engine's start-up log, under the engine's own label.
struct LogLine {
  std::string label;
  /// Bytes, or text that is printed as it is.
  std::variant<int64_t, std::string> value;
  std::string remark = {};
};

/// What one GPU holds and runs; under `runtime = cpu`, the host.
struct ServedGpu {
  /// Weights and the cache are its residents. Its tensors are freed by `Release` operations.
  Graph graph;
  int64_t stage = 0;
  /// The model's repeated blocks that it runs.
  int64_t blocks = 0;
  int64_t cacheBytes = 0;
  /// The part of them that a longer context would not add to.
  int64_t fixedCacheBytes = 0;
};

/// How much of the fullest GPU the engine needs to start and to serve what was asked.
struct Need {
  int64_t lowerBytes = 0;
  int64_t expectedBytes = 0;
  int64_t upperBytes = 0;
  /// What `expectedBytes` is made of, as a clause.
  std::string meaning = {};
};

struct Deployment {
  /// One for each GPU that differs from the others. There is at least one.
  std::vector<ServedGpu> gpus;
  size_t fullest = 0;
  int64_t gpuCount = 1;

  /// These are for the fullest GPU, and docs/serving.md says what each engine calls them.
  int64_t weightBytes = 0;
  int64_t kvCacheBytes = 0;
  int64_t activationBytes = 0;
  int64_t kvCacheTokens = 0;
  double maxConcurrency = 0;
  int64_t hostBytes = 0;

  /// To be compared with `Settings::capacity`.
  Need need;
  /// The engine's own complaint, if it is expected not to start for want of memory.
  std::string refusal;
  /// With `refusal`, the longest length that would start; 0 if there is none.
  int64_t longestLength = 0;

  /// The engine and the release that is followed: `vLLM 0.19`.
  std::string title;
  std::vector<LogLine> log;
  /// The options as given, with whatever else the figures rest on and the engine would not choose
  /// by itself. The command to run is made from them.
  EngineSettings options;
  /// As those of `Bounds` and of `Module`.
  std::vector<std::string> assumptions;
  std::vector<std::string> caveats;
  std::vector<std::string> doubts;
  /// Options that do nothing here, each with a whole message.
  std::vector<std::pair<SourceRange, std::string>> idleOptions;
};

/// Something that `fit` solves for. Its steps count from 1, and each is harder to fit than the
/// last.
struct Dial {
  /// What `--solve` calls it: `seq` for a length, `batch` for requests at once, `gpus`, or an
  /// option's name.
  StringRef name;
  /// The engine's own option, which `--solve` takes too; empty if there is none.
  StringRef option;
  /// `longest context`, `fewest GPUs`.
  StringRef label;
  int64_t steps = 0;
  /// Applies a step, and gives the value that it stands for.
  std::function<int64_t(Settings &, int64_t step)> turn;
  /// What ends the steps, as in "the model's own length"; may be empty.
  std::string limit = {};
};

/// A change of `engine` or of `quantize` that may be offered as a remedy.
struct Saving {
  std::function<void(Settings &)> apply;
  /// What it costs, as a clause.
  std::string cost;
};

using Rehearsal = std::function<Deployment(const Settings &asked, const Settings &pass)>;

/// `asked` is the scenario as it was given. If it sets `seq`, that is the length of a request,
/// unless an option says so; `batch` is how many such requests must fit at once. A bad option, or
/// one that the engine would refuse for this model on any card, throws `Failure`.
class Engine {
public:
  virtual ~Engine() = default;

  /// As the call is written.
  virtual StringRef name() const = 0;
  /// Sets the batch, dims, dtype, layout and runtime of the pass. It starts as a copy of `asked`
  /// that generates nothing, under `servingRuntime()`.
  virtual void shapePass(const Settings &asked, Settings &pass) const = 0;
  /// Tensors are already split by the pass's `parallel`. This may be called many times for one
  /// module, to which it may add only types and strings.
  virtual Deployment deploy(Module &module, const Settings &asked, const Settings &pass) const = 0;
  /// `deploy` for a search, with the work that no option changes done once. It may leave out
  /// `gpus`, `log` and `longestLength`, and a part of a ceiling that is over the capacity already.
  virtual Rehearsal rehearse(Module &module) const {
    return [this, &module](const Settings &asked, const Settings &pass) {
      return deploy(module, asked, pass);
    };
  }
  /// The first is what `fit` answers by default.
  virtual std::vector<Dial> dials(const Module &module, const Settings &asked,
                                  const Deployment &present) const = 0;
  /// The least intrusive first. Lengths and GPUs are offered through `dials`.
  virtual std::vector<Saving> savings(const Module &module, const Settings &asked,
                                      const Deployment &present) const = 0;
};

/// `asked` must have an `engine`.
const Engine &engineOf(const Settings &asked);
/// The settings that the passes are handed.
Settings passOf(const Settings &asked);
/// Whether the two would give the same module.
bool isSamePass(const Settings &a, const Settings &b);

#define ENGINE(NAME) const Engine &engine##NAME();
#include "Serve/Engines.def"

} // namespace willfit
