// The built-ins that act on a step. Each checks what PyTorch would, and records its effect.
#include "Eval/StepRecorder.h"
#include "Ops/Operators.h"
#include "Ops/Python/Python.h"
#include "Scenario/Records/Records.h"
#include "Support/Steps.h"

#include <cmath>

namespace willfit {

bool isReadFromTensor(const Object &value) {
  return value.is<Real>() && std::isnan(value.get<Real>()->value);
}

static std::vector<Object> oneOrMany(const Object &value) {
  const Sequence *many = value.shared<Sequence>();
  return many ? many->items : std::vector{value};
}

/// An effect makes this many operations for each parameter, later, when no budget applies.
static void payFor(const Object &parameters, size_t operations) {
  parameters.forEachLeaf([&](const Object &each) {
    StepBudget::spend(operations);
    if (each.instance())
      forEachLayer(*each.instance(),
                   [&](Instance &layer) { StepBudget::spend(operations * layer.weights.size()); });
  });
}

effect::Parameters StepRecorder::parametersIn(const Object &given) {
  payFor(given, 8);
  StepBudget::spend(listings.size() / 16);
  for (Listing &listing : listings)
    if (listing.list.get() == given.shared<Sequence>()) {
      listing.standsForLayer = true;
      return {listing.layer->id};
    }
  effect::Parameters found;
  given.forEachLeaf([&](const Object &each) {
    const Tensor *tensor = each.get<Tensor>();
    if (each.instance())
      found.emplace_back(each.instance()->id);
    else if (!tensor)
      each.reject("a parameter", "a layer, a weight or a list of them");
    else if (layers.idOf(*tensor) || (tensor->requiresGrad() && histories.isLeaf((*tensor)->value)))
      found.emplace_back((*tensor)->value);
    else
      fail(Diag::InvalidStep, "{} is neither a weight nor a leaf that needs a gradient",
           tensor->str());
  });
  if (found.empty())
    fail(Diag::InvalidStep, "this list of parameters is empty");
  return found;
}

effect::Differentiate StepRecorder::differentiation(const Arguments &a, StringRef roots,
                                                    StringRef seeds) {
  effect::Differentiate call;
  call.createsGraph = a.flag("create_graph");
  call.retainsGraph = a.has("retain_graph") ? a.flag("retain_graph") : call.createsGraph;
  std::vector<Object> outputs = oneOrMany(a[roots]);
  std::vector<Object> given =
      a.has(seeds) ? oneOrMany(a[seeds]) : std::vector(outputs.size(), Object());
  if (outputs.empty() || given.size() != outputs.size())
    fail(Diag::InvalidStep, "there must be some outputs, and one of `{}` for each", seeds);
  for (auto [output, seed] : llvm::zip(outputs, given)) {
    const Tensor &root = output.tensor("what is differentiated");
    if (!root.requiresGrad())
      throw Failure{.id = Diag::InvalidStep,
                    .message = fmt::format("{} has no graph to differentiate", root.str()),
                    .hint =
                        "it was made under `no_grad`, after a `detach`, or from frozen weights"};
    if (!seed.is<None>())
      ops::requireShape(seed.tensor("a gradient"), root.shape(), fmt::format("`{}`", seeds));
    else if (root.numel() != 1)
      fail(Diag::InvalidStep, "{} is not a scalar; reduce it, or pass `{}`", root.str(), seeds);
    call.roots.push_back(root->value);
    call.seeds.push_back(seed.is<None>() ? ValueId() : seed.tensor("")->value);
  }
  if (!a.has("inputs"))
    return call;
  for (const Object &each : oneOrMany(a["inputs"])) {
    const Tensor &input = each.tensor("each of `inputs`");
    if (!input.requiresGrad())
      a.reject(
          "inputs",
          fmt::format("{} needs no gradient; call `requires_grad_()` on it first", input.str()),
          Diag::InvalidStep);
    call.inputs.push_back(input->value);
  }
  if (call.inputs.empty())
    fail(Diag::InvalidStep, "`inputs` is empty");
  return call;
}

Object StepRecorder::backward(const Arguments &a) {
  effect::Differentiate call = differentiation(a, "input", "gradient");
  std::erase_if(recordedGradients,
                [&](const auto &each) { return !withGradients.contains(each.first); });
  noteBackward(call.roots, call.inputs);
  if (call.createsGraph)
    for (uint32_t leaf : withGradients)
      recordedGradients[leaf] = call.roots;
  record([&] { return call; }, phase::Backward);
  return None();
}

Object StepRecorder::grad(const Arguments &a) {
  if (!a.has("inputs"))
    a["inputs"].reject("`inputs`", "a tensor or a list of them");
  effect::Differentiate call = differentiation(a, "outputs", "grad_outputs");
  Histories::Values reached = histories.behind(call.roots);
  auto isUsed = [&](ValueId input) {
    return builder.isMuted || reached.contains(histories.original(input).index);
  };
  if (!a.flag("allow_unused") && !llvm::all_of(call.inputs, isUsed))
    fail(Diag::InvalidStep, "the outputs do not depend on one of the inputs; if that is meant, "
                            "pass `allow_unused=True`");
  std::vector<ValueId> sources = call.roots;
  llvm::append_range(sources, call.seeds);
  std::vector<Object> gradients;
  auto define = [&] {
    for (ValueId input : call.inputs) {
      Tensor gradient = isUsed(input)
                            ? ops::fresh(builder, "grad", builder.graph.typeOf(input).like())
                            : Tensor();
      if (gradient && call.createsGraph) {
        gradient->requiresGrad = true;
        histories.derive(gradient->value, sources);
      }
      call.results.push_back(gradient ? gradient->value : ValueId());
      gradients.emplace_back(gradient);
    }
    return call;
  };
  record(define, phase::Backward);
  return Object::tuple(std::move(gradients));
}

Object StepRecorder::readGradient(const Tensor &leaf) {
  bool mayHaveOne = histories.isLeaf(leaf->value) && (leaf.requiresGrad() || layers.idOf(leaf));
  if (!builder.isMuted &&
      !(mayHaveOne && withGradients.contains(histories.original(leaf->value).index)))
    return None();
  Tensor gradient;
  record([&] {
    gradient = ops::fresh(builder, "grad", leaf.type().like());
    if (auto found = recordedGradients.find(histories.original(leaf->value).index);
        found != recordedGradients.end()) {
      gradient->requiresGrad = true;
      histories.derive(gradient->value, found->second);
    }
    return effect::ReadGradient{leaf->value, gradient->value};
  });
  return gradient;
}

bool StepRecorder::setAttribute(const Tensor &tensor, StringRef name, const Object &value) {
  if (name == "requires_grad")
    setRequiresGrad(tensor, value.truth());
  if (name != "grad")
    return name == "requires_grad";
  parametersIn(tensor);
  ValueId gradient;
  if (value.is<None>()) {
    forgetGradients(tensor);
  } else {
    ops::requireShape(value.tensor("a gradient"), tensor.shape(), "the gradient");
    gradient = value.tensor("")->value;
    withGradients.insert(histories.original(tensor->value).index);
  }
  record([&] { return effect::WriteGradient{tensor->value, gradient}; });
  return true;
}

/// Clipping by value is in place, and makes nothing.
Object StepRecorder::clip(const Arguments &a) {
  effect::Parameters parameters = parametersIn(a["parameters"]);
  if (!a.takes("max_norm"))
    return None();
  Tensor total;
  record(
      [&] {
        total = ops::fresh(builder, "total_norm", {DType::F32, {}});
        return effect::ClipByNorm{parameters, total->value};
      },
      phase::Optimizer);
  return total;
}

Object StepRecorder::makeAverage(const Arguments &a) {
  effect::Parameters parameters = parametersIn(a["parameters"]);
  std::shared_ptr<Updater> average = makeUpdater(a, a["parameters"]);
  average->numbers = {updaterCount++};
  record([&] { return effect::MakeAverage{average->numbers[0], parameters}; });
  return std::shared_ptr<Record>(average);
}

/// PyTorch updates one group after another, as so many optimizers would.
Object StepRecorder::makeOptimizer(const Builtin &kind, ArrayRef<Argument> arguments) {
  const Object &first = arguments.front().value;
  std::vector<Object> groups = oneOrMany(first);
  if (groups.empty() || !groups.front().shared<Dict>())
    groups = {first};
  std::shared_ptr<Updater> optimizer =
      makeUpdater(Arguments(kind.signature, arguments.drop_front(), builder), Object::list({}));
  for (const Object &group : groups) {
    Arguments own = optimizer->arguments;
    const Dict *options = group.shared<Dict>();
    Object members = options ? python::getItem(group, "params") : group;
    for (size_t at = 0; options && at < options->items.size(); at += 2)
      if (StringRef key = options->items[at].string("a group's key"); own.takes(key))
        own.set(key, options->items[at + 1]);
    Object rule = std::make_shared<Record>(Record{own});
    effect::MakeOptimizer made{updaterCount++,
                               std::make_shared<OptimizerSettings>(readOptimizer(
                                   SettingValue("optimizer", rule, builder.at.range))),
                               parametersIn(members)};
    record([&] { return made; });
    optimizer->numbers.push_back(made.number);
    optimizer->parameters.shared<Sequence>()->items.push_back(members);
  }
  return std::shared_ptr<Record>(optimizer);
}

Object StepRecorder::listParameters(Instance &root) {
  std::vector<Object> found;
  llvm::DenseSet<const void *> seen;
  bool lacksSizes = false;
  for (SmallVector<Instance *> pending{&root}; !pending.empty();) {
    Instance &layer = *pending.pop_back_val();
    if (!seen.insert(&layer).second)
      continue;
    StepBudget::spend(1 + layer.weights.size());
    layers.declare(layer);
    lacksSizes |= layer.kind && !layer.isDeclared && !layer.isBroken && !layer.isPattern;
    for (const auto &[name, weight] : layer.weights)
      if (builder.storageOf(weight).role == Role::Parameter &&
          seen.insert(weight.operator->()).second)
        found.emplace_back(weight);
    llvm::append_range(pending, llvm::reverse(layer.borrowed));
    llvm::append_range(pending, llvm::reverse(layer.children));
  }
  Object list = Object::tuple(std::move(found));
  listings.push_back({*list.get<std::shared_ptr<Sequence>>(), &root, lacksSizes});
  return list;
}

void StepRecorder::requireWhole(const Object &value) const {
  if (!value.shared<Sequence>())
    return;
  StepBudget::spend(listings.size() / 16);
  for (const Listing &listing : listings)
    if (listing.lacksSizes && listing.list.get() == value.shared<Sequence>())
      throw Failure{.id = Diag::InvalidStep,
                    .message = fmt::format("the parameters of `{}` are not all known until it is "
                                           "first called, since a size is `_`",
                                           listing.layer->path()),
                    .hint = "state the size, or call the layer first"};
}

ArrayRef<StringRef> StepRecorder::methodsOf(const Object &self) const {
  static constexpr auto Names = std::to_array<StringRef>({"step", "zero_grad", "parameters"});
  if (self.instance())
    return ArrayRef(Names).drop_front();
  const Updater *updater = asUpdater(self);
  return ArrayRef(Names).take_front(!updater ? 0 : updater->name() == "ema" ? 1 : 2);
}

Object StepRecorder::callMethod(const Object &self, StringRef name, ArrayRef<Argument> arguments) {
  static const Signature Zeroing = Signature::parse("zero_grad(set_to_none=True)");
  const Updater *updater = asUpdater(self);
  if (name != "zero_grad" && !arguments.empty())
    fail(Diag::UnknownArgument, "`{}` takes no arguments", name);
  if (name == "parameters")
    return listParameters(*self.instance());
  if (name == "step") {
    payFor(updater->parameters, 32);
    // An average is updated in place.
    for (size_t number : updater->name() == "ema" ? ArrayRef<size_t>() : ArrayRef(updater->numbers))
      record([&] { return effect::StepOptimizer{number}; }, phase::Optimizer);
    return None();
  }
  bool setsToNone = Arguments(Zeroing, arguments, builder).flag("set_to_none");
  for (const Object &group : oneOrMany(updater ? updater->parameters : self)) {
    effect::Parameters parameters = parametersIn(group);
    record([&] { return effect::Clear{parameters, setsToNone}; });
    if (setsToNone)
      forgetGradients(group);
  }
  return None();
}

std::optional<Object> StepRecorder::call(const Builtin &function, ArrayRef<Argument> arguments,
                                         bool isOwnBody) {
  StringRef name = function.name();
  bool makesOptimizer = isOptimizer(function.signature) && isOwnBody;
  bool isChanged = (function.scopes & Method) && (name == "requires_grad_" || name == "item");
  if (!makesOptimizer && !isChanged && !(function.scopes & OfStep)) {
    for (const Argument &each : arguments)
      requireWhole(each.value);
    return std::nullopt;
  }
  if (llvm::any_of(arguments, [](const Argument &each) { return each.value.hasUnknown(); }))
    throw UnknownValue();
  if (makesOptimizer) {
    if (arguments.empty() || !arguments.front().keyword.empty() ||
        arguments.front().value.isNumber())
      fail(Diag::InvalidStep, "in a step, an optimizer is first given what it updates: `{}(net)`",
           name);
    return makeOptimizer(function, arguments);
  }
  Arguments a(function.signature, arguments, builder);
  if (name == "item") {
    if (a.input().numel() != 1)
      fail(Diag::InvalidStep, "`item` needs one element, not {}", a.input().str());
    return std::nan("");
  }
  if (name == "requires_grad_") {
    setRequiresGrad(a.input(), a.flag("requires_grad"));
    return a.input();
  }
  if (name == "grad")
    return function.scopes & Property ? readGradient(a.input()) : grad(a);
  if (!isOwnBody)
    fail(Diag::InvalidStep, "`{}` belongs in the step's own body, not in a model", name);
  if (name == "steps")
    return Object(std::make_shared<Record>(Record{a}));
  return name == "backward" ? backward(a) : name == "ema" ? makeAverage(a) : clip(a);
}

} // namespace willfit
