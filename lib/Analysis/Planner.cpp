// Every layout that is listed has been analysed. Most that are not are ruled out by arithmetic on
// one analysis of the whole model, since a GPU holds at least its share of what that one holds, or
// else by a sample of the model's blocks.
#include "Analysis/Planner.h"

#include "Analysis/Floors.h"
#include "IR/Structure.h"
#include "Support/Text.h"
#include "Support/Together.h"

namespace willfit {
namespace {

using enum ParallelSettings::Sharding;

/// Tensor parallelism needs the fast links inside one machine.
constexpr int64_t GpusInMachine = 8;
constexpr int64_t MostStages = 32;

struct Outcome {
  bool isRefused = false;
  /// As `Module` has it.
  int64_t splitParts = 0;
  /// Null unless the layout is expected to fit.
  std::unique_ptr<Analysis> fitting = {};
};

class Planner {
public:
  Planner(const Program &program, const Analysis &analysis, size_t symbol)
      : program(program), symbol(symbol), base(analysis.settings) {
    if (base.parallel && base.parallel->shardDType)
      base.dtype = base.parallel->shardDType;
    base.parallel.reset();
    if (symbol == 0)
      base.batch = 1;
    bool isWhole = !analysis.settings.parallel && base.batch == analysis.settings.batch;
    std::unique_ptr<Analysis> other = isWhole ? nullptr : run(base);
    const Analysis &whole = isWhole ? analysis : *other;
    if (!whole.isComplete || base.capacity().bytes == 0)
      return;
    capacity = static_cast<double>(base.capacity().bytes);
    blocks = std::ssize(repeatedBlocks(whole.module()));
    samples = isWorthSampling(whole);
    for (StorageId id : whole.worst().memory.liveAfterForward) {
      const Storage &storage = whole.worst().graph().storages[id];
      held[static_cast<size_t>(storage.role)] += static_cast<double>(storage.bytes.value());
    }
    gradients = static_cast<double>(gradientBytes(whole));
  }

  std::vector<Layout> fitting(int64_t gpus) {
    std::vector<Layout> layouts = candidates(gpus);
    llvm::erase_if(layouts, [&](const Layout &layout) {
      auto known = fitted.find(layout.parallel.text);
      return known == fitted.end() ? isRuledOut(layout) : !known->second;
    });
    std::vector<char> doesFit(layouts.size());
    forEachTogether(layouts.size(), [&](size_t index) {
      Layout &layout = layouts[index];
      auto known = fitted.find(layout.parallel.text);
      std::unique_ptr<Analysis> analysis =
          known == fitted.end() ? tryOut(layout).fitting : std::move(known->second);
      if (!analysis)
        return;
      Solution solution = solve(program, *analysis, symbol);
      layout.safe = solution.safe;
      layout.expected = solution.expected;
      doesFit[index] = 1;
    });
    std::vector<Layout> found;
    for (auto [layout, isKept] : llvm::zip(layouts, doesFit))
      if (isKept)
        found.push_back(std::move(layout));
    return found;
  }

  /// Another whole machine is taken never to hurt. Within the last one, each number is tried.
  int64_t fewest() {
    auto anyFits = [&](int64_t gpus) {
      std::vector<Layout> layouts = candidates(gpus);
      llvm::stable_sort(layouts,
                        [&](const Layout &a, const Layout &b) { return floorOf(a) < floorOf(b); });
      return llvm::any_of(layouts, [&](const Layout &layout) { return fits(layout); });
    };
    for (int64_t gpus = 1; gpus <= GpusInMachine; ++gpus)
      if (anyFits(gpus))
        return gpus;
    int64_t failing = 1;
    int64_t machines = 2;
    int64_t most = base.isTraining() ? MostPlannedGpus / GpusInMachine : MostStages;
    for (; !anyFits(machines * GpusInMachine); machines *= 2) {
      if (machines >= most)
        return 0;
      failing = machines;
    }
    while (machines - failing > 1) {
      int64_t middle = (failing + machines) / 2;
      (anyFits(middle * GpusInMachine) ? machines : failing) = middle;
    }
    int64_t gpus = (failing * GpusInMachine) + 1;
    while (gpus < machines * GpusInMachine && !anyFits(gpus))
      ++gpus;
    return gpus;
  }

private:
  std::unique_ptr<Analysis> run(const Settings &settings, Blocks blocks = Blocks::Copied) const {
    Diagnostics found;
    std::unique_ptr<Analysis> analysis = analyze(program, settings, found, nullptr, blocks);
    // Only a serving engine copies key and value heads.
    analysis->isComplete &= !found.has(Diag::CopiedHeads);
    return analysis;
  }

  bool isRuledOut(const Layout &layout) const {
    return floorOf(layout) > capacity || splitParts % layout.parallel.tensor != 0 ||
           indivisible.contains(layout.parallel.tensor);
  }

  /// Whether it is expected to.
  bool fits(const Layout &layout) {
    auto [entry, isNew] = fitted.try_emplace(layout.parallel.text);
    if (isNew && !isRuledOut(layout)) {
      Outcome outcome = tryOut(layout);
      entry->second = std::move(outcome.fitting);
      splitParts = outcome.splitParts > 0 ? outcome.splitParts : splitParts;
      if (outcome.isRefused && layout.parallel.stages == 1)
        indivisible.insert(layout.parallel.tensor);
    }
    return entry->second != nullptr;
  }

  Outcome tryOut(const Layout &layout) const {
    Settings settings = base;
    settings.accumulate = layout.accumulate;
    if (layout.parallel.gpus() > 1)
      settings.parallel = layout.parallel;
    if (samples && layout.parallel.stages == 1 && base.isTraining()) {
      std::unique_ptr<Analysis> sampled = run(settings, Blocks::Sampled);
      int64_t parts = sampled->module().splitParts;
      if (parts % layout.parallel.tensor != 0 || isSampleTooLarge(*sampled))
        return {.splitParts = parts};
    }
    std::unique_ptr<Analysis> analysis = run(settings);
    Outcome outcome{!analysis->isComplete, analysis->module().splitParts};
    SizeContext::Valuation present(analysis->sizes, analysis->sizes.presentValues());
    if (analysis->isComplete && reaches(*analysis, present, Verdict::Likely))
      outcome.fitting = std::move(analysis);
    return outcome;
  }

  /// The average over the stages of what is live after a forward pass, or at the optimizer's step.
  double floorOf(const Layout &layout) const {
    const ParallelSettings &parallel = layout.parallel;
    auto bytes = [&](Role role) { return held[static_cast<size_t>(role)]; };
    auto sharded = [&](double whole, int64_t fromStage) {
      bool isSharded = parallel.sharding == Fsdp || parallel.zero.stage >= fromStage;
      return whole / static_cast<double>(isSharded ? parallel.data : 1);
    };
    double saved = bytes(Role::Saved) * static_cast<double>(parallel.stages + 1) / 2;
    // DDP's buckets, and ZeRO's master weights, are at least as large as the gradients.
    double copies = parallel.sharding == Ddp    ? gradients
                    : parallel.sharding == Zero ? sharded(gradients, 1)
                                                : 0;
    return (sharded(bytes(Role::Parameter), 3) + sharded(bytes(Role::OptimizerState), 1) +
            std::max(sharded(gradients, 2), saved) + copies) /
           static_cast<double>(parallel.tensor * parallel.stages);
  }

  Layout makeLayout(int64_t tensor, int64_t stages, int64_t data,
                    ParallelSettings::Sharding sharding, int64_t zeroStage) const {
    ParallelSettings parallel{.range = base.range,
                              .sharding = sharding,
                              .data = data,
                              .tensor = tensor,
                              .stages = stages,
                              .splitsSequence = base.isTraining(),
                              .zero = {.stage = zeroStage}};
    std::vector<std::string> parts;
    if (tensor > 1)
      parts.push_back(
          fmt::format("Tensor({}{})", tensor, parallel.splitsSequence ? ", sequence=True" : ""));
    if (stages > 1)
      parts.push_back(fmt::format("Pipeline({})", stages));
    if (sharding == Zero)
      parts.push_back(fmt::format("ZeRO({}, stage={})", data, zeroStage));
    else if (sharding != None)
      parts.push_back(fmt::format("{}({})", sharding == Ddp ? "DDP" : "FSDP", data));
    parallel.text = parts.empty()       ? "None"
                    : parts.size() == 1 ? parts.front()
                                        : "[" + joinMapped(parts, std::identity()) + "]";
    return {parallel, base.isTraining() && stages > 1 ? std::max(base.accumulate, 2 * stages)
                                                      : base.accumulate};
  }

  std::vector<Layout> candidates(int64_t gpus) const {
    if (base.runsStep)
      return {makeLayout(1, 1, gpus, gpus > 1 ? Ddp : None, 0)};
    std::vector<Layout> all;
    for (int64_t stages = 1; stages <= std::clamp<int64_t>(blocks, 1, MostStages); ++stages) {
      for (int64_t tensor = 1; tensor <= GpusInMachine; ++tensor) {
        int64_t data = gpus / (tensor * stages);
        if (data * tensor * stages != gpus)
          continue;
        all.push_back(makeLayout(tensor, stages, data, data > 1 ? Ddp : None, 0));
        if (data == 1 || !base.isTraining())
          continue;
        all.push_back(makeLayout(tensor, stages, data, Zero, 1));
        // The later stages communicate for every micro-batch, which defeats a pipeline.
        if (stages == 1) {
          all.push_back(makeLayout(tensor, stages, data, Zero, 2));
          all.push_back(makeLayout(tensor, stages, data, Fsdp, 0));
        }
      }
    }
    llvm::stable_sort(
        all, [](const Layout &a, const Layout &b) { return a.parallel.data > b.parallel.data; });
    return all;
  }

  const Program &program;
  size_t symbol;
  Settings base;
  double capacity = -1;
  int64_t blocks = 0;
  /// By role, on one GPU after the forward pass.
  std::array<double, RoleCount> held{};
  double gradients = 0;
  bool samples = false;
  /// 0 until a layout has split tensors.
  int64_t splitParts = 0;
  std::set<int64_t> indivisible;
  /// By each layout that has been tried. Null for one that does not fit.
  std::map<std::string, std::unique_ptr<Analysis>> fitted;
};

} // namespace

Plan planLayouts(const Program &program, const Analysis &analysis, size_t symbol,
                 std::optional<int64_t> gpus) {
  Planner planner(program, analysis, symbol);
  Plan plan{gpus ? *gpus : planner.fewest(), analysis.sizes.symbols()[symbol].name, !gpus};
  if (plan.gpus > 0)
    plan.layouts = planner.fitting(plan.gpus);
  return plan;
}

} // namespace willfit
