#include "Export/ForwardWriter.h"
#include "Scenario/ScenarioNames.h"
#include "Support/Text.h"

namespace willfit::exporter {

using ast::Expr;
using ast::ExprKind;

static const Formal *findHyperparameter(const Function &function, StringRef name) {
  auto found = llvm::find_if(function.hyperparameters,
                             [&](const Formal &formal) { return formal.name == name; });
  return found == function.hyperparameters.end() ? nullptr : &*found;
}

/// A hyperparameter that holds no layer, of a model that `owner` was given. That model's class has
/// an attribute for it only if its own `forward` reads it.
static std::optional<Object> plainHyperparameter(const Instance &owner, StringRef given,
                                                 StringRef name) {
  const Instance *layer = owner.members.lookup(given).instance();
  if (!layer || !layer->model || !findHyperparameter(*layer->model, name))
    return std::nullopt;
  Object value = layer->members.lookup(name);
  bool holdsLayer = false;
  value.forEachLeaf([&](const Object &leaf) { holdsLayer |= leaf.instance() != nullptr; });
  return holdsLayer ? std::nullopt : std::optional(value);
}

bool ForwardWriter::isVariable(StringRef text) const {
  return assignments.contains(text) || llvm::is_contained(comprehensionVariables, text);
}

/// The built-in or the model that a name, or a name under `torch.` and its like, stands for.
std::optional<Object> ForwardWriter::resolve(const Expr &expr) const {
  if (expr.is(ExprKind::Attribute)) {
    std::optional<Object> base = resolve(expr[0]);
    return base && base->is<Namespace>()
               ? Registry::get().findIn(*base->get<Namespace>(), expr.text)
               : std::nullopt;
  }
  if (!expr.is(ExprKind::Name) || isVariable(expr.text) || findHyperparameter(function, expr.text))
    return std::nullopt;
  if (auto found = unit.names.find(expr.text); found != unit.names.end())
    return found->second.front()->kind == Function::Kind::Model
               ? std::optional<Object>(found->second.front())
               : std::nullopt;
  return Registry::get().findBare(expr.text);
}

bool ForwardWriter::isConstruction(const Expr &expr) const {
  if (!expr.is(ExprKind::Call))
    return false;
  std::optional<Object> callee = resolve(expr[0]);
  if (callee)
    return callee->is<const LayerKind *>() || callee->is<const Function *>();
  return !madeAt(model, expr.range.end).empty();
}

/// Whether the value is made of new layers, as opposed to being computed with them.
bool ForwardWriter::containsConstruction(const Expr &expr) const {
  if (isConstruction(expr))
    return true;
  if (expr.is(ExprKind::Pipe) || (expr.is(ExprKind::Call) && !expr[0].is(ExprKind::Attribute)))
    return false;
  bool isAddition =
      expr.is(ExprKind::Call) && llvm::is_contained({"append", "extend", "insert"}, expr[0].text);
  ArrayRef<const Expr *> parts =
      expr.is(ExprKind::Call) && !isAddition ? expr.operands.take_front() : expr.operands;
  if (expr.is(ExprKind::Attribute) && llvm::is_contained({"weight", "bias"}, expr.text))
    return false;
  return llvm::any_of(parts, [&](const Expr *part) { return part && containsConstruction(*part); });
}

std::string ForwardWriter::indices() {
  std::string text;
  for (Loop &each : loops) {
    each.isCounterUsed = true;
    text += "[" + each.counter + "]";
  }
  return text;
}

std::string ForwardWriter::construction(const Expr &expr) {
  const Instance *const *maker = llvm::find_if(
      siblings, [&](const Instance *each) { return !madeAt(*each, expr.range.end).empty(); });
  const Instance &scope =
      !madeAt(model, expr.range.end).empty() || maker == siblings.end() ? model : **maker;
  std::vector<std::pair<std::string, std::string>> places;
  std::set<std::string> stems;
  for (const auto &[site, made] : madeAt(scope, expr.range.end)) {
    const Instance &layer = *made.instance();
    std::string place = isWithin(layer, scope) ? reference(layer, scope) : "None";
    std::string suffix =
        joinMapped(site.second, [](uint32_t index) { return fmt::format("[{}]", index); }, "");
    StringRef stem = place;
    stems.insert(stem.consume_back(suffix) ? stem.str() : "");
    places.emplace_back(
        joinMapped(site.second, [](uint32_t index) { return std::to_string(index); }), place);
  }
  if (places.empty())
    return "self." + attributeName(expr[0].text.empty() ? "layer" : expr[0].text.lower()) +
           indices();
  if (stems.size() == 1 && !stems.begin()->empty())
    return *stems.begin() + indices();
  indices();
  return fmt::format("{{{}}}[{}]",
                     joinMapped(places,
                                [](const auto &place) {
                                  return fmt::format("({}): {}", place.first, place.second);
                                }),
                     joinMapped(loops, std::mem_fn(&Loop::counter)));
}

/// A hyperparameter is an attribute, and so is a constant that holds a layer.
std::string ForwardWriter::valueOf(StringRef text, const Object &value, bool isAttribute) {
  if (const Instance *layer = value.instance(); layer && isWithin(*layer, model))
    return reference(*layer, model);
  value.forEachLeaf([&](const Object &leaf) { isAttribute |= leaf.instance() != nullptr; });
  if (!isAttribute) {
    std::string name = variableName(text);
    // Two files may each have a constant of this name.
    return needs.constants.try_emplace(name, literal(value)).first->second == literal(value)
               ? name
               : literal(value);
  }
  std::string attribute = attributeName(text);
  while (llvm::any_of(model.children, [&](const Instance *child) {
    return StringRef(child->name).split('.').first == attribute;
  }))
    attribute += "_";
  result.attributes.try_emplace(attribute, value);
  return "self." + attribute;
}

std::string ForwardWriter::name(const Expr &expr) {
  StringRef text = expr.text;
  if (llvm::is_contained(comprehensionVariables, text))
    return variableName(text);
  if (auto found = inlined.find(text); found != inlined.end())
    return found->second;
  if (isVariable(text)) {
    read.insert(text);
    return variableName(text);
  }
  if (findHyperparameter(function, text))
    return valueOf(text, model.members.lookup(text), true);
  auto declared = unit.names.find(text);
  if (declared != unit.names.end() && declared->second.front()->kind == Function::Kind::Const)
    return valueOf(text, run.evaluator.evaluate(*declared->second.front()), false);
  std::optional<Object> known = resolve(expr);
  if (known && known->is<Namespace>())
    return text.str();
  if (known)
    return literal(*known);
  if (text == "batch" || text == "checkpointing" || declared != unit.names.end()) {
    needs.readsCurrent = true;
    return "current." + variableName(text);
  }
  if (const ScenarioName *special = findScenarioName(text); special && special->valueIn)
    return literal(special->valueIn(run.evaluator.settings));
  return text == "training" ? "self.training" : text == "past" ? "0" : quoted(text);
}

std::string ForwardWriter::argument(const Expr &expr, const Parameter *parameter) {
  if (expr.is(ExprKind::Keyword)) {
    const Expr &value = expr[0];
    bool isFormat =
        expr.text == "memory_format" &&
        (value.is(ExprKind::String) || (value.is(ExprKind::Name) && !isVariable(value.text)));
    return (parameter ? expr.text.str() : variableName(expr.text)) + "=" +
           (isFormat ? "torch." + value.text.str() : argument(value, parameter));
  }
  bool isWord = parameter && expr.is(ExprKind::Name) &&
                llvm::is_contained(parameter->words, expr.text) && resolve(expr);
  return isWord ? quoted(expr.text) : expression(expr);
}

static bool isAtom(const Expr &expr) {
  return !llvm::is_contained(
      {ExprKind::Unary, ExprKind::Binary, ExprKind::Compare, ExprKind::Choice, ExprKind::Integer},
      expr.kind);
}

std::string ForwardWriter::stepCall(const Builtin &callee, std::vector<std::string> arguments,
                                    SourceRange range) {
  StringRef name = callee.name();
  const OptimizerKind *optimizer = function.isStep ? findOptimizer(name) : nullptr;
  if (!optimizer && (callee.scopes & (OfStep | Method)) != OfStep)
    return "";
  if (optimizer && optimizer->package != TorchOptim)
    throw Failure{.id = Diag::Unsupported,
                  .message = fmt::format("`export` writes plain PyTorch, and `{}` is from {}", name,
                                         optimizer->package),
                  .range = range};
  bool clips = name.starts_with("clip_");
  for (auto [index, each] : llvm::enumerate(arguments))
    if (StringRef given = each;
        (optimizer || clips) &&
        (given.consume_front("parameters=") ||
         (index == 0 && !given.starts_with("max_norm=") && !given.starts_with("clip_value=")))) {
      needs.helpers.insert("parameters_of");
      each = fmt::format("{}parameters_of({})", given.size() < each.size() ? "parameters=" : "",
                         given);
    }
  if (callee.scopes & Python)
    needs.helpers.insert(name);
  return fmt::format("{}{}({})",
                     optimizer        ? "torch.optim."
                     : clips          ? "nn.utils."
                     : name == "grad" ? "torch.autograd."
                                      : "",
                     name, joinMapped(arguments, std::identity()));
}

std::string ForwardWriter::builtinCall(const Builtin &callee, const Expr *piped,
                                       ArrayRef<const Expr *> written, SourceRange range) {
  SmallVector<const Expr *> given(written);
  if (piped)
    given.insert(given.begin(), piped);
  const std::vector<Parameter> &parameters = callee.signature.parameters;
  std::vector<std::string> arguments;
  for (auto [index, each] : llvm::enumerate(given)) {
    size_t position =
        each->is(ExprKind::Keyword) ? callee.signature.find(each->text).value_or(0) : index;
    arguments.push_back(
        argument(*each, position < parameters.size() ? &parameters[position] : nullptr));
  }
  auto joined = [&](size_t first) {
    return joinMapped(ArrayRef(arguments).drop_front(first), std::identity());
  };
  if (std::string effect = stepCall(callee, arguments, range); !effect.empty())
    return effect;
  StringRef name = callee.name();
  if (name == "at_most" || name == "stash" || name.starts_with("Module"))
    return arguments.empty() ? "[]" : arguments.front();
  if (llvm::is_contained({"note", "doubt", "no_effect", "keep_alive"}, name))
    return "None";
  if (name == "placeholder")
    throw Failure{
        .id = Diag::Untranslated, .message = "a placeholder cannot be exported", .range = range};
  if (name == "routed" || name == "keep_in_f32" || name == "separable")
    return "None";
  if (name == "graph_break")
    return "torch._dynamo.graph_break()";
  // A scenario that compiles it is refused.
  if (name == "compiled")
    return "nullcontext()";
  if (name == "solve_triangular")
    return "torch.linalg.solve_triangular(" + joined(0) + ")";
  if (name == "delta_rule_scan" || name == "pack_padded_sequence") {
    needs.helpers.insert(name);
    return fmt::format("{}({})", name, joined(0));
  }
  if (name == "bloom_gelu") {
    needs.helpers.insert("BloomGelu");
    return "BloomGelu.apply(" + joined(0) + ")";
  }
  if (name == "require_gradient")
    return "torch.Tensor.requires_grad_(" + joined(0) + ")";
  if (name == "submodule")
    return "nn.Module.get_submodule(" + joined(0) + ")";
  if (llvm::is_contained({"autocast", "extra_input", "substitute"}, name)) {
    needs.helpers.insert(name);
    needs.readsCurrent = true;
    return fmt::format("{}({})", name, joined(0));
  }
  if (name == "sum" && given.size() == 1 && given[0]->is(ExprKind::Comprehension) &&
      given[0]->text == "(")
    return "sum(" + arguments[0].substr(1, arguments[0].size() - 2) + ")";
  auto seen = run.evaluator.tookTensor.find(range.end);
  bool hasTensor =
      seen == run.evaluator.tookTensor.end() ? piped || !(callee.scopes & Python) : seen->second;
  if (hasTensor && (callee.scopes & Python) && Registry::get().findFunction(name, Torch))
    return fmt::format("torch.{}({})", name, joined(0));
  if (!hasTensor && Registry::get().findFunction(name, Math))
    return fmt::format("math.{}({})", name, joined(0));
  bool isMethodOnly =
      !(callee.scopes & (Torch | Functional | Python | Math)) ||
      (parameters.size() > 1 && parameters[1].isVariadic && (callee.scopes & Method));
  if (isMethodOnly && !given.empty() && !given[0]->is(ExprKind::Keyword) &&
      !given[0]->is(ExprKind::Star))
    return fmt::format(fmt::runtime(isAtom(*given[0]) ? "{}.{}({})" : "({}).{}({})"), arguments[0],
                       name, joined(1));
  if (callee.signature.find("device") && !callee.signature.find("input") &&
      llvm::none_of(given, [](const Expr *each) { return each->text == "device"; })) {
    needs.readsCurrent = true;
    arguments.emplace_back("device=current.device");
  }
  return functionName(callee) + "(" + joined(0) + ")";
}

std::string ForwardWriter::call(const Expr &callee, const Expr *piped,
                                ArrayRef<const Expr *> written, SourceRange range) {
  std::optional<Object> known = resolve(callee);
  if (known && known->is<const Builtin *>())
    return builtinCall(**known->get<const Builtin *>(), piped, written, range);
  std::string text = known && known->is<DType>() ? callee.text.str() : expression(callee);
  std::vector<std::string> arguments;
  if (piped)
    arguments.push_back(expression(*piped));
  for (const Expr *each : written)
    arguments.push_back(argument(*each, nullptr));
  return text + "(" + joinMapped(arguments, std::identity()) + ")";
}

static void collectNames(const Expr &target, std::vector<StringRef> &names) {
  if (target.is(ExprKind::Name))
    names.push_back(target.text);
  for (const Expr *part : target.operands)
    collectNames(*part, names);
}

/// The clauses. The element is written innermost, where their variables and counters are known.
std::string ForwardWriter::comprehension(const Expr &expr, ArrayRef<const Expr *> clauses,
                                         std::string &element) {
  if (clauses.empty()) {
    element = expr.text == "{" ? expression(expr[0][0]) + ": " + expression(expr[0][1])
                               : expression(expr[0]);
    return "";
  }
  const Expr &clause = *clauses.front();
  if (clause.is(ExprKind::IfClause))
    return " if " + expression(clause[0]) + comprehension(expr, clauses.drop_front(), element);
  size_t outer = comprehensionVariables.size();
  beginLoop(clause[0], clause[1]);
  collectNames(clause[0], comprehensionVariables);
  std::string rest = comprehension(expr, clauses.drop_front(), element);
  std::string head = loopHead(clause[0], clause[1]);
  comprehensionVariables.resize(outer);
  return " " + head + rest;
}

std::string ForwardWriter::bare(const Expr &expr) {
  if (!expr.is(ExprKind::Tuple) || expr.operands.empty())
    return expression(expr);
  return joinMapped(expr.operands, [&](const Expr *item) { return expression(*item); }) +
         (expr.operands.size() == 1 ? "," : "");
}

std::string ForwardWriter::expression(const Expr &expr) {
  auto part = [&](size_t index) { return expr.operands[index] ? expression(expr[index]) : ""; };
  switch (expr.kind) {
  case ExprKind::Name:
    return name(expr);
  case ExprKind::Integer:
    return std::to_string(expr.integer);
  case ExprKind::String:
    return quoted(expr.text);
  case ExprKind::Bool:
    return expr.integer ? "True" : "False";
  case ExprKind::Paren:
    return expr[0].is(ExprKind::Pipe) ? part(0) : "(" + part(0) + ")";
  case ExprKind::Tuple:
    return expr.operands.empty() ? "()" : "(" + bare(expr) + ")";
  case ExprKind::List:
    return "[" + joinMapped(expr.operands, [&](const Expr *item) { return expression(*item); }) +
           "]";
  case ExprKind::Dict: {
    std::string text = "{";
    for (size_t i = 0; i < expr.operands.size(); i += 2)
      text += (i == 0 ? "" : ", ") + part(i) + ": " + part(i + 1);
    return text + "}";
  }
  case ExprKind::Star:
  case ExprKind::Unary:
    return expr.text.str() + (expr.text == "not" ? " " : "") + part(0);
  case ExprKind::Binary:
  case ExprKind::Compare:
    return part(0) + " " + expr.text.str() + " " + part(1);
  case ExprKind::Choice:
    return part(0) + " if " + part(1) + " else " + part(2);
  case ExprKind::Pipe: {
    const Expr &stage = expr[1];
    if (stage.is(ExprKind::Call) && !containsConstruction(stage))
      return call(stage[0], &expr[0], stage.operands.drop_front(), stage.range);
    return call(stage, &expr[0], {}, stage.range);
  }
  case ExprKind::Call:
    if (isConstruction(expr))
      return construction(expr);
    if (expr[0].is(ExprKind::Attribute) && expr[0].text == "parameters" &&
        run.evaluator.settings.runsStep)
      return "tuple(" + expression(expr[0]) + "())";
    // `__init__` has cast and frozen the layer.
    if (expr[0].is(ExprKind::Attribute) && containsConstruction(expr[0][0]) &&
        !staysInForward(expr[0].text))
      return expression(expr[0][0]);
    return call(expr[0], nullptr, expr.operands.drop_front(), expr.range);
  case ExprKind::Index:
    return part(0) + "[" + bare(expr[1]) + "]";
  case ExprKind::Slice:
    return part(0) + ":" + part(1) + (expr.operands[2] ? ":" + part(2) : "");
  case ExprKind::Attribute: {
    if (expr[0].is(ExprKind::Name) && !isVariable(expr[0].text))
      if (std::optional<Object> stated = plainHyperparameter(model, expr[0].text, expr.text))
        return literal(*stated);
    std::optional<Object> known = resolve(expr);
    return known && known->is<DType>() ? literal(*known) : part(0) + "." + expr.text.str();
  }
  case ExprKind::Comprehension: {
    std::string element;
    std::string clauses = comprehension(expr, expr.operands.drop_front(), element);
    return expr.text == "{" ? "{" + element + clauses + "}" : "[" + element + clauses + "]";
  }
  default:
    return expr.text.str();
  }
}

} // namespace willfit::exporter
