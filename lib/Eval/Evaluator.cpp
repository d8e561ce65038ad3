// Frames and control flow.
#include "Eval/Evaluator.h"

#include "Eval/Blocks/BlockCopier.h"
#include "Eval/OptionalDim.h"
#include "Eval/StepRecorder.h"
#include "IR/Structure.h"
#include "Ops/Core/Kernels.h"
#include "Ops/Python/Python.h"
#include "Scenario/Formats.h"
#include "Support/Limits.h"
#include "Support/Steps.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

Evaluator::Evaluator(const Program &program, const Settings &settings, Module &module,
                     Diagnostics &diagnostics, Observer *observer)
    : settings(settings),
      builder(module, module.forward, settings.runtime->kernels(), limits::Operators),
      reporter(builder, diagnostics, observer),
      layers(builder, reporter, settings,
             [this](Instance &model, Arguments &inputs) { return runModel(model, inputs); }),
      program(program) {
  if (settings.keepsCaches())
    decoder = settings.runtime->makeDecoder(builder, settings.cacheDType);
  if (observer)
    observer->beginRun(settings);
}

// What is still held when the analysis ends is not released: it stays.
Evaluator::~Evaluator() { builder.isMuted = true; }

bool Evaluator::withinLimits(function_ref<void()> work) try {
  try {
    StepBudget budget;
    work();
  } catch (const Failure &failure) {
    reporter.report(failure, builder.at.range);
    return false;
  }
  return true;
} catch (const Abort &) {
  return false;
}

Object Evaluator::valueOf(Frame &frame, const Region &region) {
  run(frame, region);
  return std::exchange(frame.result, {});
}

Object Evaluator::evaluate(const Function &declared) {
  const Function &function =
      declared.kind == Function::Kind::Dim ? *program.findDim(declared.name) : declared;
  auto [entry, isNew] = constants.try_emplace(&function);
  if (!isNew && !entry->second)
    reporter.report(Diag::RecursiveModel, function.range,
                    fmt::format("`{}` depends on itself", function.name));
  if (!isNew)
    return entry->second.value_or(Object());
  visited.insert(&function);
  llvm::SaveAndRestore depth(constantDepth, constantDepth + 1);
  llvm::SaveAndRestore outside(reporter.stack, {});
  llvm::SaveAndRestore certain(reporter.speculation, 0);
  llvm::SaveAndRestore at(builder.at.range, function.range);
  if (constantDepth > limits::Nesting)
    reporter.report(Diag::LimitExceeded, function.range,
                    fmt::format("constants nest more than {} deep", limits::Nesting));
  Frame frame(function, nullptr);
  size_t valuesBefore = builder.graph.values.size();
  Object value = valueOf(frame, function.body);
  entry->second = reporter.attempt(function.range, [&]() -> Object {
    if (function.kind == Function::Kind::Const)
      value.forEachLeaf([&](const Object &leaf) {
        if (leaf.is<Tensor>())
          fail(Diag::TypeMismatch,
               "a `const` cannot hold a tensor; declare a `buffer` in the model");
      });
    if (function.kind == Function::Kind::Const && layers.copier)
      layers.copier->noteConstant(value, builder.graph.values.size() > valuesBefore);
    if (function.kind != Function::Kind::Dim)
      return value;
    int64_t fallback = isOptionalDim(function) ? 0 : value.size("a dim's default").pin();
    if (fallback <= 0 && !isOptionalDim(function))
      fail(Diag::InvalidSize, "the dim `{}` must be positive, not {}", function.name, fallback);
    SizeContext &sizes = builder.module.sizes;
    for (const Symbol &symbol : sizes.symbols())
      if (symbol.name == function.name)
        return symbol.size;
    auto given = settings.dims.find(function.name);
    return sizes.addSymbol(function.name.str(),
                           given == settings.dims.end() ? fallback : given->second);
  });
  return entry->second.value_or(Object());
}

void Evaluator::bind(Frame &frame, ArrayRef<Formal> formals, ArrayRef<Object> values) {
  for (auto [formal, value] : llvm::zip(formals, values)) {
    frame.variables[formal.slot] =
        isDefaulted(value) && !formal.fallback.empty() ? valueOf(frame, formal.fallback) : value;
    reporter.observe(formal.range, *frame.variables[formal.slot]);
  }
}

void Evaluator::resize(Size rows, std::optional<Size> length, Size before) {
  batch = rows;
  past = before;
  // A layer that a const holds must stay the same one.
  std::erase_if(constants, [](const auto &entry) {
    bool holdsLayer = false;
    if (entry.second)
      entry.second->forEachLeaf([&](const Object &leaf) { holdsLayer |= leaf.is<Instance *>(); });
    return entry.first->kind == Function::Kind::Const && !holdsLayer;
  });
  if (length)
    constants[program.findDim(LengthDim)] = Object(*length);
}

Object Evaluator::provide(StringRef signature, std::function<Object(Arguments &)> body) {
  static constexpr Family OfLoop{"Trainers", "What a trainer's loop gives its objective."};
  providedBodies.push_back(std::move(body));
  return &provided.emplace_back(Builtin{Signature::parse(signature), &OfLoop, Python, nullptr,
                                        static_cast<int>(provided.size())});
}

ArgumentList Evaluator::makeInputs(Instance &root, const std::optional<Object> &untyped,
                                   ArrayRef<Argument> prompt) {
  ArgumentList inputs;
  Frame frame(*root.model, &root);
  bind(frame, root.model->hyperparameters, root.hyperparameters.values);
  for (const Formal &formal : root.model->inputs) {
    Object value = untyped.value_or(formal.fallback.empty() ? Object(Unknown()) : Ellipsis());
    if (formal.typeSyntax) {
      Object declared = valueOf(frame, formal.type);
      llvm::SaveAndRestore at(builder.at.range, formal.typeSyntax->range);
      value = reporter.attempt(builder.at.range, [&]() -> Object {
        TensorType type = laidOutInput(asTensorType(declared), settings);
        if (isFloating(type.dtype))
          type.dtype = settings.dtype.value_or(type.dtype);
        // The first layer's weights have become f32.
        if (isHalf(type.dtype) && settings.isTraining() && settings.quantize &&
            settings.quantize->upcasts && layers.adaptation)
          type.dtype = DType::F32;
        if (prompt.empty())
          return builder.resident(Role::Input, formal.name, type, false);
        const Tensor &earlier = prompt[inputs.size()].value.tensor("an input");
        llvm::SaveAndRestore role(builder.at.role, Role::Input);
        return earlier.type().identical(type) ? earlier : Kernel(formal.name, builder).make(type);
      });
    }
    frame.variables[formal.slot] = value;
    inputs.push_back({value});
  }
  return inputs;
}

Object Evaluator::runModel(Instance &model, Arguments &inputs) {
  const Function &function = *model.model;
  visited.insert(&function);
  StepBudget::spend(function.registers.size() / 8);
  if (function.isStep && (model.id != RootLayer || step))
    fail(Diag::InvalidStep, "`{}` is a step, so it cannot be a layer", function.name);
  if (function.isStep) {
    step = std::make_unique<StepRecorder>(builder, layers, settings);
    builder.modes.gradEnabled = true;
    model.training = true;
  }
  llvm::SaveAndRestore speculation(reporter.speculation);
  llvm::SaveAndRestore muted(builder.isMuted);
  llvm::SaveAndRestore running(builder.runningModel, model.id);
  builder.keptAlive.emplace_back();
  llvm::scope_exit letGo([&] { builder.keptAlive.pop_back(); });
  Frame frame(function, &model);
  bind(frame, function.hyperparameters, model.hyperparameters.values);
  for (const Formal &formal : function.hyperparameters)
    model.members.try_emplace(formal.name, frame.variables[formal.slot].value_or(Object()));
  bind(frame, function.inputs, inputs.values);
  hasMetUnknown |= function.hasSyntaxErrors;
  bool hasReturned = run(frame, function.body) == Flow::Return;
  if (!hasReturned && !frame.mayHaveReturned && !function.hasSyntaxErrors && !function.isStep)
    reporter.report(Diag::MissingOutput, function.range,
                    fmt::format("`{}` ends without an `output`", function.name));
  // What a step holds at its end stays, as a script's does.
  builder.isMuted |= function.isStep;
  // Python clears a frame's variables from first to last.
  for (std::optional<Object> &variable : frame.variables)
    variable.reset();
  if (function.isStep)
    return None();
  return hasReturned && !frame.mayHaveReturned ? std::move(frame.result) : Unknown();
}

static void forgetAssigned(const Region &region, std::vector<std::optional<Object>> &variables) {
  for (const Instruction &instruction : region) {
    if (instruction.opcode == Opcode::Store || instruction.opcode == Opcode::Delete)
      variables[instruction.index] = Unknown();
    for (const Region &inner : instruction.regions)
      forgetAssigned(inner, variables);
  }
}

/// Checks each region of a condition or loop that cannot be decided. Whatever they assign is
/// unknown afterwards.
void Evaluator::speculate(Frame &frame, const Instruction &owner) {
  hasSpeculated = true;
  bool mayReturn = false;
  {
    llvm::SaveAndRestore speculation(reporter.speculation, reporter.speculation + 1);
    llvm::SaveAndRestore mute(builder.isMuted, true);
    for (const Region &region : owner.regions) {
      forgetAssigned(region, frame.variables);
      mayReturn |= run(frame, region) != Flow::Next;
      forgetAssigned(region, frame.variables);
    }
  }
  // The rest of the model is then no more certain to run than the regions were.
  if (mayReturn || frame.mayHaveReturned) {
    frame.mayHaveReturned = builder.isMuted = true;
    ++reporter.speculation;
  }
  if (owner.result)
    frame.registers[owner.result] = Unknown();
}

Evaluator::Flow Evaluator::runIf(Frame &frame, const Instruction &choice) {
  Object decision = reporter.attempt(frame.function.registers[choice.operands[0]], [&]() -> Object {
    Object condition = frame.take(choice.operands[0]);
    if (step && isReadFromTensor(condition))
      fail(Diag::DataDependent, "this condition reads the contents of a tensor");
    return condition.is<Unknown>() ? condition : condition.truth();
  });
  if (decision.is<Unknown>()) {
    speculate(frame, choice);
    return Flow::Next;
  }
  const Region &taken = choice.regions[decision.truth() ? 0 : 1];
  if (!choice.result)
    return run(frame, taken);
  frame.registers[choice.result] = valueOf(frame, taken);
  reporter.observe(choice.range, frame.registers[choice.result]);
  return Flow::Next;
}

Evaluator::Flow Evaluator::runFor(Frame &frame, const Instruction &loop) {
  if (const Record *record = frame.registers[loop.operands[0]].shared<Record>();
      record && record->name() == "steps")
    return runSteps(frame, loop);
  Object iterated = reporter.attempt(loop.range, [&]() -> Object {
    Object given = frame.take(loop.operands[0]);
    if (step)
      step->requireWhole(given);
    return python::iterate(given);
  });
  const Sequence *sequence = iterated.shared<Sequence>();
  frame.iterations.push_back(0);
  llvm::scope_exit leave([&] { frame.iterations.pop_back(); });
  if (!sequence) {
    frame.registers[loop.result] = Unknown();
    speculate(frame, loop);
    return Flow::Next;
  }
  llvm::SaveAndRestore trips(frame.symbolicTrips, sequence->symbolicLength.isConstant()
                                                      ? frame.symbolicTrips
                                                      : sequence->symbolicLength);
  for (uint32_t index = 0; index < sequence->items.size(); ++index) {
    frame.iterations.back() = index;
    frame.registers[loop.result] = sequence->items[index];
    Flow flow = run(frame, loop.regions[0]);
    if (flow == Flow::Return || flow == Flow::Break)
      return flow == Flow::Return ? flow : Flow::Next;
  }
  return Flow::Next;
}

void Evaluator::underAutocast(std::optional<DType> dtype, function_ref<void()> body) {
  {
    llvm::SaveAndRestore setting(builder.modes.autocast, dtype);
    llvm::SaveAndRestore depth(autocastDepth, autocastDepth + 1);
    body();
  }
  if (autocastDepth == 0)
    builder.castCache.clear();
}

Evaluator::Flow Evaluator::runWith(Frame &frame, const Instruction &scope) {
  Object context = frame.take(scope.operands[0]);
  std::optional<DType> dtype = builder.modes.autocast;
  bool isAutocast = false;
  std::optional<bool> compiles;
  llvm::SaveAndRestore grad(builder.modes.gradEnabled);
  llvm::SaveAndRestore caches(builder.modes.cachesCasts);
  reporter.attempt(scope.range, [&] {
    const Record *record = context.shared<Record>();
    if (!record ||
        !llvm::is_contained({"no_grad", "inference_mode", "enable_grad", "autocast", "compiled"},
                            record->name()))
      context.reject("what follows `with`", "`no_grad()` or `autocast(...)`");
    const Arguments &a = record->arguments;
    if (record->name() == "compiled") {
      compiles = a.flag("enabled");
      return Object();
    }
    isAutocast = record->name() == "autocast";
    if (!isAutocast) {
      builder.modes.gradEnabled = record->name() == "enable_grad";
      return Object();
    }
    DType usual = builder.kernels.autocastDType();
    dtype = a["device_type"].is<DType>() ? a.dtype("device_type")
                                         : a.dtype().value_or(dtype.value_or(usual));
    if (!a.flag("enabled") || !isHalf(dtype.value_or(usual)))
      dtype.reset();
    builder.modes.cachesCasts = a.flag("cache_enabled");
    return Object();
  });
  Flow flow = Flow::Next;
  auto body = [&] { flow = run(frame, scope.regions[0]); };
  size_t begin = builder.graph.operations.size();
  if (isAutocast)
    underAutocast(dtype, body);
  else
    body();
  if (compiles && !builder.isMuted)
    builder.module.compiledSpans.push_back({begin, builder.graph.operations.size(), *compiles});
  if (frame.function.isStep)
    step->leaveAutocast();
  return flow;
}

/// The name that a call calls, for a fix-it that replaces it.
static SourceRange calleeName(const Instruction &instruction) {
  if (!instruction.syntax ||
      (instruction.opcode != Opcode::Call && instruction.opcode != Opcode::Pipe))
    return {};
  return (*instruction.syntax)[instruction.syntax->is(ast::ExprKind::Pipe)].focus;
}

static bool isDoubtful(const Object &value) {
  if (const BoundMethod *method = value.shared<BoundMethod>())
    return isDoubtful(method->items.front());
  if (const Sequence *sequence = value.shared<Sequence>())
    return llvm::any_of(sequence->items,
                        [](const Object &item) { return item.is<Tensor>() && isDoubtful(item); });
  return value.is<Tensor>() && value.tensor("")->isDoubtful;
}

/// Whether the instruction's value is that of the text at its range, and not plain from that text.
static bool isWritten(const Instruction &instruction) {
  if (instruction.opcode == Opcode::Load || instruction.opcode == Opcode::Store)
    return instruction.text.size() == instruction.range.end - instruction.range.begin;
  return !llvm::is_contained({Opcode::Literal, Opcode::Word, Opcode::Builtin, Opcode::Type,
                              Opcode::Copy, Opcode::Take, Opcode::Layer},
                             instruction.opcode);
}

Evaluator::Flow Evaluator::run(Frame &frame, const Region &region) {
  for (const Instruction &instruction : region) {
    builder.at.range = instruction.range;
    StepBudget::spend(1);
    Flow flow = Flow::Next;
    switch (instruction.opcode) {
    case Opcode::If:
      flow = runIf(frame, instruction);
      break;
    case Opcode::For:
      flow = runFor(frame, instruction);
      break;
    case Opcode::With:
      flow = runWith(frame, instruction);
      break;
    case Opcode::Break:
      return Flow::Break;
    case Opcode::Continue:
      return Flow::Continue;
    case Opcode::Output:
    case Opcode::Yield:
      frame.result = frame.take(instruction.operands[0]);
      if (instruction.opcode == Opcode::Output && reporter.stack.size() == 1)
        builder.module.outputRange = instruction.range;
      return instruction.opcode == Opcode::Output ? Flow::Return : Flow::Next;
    default: {
      bool keepsFirst =
          llvm::is_contained({Opcode::Copy, Opcode::Append, Opcode::Take}, instruction.opcode);
      SmallVector<Object, 4> operands;
      for (Register source : instruction.operands)
        operands.push_back(keepsFirst && operands.empty() ? frame.registers[source]
                                                          : frame.take(source));
      if (instruction.opcode == Opcode::Store && isWritten(instruction))
        reporter.observe(instruction.range, operands[0]);
      Object result = reporter.attempt(
          instruction.range,
          [&] {
            try {
              return execute(frame, instruction, operands);
            } catch (const Failure &failure) {
              bool isMismatch = llvm::is_contained(
                  {Diag::ShapeMismatch, Diag::ChannelMismatch, Diag::InvalidReshape}, failure.id);
              if (isMismatch && llvm::any_of(operands, isDoubtful))
                throw UnknownValue();
              throw;
            }
          },
          calleeName(instruction));
      hasMetUnknown |= result.is<Unknown>() && !builder.isMuted;
      if (instruction.result && isWritten(instruction))
        reporter.observe(instruction.range, result);
      if (instruction.result)
        frame.registers[instruction.result] = std::move(result);
    }
    }
    if (flow != Flow::Next)
      return flow;
  }
  return Flow::Next;
}

} // namespace willfit
