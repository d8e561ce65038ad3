// Each remedy is tried on its own. If none is enough, they are piled up in the same order.
#include "Analysis/Fit.h"
#include "Scenario/Selectors.h"
#include "Scenario/SettingKind.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/Sequence.h>

namespace willfit {
namespace {

struct Attempt {
  Settings settings;
  Remedy remedy = {};

  /// Records settings whose values have been changed.
  void set(std::initializer_list<StringRef> names, const std::string &cost) {
    for (StringRef name : names)
      remedy.settings.emplace_back(name, findSetting(name)->print(settings));
    remedy.cost += (remedy.cost.empty() ? "" : "; ") + cost;
  }
};

class Doctor {
public:
  Doctor(const Program &program, const Analysis &analysis, const DeviceCatalog &catalog)
      : program(program), analysis(analysis), catalog(catalog) {}

  std::vector<Remedy> run() {
    using Change = bool (Doctor::*)(Attempt &);
    std::vector<Remedy> found;
    if (isStateTooLarge()) {
      if (Attempt attempt{analysis.settings}; largerCard(attempt))
        found.push_back(attempt.remedy);
      return found;
    }
    for (Change change : {&Doctor::smallerBatch, &Doctor::halfPrecision, &Doctor::fusedOptimizer,
                          &Doctor::checkpoints, &Doctor::offload})
      if (Attempt attempt{analysis.settings}; (this->*change)(attempt) && works(attempt))
        found.push_back(attempt.remedy);
    Attempt combined{analysis.settings};
    for (Change change : {&Doctor::halfPrecision, &Doctor::fusedOptimizer, &Doctor::checkpoints,
                          &Doctor::offload}) {
      if (!found.empty() || !(this->*change)(combined))
        continue;
      if (Attempt attempt = combined; works(attempt) || (smallerBatch(attempt) && works(attempt)))
        found.push_back(attempt.remedy);
    }
    if (Attempt attempt{analysis.settings}; largerCard(attempt))
      found.push_back(attempt.remedy);
    return found;
  }

private:
  /// Of the remedies, only inference in half precision shrinks the weights, and none their state.
  bool isStateTooLarge() const {
    int64_t state = 0;
    for (StorageId id : analysis.worst().memory.liveAfterForward)
      if (const Storage &storage = analysis.worst().graph().storages[id];
          storage.role == Role::Parameter || storage.role == Role::OptimizerState)
        state += storage.bytes.value();
    std::optional<DeviceFit> fit = judge(analysis);
    return fit && state / (analysis.settings.isTraining() ? 1 : 4) > fit->capacityBytes;
  }

  bool works(Attempt &attempt) const {
    Diagnostics ignored;
    std::unique_ptr<Analysis> tried = analyze(program, attempt.settings, ignored);
    std::optional<DeviceFit> fit = tried->isComplete ? judge(*tried) : std::nullopt;
    attempt.remedy.verdict = fit ? fit->verdict : Verdict::No;
    attempt.remedy.expectedBytes = fit ? fit->expectedBytes : 0;
    return attempt.remedy.verdict <= Verdict::Likely;
  }

  bool smallerBatch(Attempt &attempt) {
    Settings &settings = attempt.settings;
    int64_t whole = settings.batch;
    int64_t steps = settings.accumulate;
    Attempt trial = attempt;
    // A safe size is worth one more halving than a likely one.
    std::optional<Settings> chosen;
    for (int64_t parts = 2; trial.settings.batch > 1 && trial.remedy.verdict != Verdict::Fits;
         parts *= 2) {
      trial.settings.batch = ((whole - 1) / parts) + 1;
      trial.settings.accumulate =
          settings.isTraining()
              ? std::min(steps, INT64_MAX / whole) * (((whole - 1) / trial.settings.batch) + 1)
              : steps;
      bool hadOne = chosen.has_value();
      if (works(trial) && (!hadOne || trial.remedy.verdict == Verdict::Fits))
        chosen = trial.settings;
      if (hadOne)
        break;
    }
    if (!chosen)
      return false;
    settings = *chosen;
    if (settings.isTraining())
      attempt.set({"batch", "accumulate"}, "as many samples to a step, in smaller pieces");
    else
      attempt.set({"batch"}, "smaller batches");
    return true;
  }

  bool halfPrecision(Attempt &attempt) {
    Settings &settings = attempt.settings;
    if (settings.autocast || (settings.dtype && info(*settings.dtype).bits <= 16))
      return false;
    DType half = analysis.module().target.capability >= 80 ? DType::BF16 : DType::F16;
    (settings.isTraining() ? settings.autocast : settings.dtype) = half;
    attempt.set({settings.isTraining() ? "autocast" : "dtype"}, "half-precision arithmetic");
    return true;
  }

  bool fusedOptimizer(Attempt &attempt) {
    OptimizerSettings &optimizer = attempt.settings.optimizer;
    if (!attempt.settings.isTraining() || optimizer.has("fused") ||
        !llvm::is_contained({"SGD", "Adam", "AdamW"}, optimizer.name))
      return false;
    optimizer.fuse();
    attempt.set({"optimizer"}, "an update with no temporaries");
    return true;
  }

  /// The fewest blocks, from the first on, since early activations are held longest.
  bool checkpoints(Attempt &attempt) {
    const Module &module = analysis.module();
    Diagnostics ignored;
    std::vector<LayerId> blocks = select(module, Selector{"blocks", {}}, false, ignored).layers;
    if (!attempt.settings.isTraining() || blocks.empty() ||
        (analysis.worst().training && analysis.worst().training->checkpointed == blocks))
      return false;
    auto withFirst = [&](size_t count) {
      Attempt trial = attempt;
      for (LayerId block : ArrayRef(blocks).take_front(count == blocks.size() ? 0 : count))
        trial.settings.checkpoint.push_back({module.layers[block].path, {}});
      if (count == blocks.size())
        trial.settings.checkpoint.push_back({"blocks", {}});
      return trial;
    };
    size_t count =
        *llvm::partition_point(llvm::seq<size_t>(1, blocks.size() + 1), [&](size_t candidate) {
          Attempt trial = withFirst(candidate);
          return candidate < blocks.size() && !works(trial);
        });
    auto workIn = [&](CallId call) {
      double work = 0;
      for (size_t index = module.calls[call].begin; index < module.calls[call].end; ++index)
        work += static_cast<double>(module.forward.multiplyAdds(module.forward.operations[index]));
      return work;
    };
    double repeated = 0;
    for (LayerId block : ArrayRef(blocks).take_front(count))
      for (CallId call : module.layers[block].calls)
        repeated += workIn(call);
    attempt = withFirst(count);
    attempt.set({"checkpoint"}, fmt::format("{:.0f}% of the forward pass is recomputed",
                                            100 * repeated / std::max(workIn(RootCall), 1.0)));
    return true;
  }

  bool offload(Attempt &attempt) {
    if (!attempt.settings.isTraining() || attempt.settings.offload ||
        !attempt.settings.runtime->hasDeviceMemory())
      return false;
    attempt.settings.offload.emplace();
    attempt.set({"offload"}, "saved activations travel to host memory and back");
    return true;
  }

  bool largerCard(Attempt &attempt) {
    const std::optional<Device> &present = analysis.settings.device;
    std::vector<Device> cards = catalog.all();
    llvm::stable_sort(
        cards, [](const Device &a, const Device &b) { return a.capacityBytes < b.capacityBytes; });
    for (const Device &card :
         present && !analysis.settings.budget ? ArrayRef(cards) : ArrayRef<Device>()) {
      attempt.settings.device = card;
      if (card.capacityBytes >
              std::max(present->capacityBytes, analysis.worst().memory.peakBytes) &&
          works(attempt)) {
        attempt.set({"device"}, "a card of " + formatBytes(card.capacityBytes));
        return true;
      }
    }
    return false;
  }

  const Program &program;
  const Analysis &analysis;
  const DeviceCatalog &catalog;
};

} // namespace

std::vector<Remedy> findRemedies(const Program &program, const Analysis &analysis,
                                 const DeviceCatalog &catalog) {
  return Doctor(program, analysis, catalog).run();
}

} // namespace willfit
