// Calls and attributes: what a name followed by `(` or `.` means for each kind of value.
#include "Eval/Blocks/BlockCopier.h"
#include "Eval/Evaluator.h"
#include "Eval/StepRecorder.h"
#include "Ops/Networks/Cache.h"
#include "Ops/Networks/Packing.h"
#include "Ops/Python/Python.h"
#include "Support/Steps.h"
#include "Support/Text.h"

namespace willfit {

using ast::ExprKind;

static constexpr auto LayerMethods = std::to_array<StringRef>(
    {"eval", "train", "to", "requires_grad_", "half", "bfloat16", "float", "double"});

static bool isType(const Object &value) {
  return value.is<const LayerKind *>() || value.is<const Function *>();
}

static void addArgument(ArgumentList &arguments, const ast::Expr *syntax, Object value,
                        SourceRange range) {
  if (syntax && syntax->is(ExprKind::Keyword)) {
    arguments.push_back({std::move(value), syntax->text, range, syntax->focus});
  } else if (!syntax || !syntax->is(ExprKind::Star)) {
    arguments.push_back({std::move(value), {}, range});
  } else if (syntax->text == "*") {
    for (std::shared_ptr<Sequence> items = python::iterate(value);
         const Object &item : items->items)
      arguments.push_back({item, {}, range});
  } else if (const Dict *dict = value.shared<Dict>()) {
    for (size_t i = 0; i < dict->items.size(); i += 2)
      arguments.push_back({dict->items[i + 1], dict->items[i].string("a keyword"), range, range});
  } else {
    value.reject("what follows `**`", "a dict");
  }
}

Object Evaluator::call(Frame &frame, const Instruction &instruction,
                       llvm::MutableArrayRef<Object> operands) {
  bool isPiped = instruction.opcode == Opcode::Pipe;
  const Object &callee = operands[isPiped];
  const ast::Expr *syntax = instruction.syntax;
  bool isBareStage = syntax && syntax->is(ExprKind::Pipe);
  if (isBareStage && isType(callee))
    throw Failure{.id = Diag::TypeMismatch,
                  .message = fmt::format("`{0}` is a type; make a layer of it with `{0}(...)`",
                                         callee.repr()),
                  .correction = "()",
                  .range = instruction.range.atEnd()};
  ArgumentList arguments;
  for (size_t index = isPiped + 1; index < operands.size(); ++index) {
    const ast::Expr *written = syntax && !isBareStage ? syntax->operands[index - isPiped] : nullptr;
    if (const Sequence *sequence = operands[index].shared<Sequence>())
      StepBudget::spend(sequence->items.size());
    addArgument(arguments, written, std::exchange(operands[index], {}),
                frame.function.registers[instruction.operands[index]]);
  }
  if (!isPiped)
    return invoke(frame, callee, arguments, instruction.range);
  Argument piped{operands[0], {}, instruction.range};
  const BoundMethod *method = callee.shared<BoundMethod>();
  if (isType(callee) || (method && method->items.front().instance()))
    return invoke(frame, invoke(frame, callee, arguments, instruction.range), piped,
                  instruction.range);
  arguments.insert(arguments.begin(), piped);
  return invoke(frame, callee, arguments, instruction.range);
}

void Evaluator::warnOfSymbolicLoop(const Frame &frame, SourceRange range) {
  if (!frame.symbolicTrips.isConstant())
    reporter.report(Diag::LayersDependOnDim, range,
                    fmt::format("this is made anew each time round a loop of `{}` steps, so the "
                                "model changes with that size",
                                frame.symbolicTrips.str()));
}

Object Evaluator::construct(Frame &frame, const Object &type, ArrayRef<Argument> arguments,
                            SourceRange range) {
  // Only a loss takes tensors, for its class weights; a model may be given another's weight.
  const auto *model = type.get<const Function *>();
  bool takesTensors = model ? arguments.size() <= (*model)->hyperparameters.size()
                            : StringRef(type.repr()).ends_with("Loss");
  auto isBatched = [](const Object &value) {
    return llvm::any_of(value.tensor("").shape(),
                        [](Size size) { return size.batchMultiple().has_value(); });
  };
  for (const Argument &argument : arguments)
    if (argument.value.is<Tensor>() && (!takesTensors || (model && isBatched(argument.value))))
      throw Failure{
          .id = Diag::TypeMismatch,
          .message = fmt::format("`{}` takes hyperparameters here, not the tensor {}", type.repr(),
                                 argument.value.tensor("").str()),
          .hint = fmt::format(
              "make the layer first, then apply it: `{0}(...)(x)` or `x |> {0}(...)`", type.repr()),
          .range = argument.range};
  Instance &layer =
      layers.construct(type, arguments, frame.instance, {range.end, frame.iterations});
  warnOfSymbolicLoop(frame, range);
  return &layer;
}

/// `int(x)`, `float(x)` and `bool(x)`, whose names are also those of dtypes.
static Object convert(DType dtype, ArrayRef<Argument> arguments, Builder &builder) {
  if (arguments.size() != 1)
    fail(Diag::TypeMismatch, "a conversion takes one argument");
  const Object &value = arguments.front().value;
  if (dtype == DType::Bool)
    return value.truth();
  if (value.is<StringRef>()) {
    double number = 0;
    if (value.string("").trim().getAsDouble(number))
      fail(Diag::InvalidArgument, "{} is not a number", value.describe());
    return convert(dtype, Argument{number}, builder);
  }
  value.real("what is converted to a number");
  return dtype == DType::F32 ? python::binaryOperator("*", value, 1.0, builder)
                             : (*Registry::get().findFunction("trunc", Math))(arguments, builder);
}

/// What a step's own body makes with these is its data, which `dtype` casts as it does inputs.
static constexpr auto FloatingData =
    std::to_array<StringRef>({"empty", "ones", "rand", "randn", "zeros"});
static constexpr auto OtherData = std::to_array<StringRef>({"full", "randint"});

Object Evaluator::invokeInStep(const Frame &frame, const Builtin &function,
                               ArrayRef<Argument> arguments) {
  if (std::optional<Object> result = step->call(function, arguments, frame.function.isStep))
    return *result;
  bool isFloatingData = llvm::is_contained(FloatingData, function.name());
  if (!frame.function.isStep || !(isFloatingData || llvm::is_contained(OtherData, function.name())))
    return function(arguments, builder);
  ArgumentList all(arguments);
  if (settings.dtype && isFloatingData &&
      llvm::none_of(all, [](const Argument &each) { return each.keyword == "dtype"; }))
    all.push_back({*settings.dtype, "dtype"});
  Object data = function(all, builder);
  step->noteData(data.tensor(""));
  return data;
}

Object Evaluator::invoke(Frame &frame, const Object &callee, ArrayRef<Argument> arguments,
                         SourceRange range) {
  if (Instance *layer = callee.instance())
    return layers.applyAt(*layer, arguments, range);
  if (const auto *function = callee.get<const Builtin *>()) {
    if (!(*function)->call) {
      Arguments bound((*function)->signature, arguments, builder);
      return providedBodies[(*function)->variant](bound);
    }
    tookTensor[range.end] = !arguments.empty() && arguments.front().value.is<Tensor>();
    return step ? invokeInStep(frame, **function, arguments) : (**function)(arguments, builder);
  }
  if (isType(callee))
    return construct(frame, callee, arguments, range);
  if (const BoundMethod *method = callee.shared<BoundMethod>())
    return invokeMethod(frame, *method, arguments);
  if (step && callee.is<DType>() && *callee.get<DType>() == DType::F32 && arguments.size() == 1 &&
      arguments.front().value.is<Tensor>())
    return invokeInStep(frame, *Registry::get().findFunction("item", Method), arguments);
  if (step && callee.is<DType>() && arguments.size() == 1 &&
      isReadFromTensor(arguments.front().value)) {
    if (*callee.get<DType>() == DType::Bool)
      fail(Diag::DataDependent, "this condition reads the contents of a tensor");
    return arguments.front().value;
  }
  if (const DType *dtype = callee.get<DType>();
      dtype && llvm::is_contained({DType::I32, DType::F32, DType::Bool}, *dtype))
    return convert(*dtype, arguments, builder);
  // A slice of a Sequential is a tuple of its stages.
  if (const Sequence *stages = callee.shared<Sequence>();
      stages && !stages->isList && arguments.size() == 1 &&
      llvm::all_of(stages->items, [](const Object &stage) { return stage.instance(); })) {
    Object value = arguments.front().value;
    for (const Object &stage : stages->items)
      value = invoke(frame, stage, Argument{value}, range);
    return value;
  }
  if (!callee.is<Unknown>())
    fail(Diag::TypeMismatch, "{} cannot be called", callee.describe());
  // Whatever was to be called may have called the layers that it was given.
  for (const Argument &argument : arguments)
    argument.value.forEachLeaf([](const Object &leaf) {
      if (leaf.instance())
        leaf.instance()->isUsed = true;
    });
  return Unknown();
}

void forEachLayer(Instance &layer, function_ref<void(Instance &)> visit) {
  llvm::DenseSet<Instance *> seen;
  for (SmallVector<Instance *> pending{&layer}; !pending.empty();) {
    Instance *next = pending.pop_back_val();
    if (!seen.insert(next).second)
      continue;
    StepBudget::spend(1 + next->weights.size());
    visit(*next);
    llvm::append_range(pending, next->children);
    llvm::append_range(pending, next->borrowed);
  }
}

static void configureLayer(Instance &layer, StringRef method, const Object *argument,
                           bool dtypeIsForced, StepRecorder *step, bool isStepsOwn) {
  if (method == "eval" || method == "train") {
    forEachLayer(layer, [&](Instance &each) {
      each.training = method == "train" && (!argument || argument->truth());
    });
    return;
  }
  if (method == "requires_grad_") {
    bool wanted = !argument || argument->truth();
    forEachLayer(layer, [&](Instance &each) {
      // Saying it again, at a second call, must not undo what the scenario froze.
      if (std::exchange(each.requiresGrad, wanted) == wanted && !isStepsOwn)
        return;
      for (auto &[name, weight] : each.weights) {
        bool isTrainable = wanted && isInexact(weight.dtype()) &&
                           weight.builder().storageOf(weight).role == Role::Parameter;
        if (step)
          step->setRequiresGrad(weight, isTrainable);
        else
          weight->requiresGrad = isTrainable;
      }
    });
    return;
  }
  if (method == "to" && argument && argument->is<StringRef>())
    return;
  std::optional<DType> dtype = method != "to" ? findDType(method)
                               : argument && argument->is<DType>()
                                   ? std::optional(*argument->get<DType>())
                                   : std::nullopt;
  if (argument && argument->is<Unknown>())
    throw UnknownValue();
  if (!dtype || !isFloating(*dtype))
    fail(Diag::InvalidArgument, "a layer can be cast only to a floating-point dtype");
  forEachLayer(layer, [&](Instance &each) {
    each.dtype = dtype;
    for (auto &[name, weight] : each.weights)
      if (isFloating(weight.dtype()) && weight.dtype() != dtype && !dtypeIsForced)
        fail(Diag::Unsupported, "`{}` already has `{}` weights; cast a layer before its first use",
             each.path(), weight.dtype());
  });
}

Object Evaluator::invokeMethod(const Frame &frame, const BoundMethod &method,
                               ArrayRef<Argument> arguments) {
  const Object &self = method.items.front();
  if (method.builtin) {
    ArgumentList all{{self}};
    llvm::append_range(all, arguments);
    if (std::optional<Object> result =
            step ? step->call(*method.builtin, all, frame.function.isStep) : std::nullopt)
      return *result;
    return (*method.builtin)(all, builder, method.isInPlace);
  }
  if (step && llvm::is_contained(step->methodsOf(self), method.name)) {
    if (!frame.function.isStep && method.name != "parameters")
      fail(Diag::InvalidStep, "`{}` belongs in the step's own body, not in a model", method.name);
    return step->callMethod(self, method.name, arguments);
  }
  if (Cache *cache = self.shared<Cache>())
    return method.name == "store" ? cache->store(arguments, builder)
                                  : cache->append(arguments, builder);
  if (Instance *layer = self.instance()) {
    if (arguments.size() >
        (method.name == "to" || method.name == "train" || method.name == "requires_grad_" ? 1 : 0))
      fail(Diag::UnknownArgument, "`{}` is given too many arguments", method.name);
    if (layers.copier)
      forEachLayer(*layer, [&](Instance &each) { layers.copier->noteUse(each); });
    configureLayer(*layer, method.name, arguments.empty() ? nullptr : &arguments.front().value,
                   settings.dtype.has_value(), step.get(), frame.function.isStep);
    return self;
  }
  auto values = llvm::to_vector(llvm::map_range(arguments, std::mem_fn(&Argument::value)));
  Object result;
  auto run = [&] { result = python::callMethod(self, method.name, values); };
  if (llvm::is_contained({"append", "extend", "insert", "pop", "reverse", "clear"}, method.name))
    mutate(self, run);
  else
    run();
  Sequence *list = self.shared<Sequence>();
  if (list && method.name == "append")
    list->symbolicLength = frame.symbolicTrips;
  else if (method.name != "pop" || !values.empty())
    StepBudget::spend(list ? list->items.size() : self.shared<Dict>()->items.size());
  return result;
}

static Object bindMethod(const Object &self, StringRef name, const Builtin *builtin = nullptr,
                         bool isInPlace = false) {
  auto method = std::make_shared<BoundMethod>(std::vector<Object>{self});
  method->name = name;
  method->builtin = builtin;
  method->isInPlace = isInPlace;
  return method;
}

[[noreturn]] static void noSuchAttribute(StringRef owner, StringRef name, SourceRange range,
                                         ArrayRef<StringRef> known) {
  SpellingCorrector corrector(name);
  for (StringRef candidate : known)
    corrector.consider(candidate);
  throw Failure{.id = Diag::UnknownName,
                .message = fmt::format("{} has no `{}`", owner, name),
                .correction = corrector.best(),
                .range = range};
}

Object Evaluator::layerAttribute(Instance &layer, StringRef name, SourceRange nameRange) {
  bool isStepsMethod = step && llvm::is_contained(step->methodsOf(&layer), name) &&
                       !(layer.model && llvm::is_contained(layer.model->variables, name));
  if (llvm::is_contained(LayerMethods, name) || isStepsMethod)
    return bindMethod(&layer, name);
  if (name == "training")
    return layer.isTraining();
  const Arguments &own = layer.hyperparameters;
  bool isWeightName = layer.kind && (name == "bias" || name == "weight" || name == "dropout");
  if (own.takes(name) && !isWeightName && !isDefaulted(own[name]) && !own[name].is<Inferred>())
    return own[name];
  layers.declare(layer);
  if (layer.isBroken || own.hasUnknown())
    return Unknown();
  if (layer.kind && !layer.isDeclared) {
    if (builder.isMuted || layer.isUsed)
      return Unknown();
    throw Failure{.id = Diag::InvalidArgument,
                  .message = fmt::format(
                      "`{}` is not known until this `{}` is first called, since a size is `_`",
                      name, layer.typeName()),
                  .hint = "state the size, or call the layer first"};
  }
  layer.isUsed = true;
  if (auto member = layer.members.find(name); member != layer.members.end())
    return member->second;
  if (Tensor weight = layer.weight(name))
    return weight;
  if (Instance *child = layer.findChild(name))
    return child;
  if (own.takes(name))
    return name == "bias" ? Object() : own[name];
  if (layer.model && llvm::is_contained(layer.model->variables, name) &&
      (hasSpeculated || layer.model->hasSyntaxErrors))
    return Unknown();
  SmallVector<StringRef> known(LayerMethods.begin(), LayerMethods.end());
  llvm::append_range(known, layer.members.keys());
  llvm::append_range(known, llvm::make_first_range(layer.weights));
  noSuchAttribute(fmt::format("`{}`", layer.typeName()), name, nameRange, known);
}

Object Evaluator::attribute(const Object &base, StringRef name, SourceRange nameRange) {
  const Registry &registry = Registry::get();
  if (base.is<Unknown>())
    return Unknown();
  if (Instance *layer = base.instance())
    return layerAttribute(*layer, name, nameRange);
  if (const Cache *cache = base.shared<Cache>()) {
    if (name != "append" && name != "store" && name != "contents")
      noSuchAttribute("a cache", name, nameRange, {"append", "store", "contents"});
    // A run that only declares layers stores nothing, so it cannot tell that a cache is empty.
    if (name == "contents" && builder.isMuted)
      return Unknown();
    return name == "contents" ? cache->contents() : bindMethod(base, name);
  }
  SmallVector<StringRef> known(python::methodsOf(base));
  if (step)
    llvm::append_range(known, step->methodsOf(base));
  if (const Namespace *space = base.get<Namespace>()) {
    if (std::optional<Object> found = registry.findIn(*space, name))
      return *found;
    registry.forEachName([&](StringRef candidate) {
      if (registry.findIn(*space, candidate))
        known.push_back(candidate);
    });
    static constexpr std::array<StringRef, 4> Owners{"`torch`", "`nn`", "`F`", "`math`"};
    noSuchAttribute(Owners[static_cast<size_t>(*space)], name, nameRange, known);
  }
  if (base.is<Tensor>()) {
    if (const Builtin *property = registry.findFunction(name, Property)) {
      std::optional<Object> value =
          step ? step->call(*property, Argument{base}, false) : std::nullopt;
      return value ? *value : (*property)(Argument{base}, builder);
    }
    if (const Builtin *method = registry.findFunction(name, Method))
      return bindMethod(base, name, method);
    if (const Builtin *method =
            name.ends_with("_") ? registry.findFunction(name.drop_back(), InPlace) : nullptr)
      return bindMethod(base, name, method, true);
    for (const Builtin &function : registry.functions())
      if (function.scopes & (Method | Property))
        known.push_back(function.name());
    noSuchAttribute("a tensor", name, nameRange, known);
  }
  if (llvm::is_contained(known, name))
    return bindMethod(base, name);
  if (const Sequence *pair = base.shared<Sequence>();
      pair && pair->isSelection && (name == "values" || name == "indices"))
    return pair->items[name == "indices"];
  if (std::optional<PackedSequence> packed = PackedSequence::from(base))
    if (std::optional<Object> field = packed->field(name))
      return *field;
  if (base.shared<Sequence>() && registry.findFunction(name, Method | Property))
    base.reject(fmt::format("what comes before `.{}`", name), "a tensor");
  noSuchAttribute(base.describe(), name, nameRange, known);
}

void Evaluator::setAttribute(const Object &base, StringRef name, const Object &value) {
  if (!step || !base.is<Tensor>() || !step->setAttribute(base.tensor(""), name, value))
    tieWeight(base, name, value);
}

/// `head.weight = embed.weight`.
void Evaluator::tieWeight(const Object &base, StringRef name, const Object &value) {
  Instance *layer = base.instance();
  if (!layer || !layer->kind)
    base.reject("what has a weight assigned", "a built-in layer");
  if (layers.copier)
    layers.copier->noteUse(*layer);
  const Tensor &weight = value.tensor("a tied weight");
  Tensor present = layer->weight(name);
  if (present.is(weight))
    return;
  if (!weight->isLeaf && !builder.isMuted)
    fail(Diag::InvalidArgument, "only another layer's weight or a `param` can be tied to a layer");
  if (layer->isDeclared)
    fail(Diag::Unsupported, "`{}` already has its weights; tie them before the layer's first use",
         layer->path());
  if (name != "weight" && name != "bias")
    fail(Diag::Unsupported, "only `weight` and `bias` can be tied");
  layer->weights.emplace_back(name, weight);
}

} // namespace willfit
