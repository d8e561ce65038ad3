// The instructions that have no regions, calls aside.
#include "Eval/Blocks/BlockCopier.h"
#include "Eval/Evaluator.h"
#include "Eval/StepRecorder.h"
#include "Ops/Networks/Cache.h"
#include "Ops/Python/Python.h"
#include "Scenario/ScenarioNames.h"
#include "Support/Steps.h"
#include "Support/Text.h"

namespace willfit {

using ast::ExprKind;

static Object literal(const ast::Expr &expr) {
  switch (expr.kind) {
  case ExprKind::Integer:
    return expr.integer;
  case ExprKind::Real:
    return expr.real;
  case ExprKind::String:
    return expr.text;
  case ExprKind::Bool:
    return expr.integer != 0;
  case ExprKind::Ellipsis:
    return Ellipsis();
  default:
    return None();
  }
}

static Container *asCollection(const Object &value) {
  Container *sequence = value.shared<Sequence>();
  return sequence ? sequence : value.shared<Dict>();
}

static Object unlessUncertain(const Object &value) {
  const Container *collection = asCollection(value);
  return collection && collection->isUncertain ? Unknown() : value;
}

/// The items of a tuple or list as written, with those after a `*` spread out.
static std::vector<Object> spread(const ast::Expr *syntax, ArrayRef<Object> operands) {
  std::vector<Object> items;
  for (auto [index, operand] : llvm::enumerate(operands)) {
    if (syntax && (*syntax)[index].is(ExprKind::Star))
      llvm::append_range(items, python::iterate(operand)->items);
    else
      items.push_back(operand);
  }
  return items;
}

static Object unpack(const ast::Expr &targets, const Object &value) {
  std::vector<Object> items = python::iterate(value)->items;
  const auto *star = llvm::find_if(
      targets.operands, [](const ast::Expr *target) { return target->is(ExprKind::Star); });
  size_t wanted = targets.operands.size();
  bool hasStar = star != targets.operands.end();
  if (hasStar ? items.size() + 1 < wanted : items.size() != wanted)
    fail(Diag::TypeMismatch, "{} has {}, but there {} {} to assign", value.describe(),
         counted(std::ssize(items), "item"), wanted == 1 ? "is" : "are",
         counted(static_cast<int64_t>(wanted), "name"));
  if (hasStar) {
    auto first = items.begin() + (star - targets.operands.begin());
    auto last = first + static_cast<ptrdiff_t>(items.size() + 1 - wanted);
    Object rest = Object::list({first, last});
    items.insert(items.erase(first, last), rest);
  }
  return Object::tuple(std::move(items));
}

TensorType asTensorType(const Object &type) {
  std::shared_ptr<Sequence> parts = python::iterate(type);
  Shape shape;
  for (const Object &size : llvm::drop_begin(parts->items))
    shape.push_back(size.size(""));
  return {*parts->items.front().get<DType>(), shape};
}

Object Evaluator::tensorType(Frame &frame, const Instruction &instruction,
                             ArrayRef<Object> operands) {
  if (!operands.front().is<DType>())
    operands.front().reject("the start of a type", "a dtype");
  std::vector<Object> parts = spread(instruction.syntax, operands.drop_front());
  bool isSpread = parts.size() + 1 != operands.size();
  for (auto [axis, part] : llvm::enumerate(parts)) {
    try {
      if (Size size = part.size("a size"); size < 0)
        throw Failure{
            .id = Diag::InvalidSize,
            .message = fmt::format("this size comes out negative: {}", size),
            .hint =
                "only a negative literal is a batch placeholder; in an expression, write `batch`"};
    } catch (Failure &failure) {
      failure.range =
          isSpread ? instruction.range : frame.function.registers[instruction.operands[axis + 1]];
      throw;
    }
  }
  parts.insert(parts.begin(), operands.front());
  return Object::tuple(std::move(parts));
}

Object Evaluator::load(Frame &frame, const Instruction &instruction) {
  std::optional<Object> &variable = frame.variables[instruction.index];
  if (variable)
    return unlessUncertain(*variable);
  variable = Unknown();
  if (reporter.speculation > 0 || frame.function.hasSyntaxErrors)
    return Unknown();
  fail(Diag::UnknownName,
       "`{}` has no value here: it is assigned later, in a branch not taken, or was deleted",
       instruction.text);
}

Object Evaluator::builtin(const Frame &frame, StringRef name) {
  if (name == "batch")
    return batch;
  if (name == "training" && takesLabels && frame.instance && frame.instance->id == RootLayer)
    return *takesLabels;
  if (name == "training")
    return frame.instance ? frame.instance->isTraining() : settings.isTraining();
  if (const ScenarioName *special = findScenarioName(name); special && special->valueIn) {
    namesRead.insert(name);
    return special->valueIn(*scenario);
  }
  return name == "past" ? Object(past) : Registry::get().findBare(name).value_or(Unknown());
}

Object Evaluator::declareCache(Instance &owner, const Site &site) {
  declaresCaches = true;
  Site own = site;
  own.second.push_back(generation);
  Object &made = owner.made[own];
  if (made.shared<Cache>())
    return made;
  std::shared_ptr<Cache> cache = decoder ? decoder->makeCache() : std::make_shared<Cache>();
  if (decoder && layers.copier)
    layers.copier->noteCache(cache);
  return made = std::move(cache);
}

void Evaluator::mutate(const Object &collection, function_ref<void()> change) {
  Container *container = asCollection(collection);
  if (container && layers.copier)
    layers.copier->noteChange(*container);
  // Should the change fail, the collection is not what the user meant either.
  bool wasUncertain = container && std::exchange(container->isUncertain, true);
  change();
  if (container)
    container->isUncertain = wasUncertain || reporter.speculation > 0;
}

Object Evaluator::execute(Frame &frame, const Instruction &instruction,
                          llvm::MutableArrayRef<Object> operands) {
  Site site{instruction.range.end, frame.iterations};
  for (Object &operand : operands)
    if (instruction.opcode != Opcode::Append)
      operand = unlessUncertain(operand);
  auto charged = [&](Object result) {
    if (const Container *made = asCollection(result))
      StepBudget::spend(made->items.size());
    return result;
  };
  switch (instruction.opcode) {
  case Opcode::Literal:
    return literal(*instruction.syntax);
  case Opcode::Word:
    return instruction.text;
  case Opcode::Builtin:
    return builtin(frame, instruction.text);
  case Opcode::Global:
    return instruction.global->kind == Function::Kind::Model ? instruction.global
                                                             : evaluate(*instruction.global);
  case Opcode::Load:
    return load(frame, instruction);
  case Opcode::Store:
    if (frame.function.isStep)
      step->noteAssignment(instruction.text, operands[0]);
    frame.variables[instruction.index] = std::move(operands[0]);
    return None();
  case Opcode::Delete:
    if (!instruction.text.empty())
      load(frame, instruction);
    frame.variables[instruction.index].reset();
    return None();
  case Opcode::Copy:
    return operands[0];
  case Opcode::Unary:
    if (step && instruction.text == "not" && isReadFromTensor(operands[0]))
      fail(Diag::DataDependent, "this condition reads the contents of a tensor");
    return python::unaryOperator(instruction.text, operands[0], builder);
  case Opcode::Binary:
  case Opcode::Update:
    if (step && llvm::is_contained({"<", "<=", "==", "!=", ">=", ">"}, instruction.text) &&
        llvm::any_of(operands, isReadFromTensor) &&
        llvm::all_of(operands, std::mem_fn(&Object::isNumber)))
      fail(Diag::DataDependent, "this comparison reads the contents of a tensor");
    if (const Container *searched = asCollection(operands[1]))
      StepBudget::spend(searched->items.size());
    if (const Container *extended = asCollection(operands[0]);
        extended && instruction.opcode == Opcode::Update && layers.copier)
      layers.copier->noteChange(*extended);
    return charged(python::binaryOperator(instruction.text, operands[0], operands[1], builder,
                                          instruction.opcode == Opcode::Update));
  case Opcode::Attribute:
    return attribute(operands[0], instruction.text, instruction.syntax->focus);
  case Opcode::SetAttribute:
    setAttribute(operands[1], instruction.text, operands[0]);
    return None();
  case Opcode::Index:
    if (const Dict *searched = operands[0].shared<Dict>())
      StepBudget::spend(searched->items.size());
    return charged(python::getItem(operands[0], operands[1]));
  case Opcode::SetIndex:
    charged(operands[0]);
    if (operands[1].shared<Dict>())
      charged(operands[1]);
    mutate(operands[1], [&] { python::setItem(operands[1], operands[2], operands[0]); });
    return None();
  case Opcode::Slice:
    return std::make_shared<Slice>(operands.vec());
  case Opcode::Tuple:
    return charged(Object::tuple(spread(instruction.syntax, operands)));
  case Opcode::List:
    return charged(Object::list(spread(instruction.syntax, operands)));
  case Opcode::Dict: {
    Object dict = std::make_shared<Dict>();
    for (size_t i = 0; i < operands.size(); i += 2)
      python::setItem(charged(dict), operands[i], operands[i + 1]);
    return dict;
  }
  case Opcode::Append:
    mutate(operands[0], [&] {
      Sequence *list = operands[0].shared<Sequence>();
      if (!list)
        return python::setItem(charged(operands[0]), python::getItem(operands[1], 0),
                               python::getItem(operands[1], 1));
      python::append(*list, charged(operands[1]));
      list->symbolicLength = frame.symbolicTrips;
    });
    return None();
  case Opcode::Unpack:
    return unpack(*instruction.syntax, charged(operands[0]));
  case Opcode::Take:
    return operands[0].is<Unknown>()
               ? Unknown()
               : std::exchange(operands[0].shared<Sequence>()->items[instruction.index], {});
  case Opcode::Call:
  case Opcode::Pipe:
    return charged(call(frame, instruction, operands));
  case Opcode::Type:
    return tensorType(frame, instruction, operands);
  case Opcode::Layer:
    layers.bindName(*frame.instance, instruction.text, site, charged(operands[0]));
    return operands[0];
  case Opcode::Param:
  case Opcode::Buffer:
    warnOfSymbolicLoop(frame, instruction.range);
    return layers.declareWeight(*frame.instance, instruction.text, site, asTensorType(operands[0]),
                                instruction.opcode == Opcode::Param ? Role::Parameter
                                                                    : Role::Buffer);
  case Opcode::Cache:
    return declareCache(*frame.instance, site);
  case Opcode::Require:
    if (!operands[0].truth()) {
      reporter.report(Diag::RequireFailed, instruction.range,
                      operands.size() > 1 ? operands[1].string("the message of `require`").str()
                                          : "this requirement does not hold");
      // What goes wrong further on in this model follows from that.
      forgetVariables(frame);
    }
    return None();
  case Opcode::Probe:
    StepBudget::spend(steps::Probe);
    builder.mark(Effect::Probe, operands[0].string("the label of a probe"));
    return None();
  case Opcode::Discard:
    return None();
  default:
    return Unknown();
  }
}

void Evaluator::forgetVariables(Frame &frame) {
  for (std::optional<Object> &variable : frame.variables)
    if (variable)
      variable = Unknown();
}

} // namespace willfit
