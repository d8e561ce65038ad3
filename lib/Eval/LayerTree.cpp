// An instance gets its place in the tree when something first claims it: a `layer` statement, a
// Sequential, or its own first call. Weights are made on first use, since `_` sizes wait for an
// input.
#include "Eval/LayerTree.h"

#include "Eval/Blocks/BlockCopier.h"
#include "Ops/Networks/Lazy.h"
#include "Scenario/Formats.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

LayerTree::LayerTree(Builder &builder, Reporter &reporter, const Settings &settings,
                     RunModel runModel)
    : builder(builder), module(builder.module), reporter(reporter), settings(settings),
      runModel(std::move(runModel)) {
  module.layers.add({});
  module.calls.add({RootLayer, {}, {}});
}

const LayerTree::Signatures &LayerTree::signaturesOf(const Function &model) {
  auto build = [&](ArrayRef<Formal> formals) {
    auto describe = [](const Formal &formal) {
      return formal.name.str() + (formal.fallback.empty() ? "" : "=...");
    };
    Signature signature{
        model.name,
        module.strings.save(fmt::format("{}({})", model.name, joinMapped(formals, describe))),
        {}};
    for (const Formal &formal : formals)
      signature.parameters.push_back({formal.name, formal.fallback.empty()
                                                       ? std::nullopt
                                                       : std::optional<Object>(Ellipsis())});
    return signature;
  };
  auto [entry, isNew] = signatures.try_emplace(&model);
  if (isNew)
    entry->second = {build(model.hyperparameters), build(model.inputs)};
  return entry->second;
}

void LayerTree::adoptStages(Instance &sequential) {
  std::vector<Object> stages;
  const Sequence *given = sequential.hyperparameters["layers"].shared<Sequence>();
  const Dict *named = given && given->items.size() == 1 ? given->items[0].shared<Dict>() : nullptr;
  StringRef key;
  sequential.hyperparameters["layers"].forEachLeaf([&](const Object &stage) {
    if (named && stage.is<StringRef>()) {
      key = stage.string("");
      return;
    }
    if (stage.is<const LayerKind *>() || stage.is<const Function *>())
      sequential.hyperparameters.reject(
          "layers",
          fmt::format("`{0}` is a type; make a layer of it with `{0}(...)`", stage.repr()),
          Diag::TypeMismatch);
    if (!stage.instance() && !stage.is<const Builtin *>() && !stage.is<Unknown>())
      stage.reject("each stage of `Sequential`", "a layer");
    if (Instance *layer = stage.instance(); layer && !layer->parent && !sequential.isSpeculative)
      place(*layer, sequential, named ? key.str() : std::to_string(stages.size()));
    else if (layer && layer->parent != &sequential)
      sequential.borrowed.push_back(layer);
    stages.push_back(stage);
  });
  sequential.hyperparameters.set("layers", Object::tuple(std::move(stages)));
}

/// A layer that has no name yet belongs to the one that it is passed to.
void LayerTree::adoptArguments(Instance &layer) {
  if (layer.kind && layer.typeName() == "Sequential")
    return adoptStages(layer);
  for (auto [index, argument] : llvm::enumerate(layer.hyperparameters.values)) {
    uint32_t position = 0;
    argument.forEachLeaf([&,
                          isPattern = index == 0 && layer.kind && layer.kind->copiesFirstArgument,
                          isAlone = argument.instance() != nullptr](const Object &leaf) {
      Instance *given = leaf.instance();
      if (given && isPattern) {
        given->isPattern = true;
      } else if (given && (given->parent || given->isAdopted)) {
        layer.borrowed.push_back(given);
      } else if (given && !layer.isSpeculative) {
        given->maker = &layer;
        given->isAdopted = true;
        given->site.second.assign(isAlone ? 0 : 1, position++);
      }
    });
  }
}

Instance &LayerTree::create(const Object &type, Arguments hyperparameters) {
  if (module.layers.size() > limits::Instances)
    fail(Diag::LimitExceeded, "a model may have {} layers at most", limits::Instances);
  Instance &layer = instances.emplace_back(*this, std::move(hyperparameters));
  if (type.is<const LayerKind *>())
    layer.kind = *type.get<const LayerKind *>();
  else
    layer.model = *type.get<const Function *>();
  layer.range = builder.at.range;
  layer.site.first = static_cast<uint32_t>(UINT32_MAX - instances.size());
  layer.id = module.layers.add({});
  layer.isSpeculative = reporter.speculation > 0 || layer.hyperparameters.hasUnknown();
  for (const Object &argument : layer.hyperparameters.values)
    argument.forEachLeaf([&](const Object &leaf) {
      if (const Instance *given = leaf.instance())
        layer.height = std::max(layer.height, given->height + 1);
    });
  layer.isBroken = true; // until its arguments have passed
  if (layer.height > limits::InstantiationDepth)
    fail(Diag::LimitExceeded, "layers nest more than {} deep", limits::InstantiationDepth);
  adoptArguments(layer);
  layer.isBroken = false;
  return layer;
}

Instance &LayerTree::construct(const Object &type, ArrayRef<Argument> hyperparameters,
                               Instance *maker, const Site &site) {
  if (maker)
    if (auto found = maker->made.find(site); found != maker->made.end() && found->second.instance())
      return *found->second.instance();
  if (const auto *lazy = type.get<const LayerKind *>(); lazy && eagerKind(**lazy))
    return construct(eagerKind(**lazy), eagerArguments(**lazy, hyperparameters, builder), maker,
                     site);
  const Signature &signature = type.is<const LayerKind *>()
                                   ? (*type.get<const LayerKind *>())->signature
                                   : signaturesOf(**type.get<const Function *>()).hyperparameters;
  Instance &layer = create(type, Arguments(signature, hyperparameters, builder));
  layer.maker = maker;
  layer.site = site;
  layer.isSpeculative |= maker && maker->isSpeculative;
  if (maker && !layer.isSpeculative)
    maker->made[site] = &layer;
  return layer;
}

Instance &LayerTree::make(const LayerKind &kind, ArrayRef<Argument> hyperparameters) {
  return create(&kind, Arguments(kind.signature, hyperparameters, builder));
}

void LayerTree::addCopy(Instance &parent, StringRef name, Instance &original) {
  auto copy = [&](const auto &self, const Instance &from) -> Instance & {
    Arguments arguments = from.hyperparameters;
    auto copyIn = [&](Object &value) {
      if (value.instance())
        value = &self(self, *value.instance());
    };
    for (Object &argument : arguments.values) {
      copyIn(argument);
      if (const Sequence *sequence = argument.shared<Sequence>();
          sequence && from.typeName() == "Sequential") {
        argument = Object::tuple(sequence->items);
        llvm::for_each(argument.shared<Sequence>()->items, copyIn);
      }
    }
    Instance &made =
        create(from.kind ? Object(from.kind) : Object(from.model), std::move(arguments));
    made.range = from.range;
    return made;
  };
  place(copy(copy, original), parent, name.str());
}

void LayerTree::place(Instance &layer, Instance &parent, std::string name) {
  // A model can contain itself without end and never call itself, so calls alone do not bound this.
  size_t depth = 0;
  bool isRecursive = false;
  for (const Instance *outer = &parent; outer; outer = outer->parent, ++depth)
    isRecursive |= layer.model && outer->model == layer.model;
  if (depth > limits::InstantiationDepth && isRecursive)
    reporter.report(Diag::RecursiveModel, layer.range,
                    fmt::format("`{}` contains itself without end", layer.typeName()));
  if (depth > 2 * limits::InstantiationDepth)
    reporter.report(Diag::LimitExceeded, layer.range,
                    fmt::format("layers nest more than {} deep", limits::InstantiationDepth));
  layer.parent = &parent;
  layer.name = std::move(name);
  layer.isSpeculative |= parent.isSpeculative;
  if (!layer.isSpeculative || parent.isSpeculative)
    parent.children.push_back(&layer);
}

/// Each place has its own counter for a name, and adds the iterations of the loops around it.
std::string LayerTree::uniqueName(Instance &owner, StringRef base, const Site &site,
                                  bool isGenerated) {
  auto numbered = [&](unsigned ordinal) {
    return ordinal == 0 ? base.str() : fmt::format("{}_{}", base, ordinal);
  };
  auto [entry, isNew] = owner.siteNames.try_emplace({site.first, base.str()});
  if (isNew) {
    unsigned &count = owner.nameCounts[isGenerated ? base.str() : base.str() + " "];
    auto isReserved = [&](const std::string &name) {
      return (isGenerated || name != base) && owner.model &&
             llvm::is_contained(owner.model->layerNames, name);
    };
    while (isReserved(entry->second = numbered(count++))) {
    }
  }
  std::string name = entry->second;
  for (uint32_t iteration : site.second)
    name += fmt::format(".{}", iteration);
  return name;
}

void LayerTree::ensurePlaced(Instance &layer) {
  Instance *owner = layer.maker ? layer.maker : root;
  if (layer.parent || &layer == root || layer.isDetached || !owner)
    return;
  ensurePlaced(*owner);
  std::string type = layer.typeName().lower();
  place(layer, *owner, layer.isSpeculative ? type : uniqueName(*owner, type, layer.site, true));
}

void LayerTree::nameAll(Instance &owner, const std::string &name, const Object &value) {
  if (Instance *layer = value.instance()) {
    // A layer that was passed to a model is that model's to name.
    if (!layer->parent && layer != root && (!layer->isAdopted || layer->maker == &owner))
      place(*layer, owner, name);
  } else if (const Sequence *sequence = value.shared<Sequence>()) {
    for (auto [index, item] : llvm::enumerate(sequence->items))
      nameAll(owner, fmt::format("{}.{}", name, index), item);
  } else if (const Dict *dict = value.shared<Dict>()) {
    for (size_t i = 0; i < dict->items.size(); i += 2) {
      const Object &key = dict->items[i];
      nameAll(owner, name + "." + (key.is<StringRef>() ? key.string("").str() : key.repr()),
              dict->items[i + 1]);
    }
  } else if (value.is<const LayerKind *>() || value.is<const Function *>()) {
    fail(Diag::TypeMismatch, "`{0}` is a type; make a layer of it with `{0}(...)`", value.repr());
  } else if (!value.is<None>() && !value.is<Unknown>() && !value.is<const Builtin *>()) {
    throw Failure{.id = Diag::TypeMismatch,
                  .message = fmt::format("`layer` names a layer, not {}", value.describe()),
                  .hint = "an ordinary variable needs no keyword"};
  }
}

static void recordMember(Instance &owner, StringRef name, const Site &site, const Object &value) {
  Object &member = owner.members[name];
  if (site.second.empty()) {
    member = value;
    return;
  }
  if (!member.shared<Sequence>() || site.second.front() == 0)
    member = Object::list({});
  member.shared<Sequence>()->items.push_back(value);
}

void LayerTree::bindName(Instance &owner, StringRef name, const Site &site, const Object &value) {
  value.forEachLeaf([](const Object &) {}); // bounds the recursion that follows
  nameAll(owner, uniqueName(owner, name, site, false), value);
  recordMember(owner, name, site, value);
}

template <typename T>
static std::optional<T> inherited(const Instance &layer, std::optional<T> Instance::*setting) {
  for (const Instance *each = &layer; each; each = each->parent)
    if (each->*setting)
      return each->*setting;
  return std::nullopt;
}

/// The strictest `keep_in_f32` that names the weight, among those of the models around it.
static std::optional<KeptInF32> findKeptInF32(const Module &module, const Instance &owner,
                                              StringRef name) {
  std::optional<KeptInF32> found;
  for (const Instance *outer = &owner; outer; outer = outer->parent) {
    ArrayRef<KeptInF32> declared = module.layers[outer->id].keptInF32;
    if (declared.empty())
      continue;
    std::string path = fmt::format("{}.{}", owner.path().substr(outer->path().size()), name);
    for (const KeptInF32 &kept : declared)
      if ((!found || kept.isStrict) && containsPattern(path, kept.pattern))
        found = kept;
  }
  return found;
}

/// torchtune's adapters are like the model's weights. Beside bitsandbytes', TRL trains in bf16.
static DType dtypeUnderTrainer(const Settings &settings, const WeightPlan &plan, DType loaded) {
  using enum QuantizeSettings::Format;
  Trainer trainer = settings.effectiveTrainer();
  if (plan.isAdapter && trainer == Trainer::Torchtune)
    return settings.dtype.value_or(loaded);
  bool isTrls =
      trainer == Trainer::Trl || (trainer == Trainer::Axolotl && settings.objective &&
                                  settings.objective->kind != ObjectiveSettings::Kind::Sft);
  // Its ORPOTrainer still prepares the model as peft does.
  if (settings.objective && settings.objective->kind == ObjectiveSettings::Kind::Orpo)
    isTrls = false;
  if (isTrls && plan.isTrainable == true && settings.quantize &&
      llvm::is_contained({NF4, Int8}, settings.quantize->format))
    return DType::BF16;
  return plan.dtype.value_or(loaded);
}

Tensor LayerTree::addWeight(Instance &owner, StringRef name, TensorType type, Role role) {
  if (module.weights.size() >= limits::Weights)
    fail(Diag::LimitExceeded, "a model may have {} weights at most", limits::Weights);
  ensurePlaced(owner);
  name = module.strings.save(name);
  for (Size size : type.shape)
    if (size.dependsOnBatch())
      fail(Diag::BatchPlaceholder,
           "the weight `{}` would have the shape `{}`, which depends on the batch", name,
           formatShape(type.shape));
  if (isFloating(type.dtype))
    type.dtype = settings.dtype.value_or(inherited(owner, &Instance::dtype).value_or(type.dtype));
  std::optional<KeptInF32> kept = findKeptInF32(module, owner, name);
  // DeepSpeed and FSDP's `param_dtype` cast what has been loaded, all alike.
  bool isCast = settings.parallel && settings.parallel->castsAllWeights() && isHalf(type.dtype);
  if (kept && (type.dtype == DType::F16 || (kept->isStrict && isHalf(type.dtype))) && !isCast)
    type.dtype = DType::F32;
  WeightPlan plan;
  if (adaptation)
    plan = adaptation->planFor(owner, name, type.dtype, role);
  if (size_t index = module.weights.size(); index < upcast.size() && upcast[index] &&
                                            role == Role::Parameter && isHalf(type.dtype) &&
                                            !plan.format && !isCast)
    type.dtype = DType::F32;
  if (!isCast || plan.format)
    type.dtype = dtypeUnderTrainer(settings, plan, type.dtype);
  type = laidOutWeight(type, name, settings);
  Tensor tensor;
  if (owner.isSpeculative || (reporter.speculation > 0 && owner.model)) {
    llvm::SaveAndRestore mute(builder.isMuted, true);
    tensor = Kernel(name, builder).make(type);
    // A later call makes the real one.
    if (!owner.isSpeculative)
      return tensor;
  } else {
    size_t index = module.weights.size();
    bool isTrainable =
        role == Role::Parameter && isInexact(type.dtype) &&
        plan.isTrainable.value_or(inherited(owner, &Instance::requiresGrad).value_or(true)) &&
        !(index < frozen.size() && frozen[index]);
    tensor = builder.resident(role, name, type, isTrainable);
    weightIds[tensor.operator->()] =
        module.weights.add({name, owner.id, tensor->value, role == Role::Buffer, isTrainable,
                            plan.isAdapter, kept.has_value()});
    if (!plan.isTrainable.value_or(true) || (index < frozen.size() && frozen[index]))
      keptFrozen.insert(tensor.operator->());
    if (plan.format)
      pack(tensor, *plan.format);
    if (plan.ggml)
      pack(tensor, *plan.ggml);
  }
  owner.weights.emplace_back(name, tensor);
  if (plan.formerFormat)
    addWeight(owner, name.str() + "_scale", {DType::U8, scaleBytes(type.shape, *plan.formerFormat)},
              Role::Buffer);
  if (plan.keepsOriginal)
    addWeight(owner, OriginalPrefix.str() + name.str(), type, role);
  return tensor;
}

Tensor LayerTree::declareWeight(Instance &owner, StringRef name, const Site &site,
                                const TensorType &type, Role role) {
  if (auto found = owner.made.find(site); found != owner.made.end() && found->second.is<Tensor>())
    return withAdapter(owner, found->second.tensor(""));
  Tensor weight = addWeight(owner, uniqueName(owner, name, site, false), type, role);
  if (reporter.speculation == 0)
    owner.made[site] = weight;
  {
    // This may drop a stand-in from an undecided call, which the graph never had.
    llvm::SaveAndRestore mute(builder.isMuted, true);
    recordMember(owner, name, site, weight);
  }
  return withAdapter(owner, weight);
}

void LayerTree::setTrainable(const Tensor &weight, bool isWanted) {
  weight->requiresGrad =
      isWanted && isInexact(weight.dtype()) && !keptFrozen.contains(weight.operator->());
}

void LayerTree::setRoot(Instance &layer) {
  root = &layer;
  layer.id = RootLayer;
  if (!layer.training)
    layer.training = settings.isTraining();
}

void LayerTree::writeLayer(const Instance &layer, bool isUnused) {
  Layer &written = module.layers[layer.id];
  written.path = layer.path();
  written.type = layer.typeName();
  written.range = layer.range;
  written.parent = layer.parent ? layer.parent->id : LayerId();
  written.isUnused = isUnused;
  written.isModel = layer.model != nullptr;
  for (const auto &[name, tensor] : layer.weights)
    if (WeightId id = weightIds.lookup(tensor.operator->())) {
      written.weights.push_back(id);
      module.weights[id].isTrainable = tensor->requiresGrad;
    }
  for (const Instance *other : layer.borrowed)
    written.borrowed.push_back(other->id);
  for (const Instance *child : layer.children) {
    written.children.push_back(child->id);
    writeLayer(*child, isUnused || child->isNeverCalled);
  }
}

void LayerTree::finish(bool warnsOfUnused) {
  isFinishing = true;
  if (copier)
    copier->endCalls();
  auto isInsideUnused = [](const Instance &layer) {
    for (const Instance *outer = layer.parent; outer; outer = outer->parent)
      if (outer->isNeverCalled)
        return true;
    return false;
  };
  auto isKept = [](const Instance &layer) {
    return !layer.isSpeculative && !layer.isBroken && !layer.isDetached && !layer.isCopied;
  };
  auto isInPattern = [](const Instance &layer) {
    const Instance *top = &layer;
    while (top->parent || (top->isAdopted && top->maker))
      top = top->parent ? top->parent : top->maker;
    return top->isPattern;
  };
  // A container is made after its items, and a model before its own, so all are marked first.
  for (Instance &layer : instances) {
    if (!isKept(layer) || isInPattern(layer))
      continue;
    ensurePlaced(layer);
    bool isBuiltinPart =
        layer.parent && layer.parent->kind && layer.parent->typeName() != "Sequential";
    layer.isNeverCalled = layer.parent && !layer.isUsed && !isBuiltinPart;
  }
  // Discovering what an uncalled model declares adds to the instances.
  for (size_t index = 0; index < instances.size(); ++index) {
    Instance &layer = instances[index];
    if (!isKept(layer) || isInPattern(layer))
      continue;
    ensurePlaced(layer);
    if (layer.isNeverCalled && warnsOfUnused && !isInsideUnused(layer))
      reporter.report(Diag::UnusedLayer, layer.range,
                      fmt::format("the layer `{}` is never called", layer.path()));
    // Depth first, so that an endless nesting reaches its limit before it has spread.
    for (SmallVector<Instance *> pending{&layer}; !pending.empty();) {
      Instance &next = *pending.pop_back_val();
      size_t known = instances.size();
      if (isKept(next) && !isInPattern(next))
        declare(next);
      for (size_t made = known; made < instances.size(); ++made)
        pending.push_back(&instances[made]);
    }
  }
  addIdleAdapters();
  if (root)
    writeLayer(*root, false);
  for (const Instance &layer : instances)
    if (layer.isDetached)
      writeLayer(layer, false);
  if (copier)
    copier->finish();
}

} // namespace willfit
