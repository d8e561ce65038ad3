#include "Frontend/Lower.h"
#include "Frontend/Lowering.h"
#include "Scenario/ScenarioNames.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using ast::Expr;
using ast::ExprKind;

Register Lowering::define(Instruction instruction) {
  Register result = instruction.result = newRegister(instruction.range);
  add(std::move(instruction));
  return result;
}

Region Lowering::nested(function_ref<void()> fill) {
  Region inner;
  llvm::SaveAndRestore into(region, &inner);
  fill();
  return inner;
}

Region Lowering::yielding(function_ref<Register()> compute) {
  return nested([&] {
    Register value = compute();
    add({Opcode::Yield, function.registers[value], {value}});
  });
}

Region Lowering::yielding(const Expr &value) {
  return yielding([&] { return expression(value); });
}

Register Lowering::error(Diag id, SourceRange range, std::string message) {
  diagnostics.report(id, range, std::move(message));
  return define({Opcode::Unknown, range});
}

static constexpr const char *SlashesDivide = "`//` divides; a comment starts with `#`";

/// Names that other frameworks, or other habits, give to what PyTorch calls something else.
static StringRef foreignName(StringRef written) {
  static constexpr std::array<std::pair<StringRef, StringRef>, 11> Names{
      {{"Dense", "Linear"},
       {"BatchNormalization", "BatchNorm2d"},
       {"LayerNormalization", "LayerNorm"},
       {"MaxPooling2D", "MaxPool2d"},
       {"AveragePooling2D", "AvgPool2d"},
       {"LazyLinear", "Linear"},
       {"none", "None"},
       {"null", "None"},
       {"fp64", "f64"},
       {"fp16", "f16"},
       {"fp32", "f32"}}};
  for (auto [foreign, own] : Names)
    if (written == foreign)
      return own;
  return "";
}

Register Lowering::unknownName(const Expr &expr) {
  // A second use of an undeclared variable is the same mistake; a misspelt call is another.
  bool isRepeat = !llvm::isUpper(expr.text.front()) && !reportedNames.insert(expr.text).second;
  if (unit.isIncomplete || isRepeat || diagnostics.isFull())
    return define({Opcode::Unknown, expr.range});
  SpellingCorrector corrector(expr.text);
  for (StringRef variable : function.variables)
    corrector.consider(variable);
  for (StringRef declared : unit.names.keys())
    corrector.consider(declared);
  for (const ScenarioName &special : scenarioNames())
    corrector.consider(special.name);
  // Of two that are as near, `relv` means the function and `Relv` the layer.
  for (bool isAlike : {true, false})
    Registry::get().forEachName([&](StringRef builtin) {
      if ((llvm::isUpper(builtin.front()) == llvm::isUpper(expr.text.front())) == isAlike)
        corrector.consider(builtin);
    });
  Diagnostic &unknown = diagnostics.report(Diag::UnknownName, expr.range,
                                           fmt::format("unknown name `{}`", expr.text));
  StringRef before =
      StringRef(function.file->text).take_front(expr.range.begin - function.file->base);
  if (before.rtrim(" \t").ends_with("//"))
    unknown.note({}, SlashesDivide);
  if (expr.text == "self")
    unknown.note({}, "there is no `self`: declare `layer fc = ...` and call `fc`");
  else if (corrector.best() != expr.text)
    unknown.suggest(expr.range, foreignName(expr.text).empty() ? StringRef(corrector.best())
                                                               : foreignName(expr.text));
  return define({Opcode::Unknown, expr.range});
}

Register Lowering::name(const Expr &expr, bool mayBeWord) {
  StringRef text = expr.text;
  if (auto slot = slots.find(text); slot != slots.end())
    return define({Opcode::Load, expr.range, {}, text, slot->second});
  if (auto found = unit.names.find(text); found != unit.names.end()) {
    if (found->second.size() > 1) {
      Diagnostic &ambiguous =
          diagnostics.report(Diag::Redefinition, expr.range,
                             fmt::format("`{}` is declared by more than one import", text));
      for (const Function *candidate : found->second)
        ambiguous.note(candidate->range, "declared here");
      return define({Opcode::Unknown, expr.range});
    }
    function.uses.push_back(found->second.front());
    return define({.opcode = Opcode::Global,
                   .range = expr.range,
                   .text = text,
                   .global = found->second.front()});
  }
  if ((takesWords && text != "torch") || llvm::is_contained(words, text))
    return define({Opcode::Word, expr.range, {}, text});
  if (findScenarioName(text) || Registry::get().findBare(text))
    return define({Opcode::Builtin, expr.range, {}, text});
  if (mayBeWord && Registry::get().findWord(text))
    return define({Opcode::Word, expr.range, {}, text});
  return unknownName(expr);
}

Lowering::Operands Lowering::items(ArrayRef<const Expr *> exprs, bool areArguments) {
  Operands operands;
  for (const Expr *item : exprs) {
    const Expr &value =
        item->is(ExprKind::Keyword) || item->is(ExprKind::Star) ? (*item)[0] : *item;
    operands.push_back(areArguments && value.is(ExprKind::Name) ? name(value, true)
                                                                : expression(value));
  }
  return operands;
}

std::optional<Object> Lowering::findBuiltin(const Expr &expr) const {
  if (expr.is(ExprKind::Name))
    return slots.contains(expr.text) || unit.names.contains(expr.text)
               ? std::nullopt
               : Registry::get().findBare(expr.text);
  std::optional<Object> base = expr.is(ExprKind::Attribute) ? findBuiltin(expr[0]) : std::nullopt;
  return base && base->is<Namespace>() ? Registry::get().findIn(*base->get<Namespace>(), expr.text)
                                       : std::nullopt;
}

/// Done here as well as when the call runs, so that a branch that is not taken is checked too.
void Lowering::checkKeywords(const Expr &call) {
  Object callee = unit.isIncomplete ? Object() : findBuiltin(call[0]).value_or(Object());
  const Signature *signature =
      callee.is<const LayerKind *>() ? &(*callee.get<const LayerKind *>())->signature
      : callee.is<const Builtin *>() ? &(*callee.get<const Builtin *>())->signature
                                     : nullptr;
  for (const Expr *argument : call.operands) {
    try {
      if (signature && argument->is(ExprKind::Keyword))
        signature->indexOfKeyword(argument->text, argument->focus);
    } catch (const Failure &failure) {
      Diagnostic &error = diagnostics.report(failure.id, failure.range, failure.message)
                              .suggest(failure.range, failure.correction);
      if (!failure.hint.empty())
        error.note({}, failure.hint);
    }
  }
}

Register Lowering::call(const Expr &expr, Register piped) {
  const Expr &callee = expr[0];
  checkKeywords(expr);
  bool isBuiltinSum = callee.is(ExprKind::Name) && callee.text == "sum" && findBuiltin(callee);
  if (isBuiltinSum && !piped && expr.operands.size() == 2 && expr[1].is(ExprKind::Comprehension) &&
      expr[1].text == "(")
    return runningSum(expr[1]);
  Operands operands{expression(callee)};
  if (piped)
    operands.insert(operands.begin(), piped);
  operands.append(items(expr.operands.drop_front(), true));
  for (auto [before, argument] : llvm::zip(expr.operands, expr.operands.drop_front()))
    if (before->is(ExprKind::Keyword) && !argument->is(ExprKind::Keyword) &&
        !argument->is(ExprKind::Star))
      return error(Diag::Syntax, argument->range,
                   "a positional argument cannot follow a keyword argument");
  return define({piped ? Opcode::Pipe : Opcode::Call, expr.range, operands, {}, 0, &expr});
}

Register Lowering::pipe(const Expr &expr) {
  const Expr &stage = expr[1];
  if (stage.is(ExprKind::Binary)) {
    const Expr *first = &stage;
    while (first->is(ExprKind::Binary))
      first = first->operands[0];
    Diagnostic &error =
        diagnostics
            .report(
                Diag::PipePrecedence, stage.focus,
                fmt::format("`{}` binds more tightly than `|>`; put the pipeline in parentheses",
                            stage.text))
            .fix(expr.range.atBegin(), "(")
            .fix(first->range.atEnd(), ")");
    if (stage.text == "//")
      error.note({}, SlashesDivide);
    return define({Opcode::Unknown, expr.range});
  }
  Register value = expression(expr[0]);
  if (stage.is(ExprKind::Call))
    return call(stage, value);
  Register callee = expression(stage);
  return define({Opcode::Call, stage.range, {callee, value}, {}, 0, &expr});
}

/// `left and right`, or `left or right`: the deciding operand is the result.
Register Lowering::shortCircuit(const Expr &expr, Register left, bool isAnd,
                                function_ref<Register()> right) {
  Register condition = define({Opcode::Copy, function.registers[left], {left}});
  Instruction choice{Opcode::If, expr.range, {condition}};
  choice.regions.push_back(yielding([&] {
    add({Opcode::Discard, expr.range, {left}});
    return right();
  }));
  choice.regions.insert(isAnd ? choice.regions.end() : choice.regions.begin(),
                        yielding([&] { return left; }));
  return define(std::move(choice));
}

/// `a < b < c` evaluates `b` once: `kept` receives a copy of the right operand.
Register Lowering::comparison(const Expr &expr, Register *kept) {
  Register left;
  auto compare = [&] {
    Register right = expression(expr[1]);
    if (kept)
      *kept = define({Opcode::Copy, expr[1].range, {right}});
    return define({Opcode::Binary, expr.range, {left, right}, expr.text});
  };
  if (!expr.integer) {
    left = expression(expr[0]);
    return compare();
  }
  return shortCircuit(expr, comparison(expr[0], &left), true, compare);
}

void Lowering::clauses(ArrayRef<const Expr *> remaining, function_ref<void()> body) {
  if (remaining.empty())
    return body();
  const Expr &clause = *remaining.front();
  auto rest = [&] { clauses(remaining.drop_front(), body); };
  if (remaining.size() > limits::Nesting) {
    error(Diag::LimitExceeded, clause.range,
          fmt::format("a comprehension may have {} clauses at most", limits::Nesting));
  } else if (clause.is(ExprKind::IfClause)) {
    Instruction filter{Opcode::If, clause.range, {expression(clause[0])}};
    filter.regions = {nested(rest), {}};
    add(std::move(filter));
  } else {
    // A comprehension's variables are its own, and go when it ends.
    Register sequence = expression(clause[1]);
    llvm::SaveAndRestore outer(slots);
    auto first = static_cast<uint32_t>(function.variables.size());
    declareTarget(clause[0], true);
    auto end = static_cast<uint32_t>(function.variables.size());
    loop(clause[0], sequence, rest);
    for (uint32_t slot = first; slot < end; ++slot)
      add({Opcode::Delete, clause.range, {}, {}, slot});
  }
}

Register Lowering::comprehension(const Expr &expr) {
  Register collection = define({expr.text == "{" ? Opcode::Dict : Opcode::List, expr.range});
  clauses(expr.operands.drop_front(),
          [&] { add({Opcode::Append, expr[0].range, {collection, expression(expr[0])}}); });
  return collection;
}

/// A generator hands `sum` one item at a time, so the items are never all alive together.
Register Lowering::runningSum(const Expr &generator) {
  static constexpr Expr Zero{.kind = ExprKind::Integer};
  auto slot = static_cast<uint32_t>(function.variables.size());
  function.variables.emplace_back("sum");
  SourceRange range = generator.range;
  add({Opcode::Store, range, {define({Opcode::Literal, range, {}, {}, 0, &Zero})}, "sum", slot});
  clauses(generator.operands.drop_front(), [&] {
    Operands operands{define({Opcode::Load, range, {}, "sum", slot}), expression(generator[0])};
    add({Opcode::Store,
         range,
         {define({Opcode::Binary, generator[0].range, operands, "+"})},
         "sum",
         slot});
  });
  Register total = define({Opcode::Load, range, {}, "sum", slot});
  add({Opcode::Delete, range, {}, {}, slot});
  return total;
}

Register Lowering::tensorType(const Expr &type, bool isWeight) {
  Operands operands;
  if (type.text.empty() && !isWeight) {
    diagnostics.report(Diag::Syntax, type.range, "an input's type needs a dtype")
        .fix(type.range.atBegin(), "f32");
    return define({Opcode::Unknown, type.range});
  }
  Expr dtype{.kind = ExprKind::Name, .range = type.focus, .focus = {}, .text = type.text};
  if (type.text.empty() || findDType(type.text))
    operands.push_back(
        define({Opcode::Builtin, type.range, {}, type.text.empty() ? "f32" : type.text}));
  else
    operands.push_back(name(dtype, false));
  const Expr *firstPlaceholder = nullptr;
  for (const Expr *size : type.operands) {
    bool isNegative = size->is(ExprKind::Unary) && size->text == "-" &&
                      (*size)[0].is(ExprKind::Integer) && (*size)[0].integer > 0;
    if (!isNegative && !size->is(ExprKind::None)) {
      operands.append(items(size, false));
    } else if (isWeight) {
      operands.push_back(
          error(Diag::BatchPlaceholder, size->range, "a weight cannot have a batch placeholder"));
    } else if (firstPlaceholder) {
      diagnostics
          .report(Diag::BatchPlaceholder, size->range,
                  "a shape can have only one batch placeholder")
          .note(firstPlaceholder->range,
                "the first is here; declare any other variable size with `dim`");
      operands.push_back(define({Opcode::Unknown, size->range}));
    } else {
      firstPlaceholder = size;
      Register batch = define({Opcode::Builtin, size->range, {}, "batch"});
      operands.push_back(
          isNegative ? define({Opcode::Binary, size->range, {batch, expression((*size)[0])}, "*"})
                     : batch);
    }
  }
  return define({Opcode::Type, type.range, operands, {}, 0, &type});
}

Register Lowering::expression(const Expr &expr) {
  static constexpr Expr Absent{.kind = ExprKind::None};
  auto operands = [&] {
    Operands all;
    for (const Expr *operand : expr.operands)
      all.push_back(operand ? expression(*operand)
                            : define({Opcode::Literal, expr.range, {}, {}, 0, &Absent}));
    return all;
  };
  switch (expr.kind) {
  case ExprKind::Name:
    return name(expr, false);
  case ExprKind::Integer:
  case ExprKind::Real:
  case ExprKind::String:
  case ExprKind::Bool:
  case ExprKind::None:
  case ExprKind::Ellipsis:
    return define({Opcode::Literal, expr.range, {}, {}, 0, &expr});
  case ExprKind::Paren:
    return expression(expr[0]);
  case ExprKind::Tuple:
  case ExprKind::List:
    return define({expr.is(ExprKind::List) ? Opcode::List : Opcode::Tuple,
                   expr.range,
                   items(expr.operands, false),
                   {},
                   0,
                   &expr});
  case ExprKind::Dict:
    return define({Opcode::Dict, expr.range, operands()});
  case ExprKind::Unary:
    return define({Opcode::Unary, expr.range, operands(), expr.text});
  case ExprKind::Binary:
    if (expr.text == "and" || expr.text == "or")
      return shortCircuit(expr, expression(expr[0]), expr.text == "and",
                          [&] { return expression(expr[1]); });
    return define({Opcode::Binary, expr.range, operands(), expr.text});
  case ExprKind::Compare:
    return comparison(expr);
  case ExprKind::Pipe:
    return pipe(expr);
  case ExprKind::Choice: {
    Instruction choice{Opcode::If, expr.range, {expression(expr[1])}};
    choice.regions = {yielding(expr[0]), yielding(expr[2])};
    return define(std::move(choice));
  }
  case ExprKind::Call:
    return call(expr);
  case ExprKind::Index:
    return define({Opcode::Index, expr.range, operands()});
  case ExprKind::Slice:
    return define({Opcode::Slice, expr.range, operands()});
  case ExprKind::Attribute:
    return define({Opcode::Attribute, expr.range, operands(), expr.text, 0, &expr});
  case ExprKind::Comprehension:
    return comprehension(expr);
  case ExprKind::Star:
    return error(Diag::Syntax, expr.focus, "`*` unpacks only in a call, a tuple or a list");
  default:
    return define({Opcode::Unknown, expr.range});
  }
}

void lowerExpression(Function &function, const Expr &value, const Unit &unit,
                     Diagnostics &diagnostics, bool takesWords, ArrayRef<StringRef> words) {
  Lowering lowering(function, unit, diagnostics);
  lowering.takesWords = takesWords;
  lowering.words = words;
  function.body = lowering.yielding(value);
}

} // namespace willfit
