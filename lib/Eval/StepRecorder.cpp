#include "Eval/StepRecorder.h"

#include "Support/Steps.h"

namespace willfit {

StepRecorder::StepRecorder(Builder &builder, LayerTree &layers, const Settings &settings)
    : program{effect::BeginPass()}, builder(builder), layers(layers), settings(settings),
      histories(builder.graph) {}

void StepRecorder::flush() {
  if (size_t end = builder.graph.operations.size(); flushed < end)
    program.emplace_back(effect::Run{std::exchange(flushed, end), end, false});
}

void StepRecorder::markPhase(StringRef name) {
  if (!name.empty())
    builder.mark(Effect::Phase, name);
}

void StepRecorder::leaveAutocast() {
  if (settings.autocast)
    builder.castCache.clear();
}

void StepRecorder::record(function_ref<decltype(effect::Written::action)()> define,
                          StringRef during) {
  if (builder.runningModel == RootLayer)
    leaveAutocast();
  markPhase(during);
  flush();
  effect::Written written{define(), builder.at.range, builder.at.call};
  flushed = builder.graph.operations.size();
  // A run that only declares a model is muted, but what it freezes stays frozen.
  if (!builder.isMuted || std::holds_alternative<effect::SetTrainable>(written.action))
    program.emplace_back(std::move(written));
  markPhase(during.empty() ? during : restingPhase);
}

void StepRecorder::beginLoop() {
  constexpr size_t Deepest = 3;
  if (loopDepth == Deepest)
    fail(Diag::LimitExceeded, "loops over `steps()` nest more than {} deep", Deepest);
  ++loopDepth;
  if (std::exchange(hasLooped, true))
    return;
  for (Operation &operation : builder.graph.operations)
    if (operation.phase() == phase::Forward)
      operation.info.name = phase::Setup;
}

void StepRecorder::iterate(SourceRange loop, function_ref<void()> body) {
  builder.at.range = loop;
  builder.mark(Effect::BeginIteration, "begin_iteration");
  markPhase(restingPhase = phase::Forward);
  body();
  leaveAutocast();
  builder.at.range = loop;
  builder.mark(Effect::EndIteration, "end_iteration");
}

void StepRecorder::endLoop() {
  if (--loopDepth == 0)
    markPhase(restingPhase = phase::Afterwards);
}

void StepRecorder::setRequiresGrad(const Tensor &tensor, bool isWanted) {
  bool before = tensor.requiresGrad();
  if (WeightId id = layers.idOf(tensor)) {
    layers.setTrainable(tensor, isWanted);
    if (tensor.requiresGrad() == before)
      return;
    wasTrainable.try_emplace(id.index, before);
    return record([&] { return effect::SetTrainable{id, !before}; });
  }
  if (before == isWanted)
    return;
  if (!isInexact(tensor.dtype()))
    fail(Diag::InvalidStep, "a tensor of `{}` cannot have a gradient", tensor.dtype());
  if (before && !histories.isLeaf(tensor->value))
    fail(Diag::InvalidStep, "only a leaf can stop needing a gradient; use `detach()`");
  tensor->requiresGrad = tensor->isLeaf = isWanted;
  record([&] { return effect::SetLeaf{tensor->value, isWanted}; });
}

void StepRecorder::noteBackward(ArrayRef<ValueId> roots, ArrayRef<ValueId> inputs) {
  Histories::Values reached = histories.behind(roots);
  StepBudget::spend((layers.all().size() + builder.module.weights.size()) / 4);
  for (const Instance &layer : layers.all())
    for (const auto &[name, weight] : layer.weights) {
      WeightId id = layers.idOf(weight);
      uint32_t original = histories.original(weight->value).index;
      if (!weight.requiresGrad())
        reached.erase(original);
      else if (id && reached.contains(original))
        trained.insert(id.index);
    }
  if (inputs.empty())
    withGradients.insert_range(reached);
  for (ValueId input : inputs)
    if (uint32_t original = histories.original(input).index; reached.contains(original))
      withGradients.insert(original);
}

void StepRecorder::forgetGradients(const Object &parameters) {
  auto forget = [&](const Tensor &leaf) {
    withGradients.erase(histories.original(leaf->value).index);
  };
  parameters.forEachLeaf([&](const Object &each) {
    if (const Tensor *leaf = each.get<Tensor>())
      forget(*leaf);
    else if (each.instance())
      forEachLayer(*each.instance(), [&](Instance &layer) {
        llvm::for_each(llvm::make_second_range(layer.weights), forget);
      });
  });
}

std::shared_ptr<StepRecorder::Updater> StepRecorder::makeUpdater(const Arguments &arguments,
                                                                 const Object &parameters) {
  auto drop = [this](Updater *updater) {
    std::unique_ptr<Updater> owned(updater);
    updaters.erase(updater);
    for (size_t number : builder.isMuted ? ArrayRef<size_t>() : ArrayRef(updater->numbers)) {
      flush();
      program.emplace_back(
          effect::Written{effect::Drop{number}, builder.at.range, builder.at.call});
    }
  };
  std::shared_ptr<Updater> made(new Updater{{arguments}, parameters}, drop);
  updaters.insert(made.get());
  return made;
}

const StepRecorder::Updater *StepRecorder::asUpdater(const Object &value) const {
  const Record *made = value.shared<Record>();
  return made && updaters.contains(made) ? static_cast<const Updater *>(made) : nullptr;
}

void StepRecorder::noteData(const Tensor &tensor) {
  builder.storageOf(tensor).role = Role::Input;
  unnamedData = builder.graph.values[tensor->value].storage;
}

void StepRecorder::noteAssignment(StringRef variable, const Object &value) {
  if (const Tensor *tensor = value.get<Tensor>();
      tensor && builder.graph.values[(*tensor)->value].storage == unnamedData)
    builder.graph.storages[unnamedData].name = variable;
  unnamedData = {};
}

std::vector<std::string> StepRecorder::describeOptimizers() const {
  std::vector<std::string> texts;
  for (const StepEffect &each : program)
    if (const auto *written = std::get_if<effect::Written>(&each))
      if (const auto *made = std::get_if<effect::MakeOptimizer>(&written->action);
          made && !llvm::is_contained(texts, made->settings->text))
        texts.push_back(made->settings->text);
  return texts;
}

void StepRecorder::finish() {
  flush();
  Module &module = builder.module;
  StepProgram atFirst;
  for (auto [index, isTrainable] : wasTrainable) {
    module.weights[WeightId(index)].isTrainable |= trained.contains(index);
    atFirst.emplace_back(effect::Written{effect::SetTrainable{WeightId(index), isTrainable}});
  }
  program.insert(program.begin() + 1, atFirst.begin(), atFirst.end());
  for (const Listing &listing : listings)
    if (!listing.standsForLayer &&
        std::ssize(listing.list->items) <
            llvm::count_if(module.weightsUnder(listing.layer->id),
                           [&](WeightId id) { return !module.weights[id].isBuffer; }))
      builder.addDoubt(fmt::format("`{}.parameters()` lacks those that its first call makes",
                                   listing.layer->path()));
}

} // namespace willfit
