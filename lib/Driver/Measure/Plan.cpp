#include "Driver/Measure/Plan.h"

#include "Scenario/SettingKind.h"

namespace willfit::measure {

/// The third repeats the second, as every later one does.
static constexpr int64_t MostMicroBatches = 3;

using Conditions = std::initializer_list<std::pair<bool, StringRef>>;

static StringRef firstThatHolds(Conditions conditions) {
  for (auto [holds, name] : conditions)
    if (holds)
      return name;
  return "";
}

StringRef whatNeedsTransformers(const Settings &settings) {
  return firstThatHolds({{settings.mode == Mode::Generate, "`mode = generate`"},
                         {settings.lora.has_value(), "`lora`"},
                         {settings.keepsCaches(), "`use_cache`"},
                         {settings.attention == Attention::Flash, "`attention = flash`"},
                         {settings.isCheckpointing() && settings.isReentrant, "`reentrant`"}});
}

static StringRef whatTransformersLacks(const Settings &settings) {
  bool trains = settings.isTraining();
  auto isOther = [](const Selector &each) { return each.text != "blocks"; };
  return firstThatHolds(
      {{!settings.modelText.empty() && !StringRef(settings.modelText).ends_with("()"), "`model`"},
       {settings.mode == Mode::Generate && settings.compiles(), "`compile`"},
       {settings.cacheDType.has_value(), "`cache_dtype`"},
       {settings.isChannelsLast, "`memory_format`"},
       {trains && llvm::any_of(settings.checkpoint, isOther), "a `checkpoint` other than `blocks`"},
       {trains && !settings.freeze.empty(), "`freeze`"},
       {trains && !settings.upcast.empty(), "`upcast`"},
       {trains && settings.loss, "`loss`"},
       {trains && settings.optimizer.name == "Muon", "`Muon`"}});
}

std::string whyNotRunnable(const Settings &settings) {
  if (settings.runtime != &runtimeCuda() && settings.runtime != &runtimeCpu())
    return fmt::format("it runs PyTorch, so the runtime must be `cuda` or `cpu`, not `{}`",
                       settings.runtime->name());
  if (settings.mode == Mode::Serve)
    return "it starts no serving engine; `--mode generate` runs transformers' own `generate`";
  if (settings.parallel)
    return "it runs one process on one card; `--parallel None` measures that";
  bool trains = settings.isTraining();
  if (trains && settings.optimizer.kind->package != TorchOptim)
    return fmt::format("`{}` is from {}; choose an `--optimizer` of PyTorch's own",
                       settings.optimizer.name, settings.optimizer.kind->package);
  StringRef foreign =
      firstThatHolds({{settings.followed != nullptr, "a recipe"},
                      {settings.quantize.has_value(), "`quantize`"},
                      {trains && settings.kernels, "`kernels`"},
                      {trains && settings.objective, "`objective`"},
                      {trains && settings.trainer != Trainer::None, "`trainer`"},
                      {trains && settings.evalBatch > 0, "`eval_batch`"},
                      {trains && settings.offload, "`offload`"},
                      {trains && !settings.optimized.empty(), "`optimized`"},
                      {trains && settings.stepsInBackward, "`optimizer_in_backward`"}});
  if (!foreign.empty())
    return fmt::format("it runs a plain loop in PyTorch, which cannot follow {}", foreign);
  StringRef need = whatNeedsTransformers(settings);
  if (StringRef lacked = whatTransformersLacks(settings); !need.empty() && !lacked.empty())
    return fmt::format("{} is run in transformers' own model, which cannot follow {}", need,
                       lacked);
  return "";
}

std::vector<Moment> predictedMoments(const Analysis &analysis) {
  const Rank &rank = analysis.worst();
  const Graph &graph = rank.graph();
  std::vector<Moment> moments;
  StringRef phase = phase::Forward;
  int64_t live = rank.memory.startBytes;
  for (const MemoryEvent &event : ArrayRef(rank.events).drop_front(rank.memory.firstEvent)) {
    const Operation &operation = graph.operations[event.operation];
    if (event.kind == MemoryEvent::Kind::Mark && !operation.phase().empty())
      phase = operation.phase();
    if (event.kind == MemoryEvent::Kind::Mark || event.isScratch)
      continue;
    int64_t bytes = graph.storages[event.storage].bytes.value();
    bytes = event.kind == MemoryEvent::Kind::Allocate ? bytes : -bytes;
    live += bytes;
    moments.push_back({phase.str(), bytes, live, operation.info.name.str(),
                       std::string(analysis.module().nameOf(operation.call)), operation.range});
  }
  return moments;
}

static llvm::json::Object settingsOf(const Analysis &analysis) {
  const Settings &settings = analysis.settings;
  llvm::json::Object values;
  if (std::optional<size_t> length = analysis.sizes.findSymbol("seq"))
    values["seq"] = analysis.sizes.symbols()[*length].size.value();
  for (const SettingKind &kind : settingKinds())
    if (kind.actsIn(settings.mode) && (!settings.runsStep || kind.insteadInStep.empty()))
      values[kind.name] = kind.type.json(settings);
  values["accumulate"] = std::min(settings.accumulate, MostMicroBatches);
  return values;
}

llvm::json::Object planOf(const Analysis &analysis, ArrayRef<Moment> predicted) {
  const Module &module = analysis.module();
  llvm::json::Array inputs;
  for (ValueId value : module.calls[RootCall].inputs) {
    llvm::json::Array shape;
    for (Size size : module.forward.typeOf(value).shape)
      shape.push_back(size.value());
    inputs.push_back(llvm::json::Object{{"name", std::string(module.forward.storageOf(value).name)},
                                        {"shape", std::move(shape)}});
  }
  int64_t weightBytes = 0;
  for (const auto &weight : module.weights)
    weightBytes += module.forward.storageOf(weight.value).bytes.value();
  llvm::json::Array events;
  for (const Moment &moment : predicted)
    events.push_back(llvm::json::Array{moment.bytes, moment.phase, moment.liveBytes});
  return llvm::json::Object{{"settings", settingsOf(analysis)},
                            {"inputs", std::move(inputs)},
                            {"parameter_bytes", weightBytes},
                            {"events", std::move(events)}};
}

} // namespace willfit::measure
