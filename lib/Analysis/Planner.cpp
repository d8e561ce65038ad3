// Every layout that is listed has been analysed. Most that are not are ruled out by arithmetic on
// one analysis of the whole model, since a GPU holds at least its share of what that one holds.
#include "Analysis/Planner.h"

#include "IR/Structure.h"
#include "Support/Text.h"

namespace willfit {
namespace {

using enum ParallelSettings::Sharding;

/// Tensor parallelism needs the fast links inside one machine.
constexpr int64_t GpusInMachine = 8;
constexpr int64_t MostStages = 32;

class Planner {
public:
  Planner(const Program &program, const Analysis &analysis, size_t symbol)
      : program(program), symbol(symbol), base(analysis.settings) {
    if (base.parallel && base.parallel->shardDType)
      base.dtype = base.parallel->shardDType;
    base.parallel.reset();
    if (symbol == 0)
      base.batch = 1;
    std::unique_ptr<Analysis> whole = run(base);
    std::optional<DeviceFit> fit = whole->isComplete ? judge(*whole) : std::nullopt;
    if (!fit)
      return;
    capacity = static_cast<double>(fit->capacityBytes);
    blocks = std::ssize(repeatedBlocks(whole->module()));
    for (StorageId id : whole->worst().memory.liveAfterForward) {
      const Storage &storage = whole->worst().graph().storages[id];
      held[static_cast<size_t>(storage.role)] += static_cast<double>(storage.bytes.value());
    }
    for (StorageId id : whole->worst().training ? ArrayRef(whole->worst().training->gradients)
                                                : ArrayRef<StorageId>())
      gradients += static_cast<double>(whole->worst().graph().storages[id].bytes.value());
  }

  std::vector<Layout> fitting(int64_t gpus) {
    std::vector<Layout> found;
    for (Layout &layout : candidates(gpus)) {
      std::unique_ptr<Analysis> analysis = tryOut(layout);
      if (!analysis)
        continue;
      Solution solution = solve(program, *analysis, symbol);
      layout.safe = solution.safe;
      layout.expected = solution.expected;
      found.push_back(std::move(layout));
    }
    return found;
  }

  /// Another whole machine is taken never to hurt. Within the last one, each number is tried.
  int64_t fewest() {
    auto anyFits = [&](int64_t gpus) {
      std::vector<Layout> layouts = candidates(gpus);
      llvm::stable_sort(layouts,
                        [&](const Layout &a, const Layout &b) { return floorOf(a) < floorOf(b); });
      return llvm::any_of(layouts, [&](const Layout &layout) { return tryOut(layout) != nullptr; });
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
  std::unique_ptr<Analysis> run(const Settings &settings) const {
    Diagnostics found;
    std::unique_ptr<Analysis> analysis = analyze(program, settings, found);
    // Only a serving engine copies key and value heads.
    analysis->isComplete &= !found.has(Diag::CopiedHeads);
    return analysis;
  }

  /// Null unless it is expected to fit.
  std::unique_ptr<Analysis> tryOut(const Layout &layout) {
    if (floorOf(layout) > capacity || indivisible.contains(layout.parallel.tensor))
      return nullptr;
    Settings settings = base;
    settings.accumulate = layout.accumulate;
    if (layout.parallel.gpus() > 1)
      settings.parallel = layout.parallel;
    std::unique_ptr<Analysis> analysis = run(settings);
    if (!analysis->isComplete && layout.parallel.stages == 1)
      indivisible.insert(layout.parallel.tensor);
    SizeContext::Valuation present(analysis->sizes, analysis->sizes.presentValues());
    return analysis->isComplete && reaches(*analysis, present, Verdict::Likely)
               ? std::move(analysis)
               : nullptr;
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
    return (sharded(bytes(Role::Parameter), 3) + sharded(bytes(Role::OptimizerState), 1) +
            std::max(sharded(gradients, 2), saved) + (parallel.sharding == Ddp ? gradients : 0)) /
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
  std::set<int64_t> indivisible;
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
