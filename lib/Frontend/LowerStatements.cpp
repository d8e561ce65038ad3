#include "Frontend/Lower.h"
#include "Frontend/Lowering.h"
#include "Support/Limits.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using ast::Expr;
using ast::ExprKind;
using ast::Stmt;
using ast::StmtKind;

uint32_t Lowering::addVariable(StringRef variable) {
  auto [entry, isNew] = slots.try_emplace(variable, function.variables.size());
  if (isNew)
    function.variables.push_back(variable);
  return entry->second;
}

static bool isPattern(const Expr &target) {
  return target.is(ExprKind::Tuple) || target.is(ExprKind::List) || target.is(ExprKind::Paren) ||
         target.is(ExprKind::Star);
}

void Lowering::declareTarget(const Expr &target, bool isFresh) {
  if (isPattern(target)) {
    for (const Expr *part : target.operands)
      declareTarget(*part, isFresh);
  } else if (target.is(ExprKind::Name)) {
    // `_` holds on to what it is given, as in Python, but reading it always means "inferred".
    StringRef variable = target.text == "_" ? Ignored : target.text;
    if (isFresh)
      slots.erase(variable);
    addVariable(variable);
  }
}

/// A variable belongs to its whole model, so all are known before any statement is lowered.
void Lowering::declareVariables(ArrayRef<Stmt> statements) {
  for (const Stmt &stmt : statements) {
    ArrayRef<const Expr *> targets = stmt.exprs;
    if (stmt.kind == StmtKind::Layer)
      function.layerNames.push_back(stmt.name);
    if (llvm::is_contained(
            {StmtKind::Layer, StmtKind::Param, StmtKind::Buffer, StmtKind::Cache, StmtKind::Input},
            stmt.kind))
      addVariable(stmt.name);
    else if (llvm::is_contained(
                 {StmtKind::Assign, StmtKind::Update, StmtKind::For, StmtKind::Error}, stmt.kind))
      for (const Expr *target : stmt.kind == StmtKind::Error ? targets : targets.drop_back())
        declareTarget(*target);
    function.hasSyntaxErrors |= stmt.kind == StmtKind::Error;
    declareVariables(stmt.body);
    declareVariables(stmt.otherwise);
  }
}

void Lowering::addFormal(std::vector<Formal> &formals, StringRef formal, SourceRange range) {
  for (const auto *group : {&function.hyperparameters, &function.inputs})
    for (const Formal &earlier : *group)
      if (earlier.name == formal)
        diagnostics.report(Diag::Redefinition, range, fmt::format("`{}` is declared twice", formal))
            .note(earlier.range, "first declared here");
  formals.push_back({formal, range, addVariable(formal)});
}

void Lowering::model() {
  const Stmt &declaration = *function.syntax;
  // A default sees the hyperparameters before it, and none of the model's variables.
  for (const Expr *parameter : declaration.exprs) {
    Region fallback;
    if (parameter->is(ExprKind::Keyword))
      fallback = yielding([&] { return items(parameter, true).front(); });
    addFormal(function.hyperparameters, parameter->text, parameter->focus);
    function.hyperparameters.back().fallback = std::move(fallback);
  }
  for (const Stmt &stmt : declaration.body) {
    if (stmt.kind != StmtKind::Input || function.isStep)
      continue;
    const Expr *type = stmt.exprs[0];
    Region typeCode = type ? yielding([&] { return tensorType(*type, false); }) : Region();
    Region fallback = stmt.exprs[1] ? yielding(*stmt.exprs[1]) : Region();
    addFormal(function.inputs, stmt.name, stmt.nameRange);
    Formal &input = function.inputs.back();
    input.type = std::move(typeCode);
    input.fallback = std::move(fallback);
    input.typeSyntax = type;
  }
  declareVariables(declaration.body);
  function.hasSyntaxErrors |= !declaration.closingBrace;
  for (const Stmt &stmt : declaration.body)
    if (stmt.kind != StmtKind::Input || function.isStep)
      statement(stmt);
}

void Lowering::block(ArrayRef<Stmt> statements) {
  for (const Stmt &stmt : statements)
    statement(stmt);
}

void Lowering::store(StringRef variable, SourceRange range, Register value) {
  add({Opcode::Store, range, {value}, variable, addVariable(variable == "_" ? Ignored : variable)});
}

void Lowering::assign(const Expr &target, Register value) {
  switch (target.kind) {
  case ExprKind::Name:
    return store(target.text, target.range, value);
  case ExprKind::Paren:
  case ExprKind::Star:
    return assign(target[0], value);
  case ExprKind::Index:
    return add(
        {Opcode::SetIndex, target.range, {value, expression(target[0]), expression(target[1])}});
  case ExprKind::Attribute:
    return add({Opcode::SetAttribute,
                target.range,
                {value, expression(target[0])},
                target.text,
                0,
                &target});
  case ExprKind::Tuple:
  case ExprKind::List: {
    if (llvm::count_if(target.operands, [](const Expr *part) { return part->is(ExprKind::Star); }) >
        1)
      value = error(Diag::Syntax, target.range, "only one target can have a `*`");
    Register parts = define({Opcode::Unpack, target.range, {value}, {}, 0, &target});
    for (auto [index, part] : llvm::enumerate(target.operands))
      assign(*part, define({Opcode::Take, part->range, {parts}, {}, static_cast<uint32_t>(index)}));
    return;
  }
  default:
    error(Diag::Syntax, target.range, "only a name, an item or a tuple of them can be assigned to");
  }
}

void Lowering::update(const Stmt &stmt) {
  const Expr &target = *stmt.exprs[0];
  auto updated = [&](Register old) {
    return define({Opcode::Update, stmt.range, {old, expression(*stmt.exprs[1])}, stmt.name});
  };
  if (target.is(ExprKind::Name))
    return store(target.text, target.range, updated(expression(target)));
  if (!target.is(ExprKind::Index)) {
    error(Diag::Syntax, target.range,
          fmt::format("`{}=` needs a name or an item on its left", stmt.name));
    return;
  }
  Operands place{expression(target[0]), expression(target[1])};
  Operands copies{define({Opcode::Copy, target[0].range, {place[0]}}),
                  define({Opcode::Copy, target[1].range, {place[1]}})};
  place.insert(place.begin(), updated(define({Opcode::Index, target.range, copies})));
  add({Opcode::SetIndex, target.range, place});
}

void Lowering::remove(const Expr &target) {
  if (isPattern(target)) {
    for (const Expr *part : target.operands)
      remove(*part);
  } else if (target.is(ExprKind::Index)) {
    Register pop =
        define({Opcode::Attribute, target.range, {expression(target[0])}, "pop", 0, &target});
    add({Opcode::Discard,
         target.range,
         {define({Opcode::Call, target.range, {pop, expression(target[1])}})}});
  } else if (StringRef variable = target.text == "_" ? Ignored : target.text;
             target.is(ExprKind::Name) && slots.contains(variable)) {
    add({Opcode::Delete, target.range, {}, target.text, slots[variable]});
  } else if (target.is(ExprKind::Name)) {
    unknownName(target);
  } else {
    error(Diag::Syntax, target.range, "only a variable or an item can be deleted");
  }
}

void Lowering::loop(const Expr &target, Register sequence, function_ref<void()> body) {
  Instruction loop{Opcode::For, function.registers[sequence], {sequence}};
  loop.result = newRegister(target.range);
  loop.regions.push_back(nested([&] {
    assign(target, loop.result);
    body();
  }));
  add(std::move(loop));
}

void Lowering::with(ArrayRef<const Expr *> contexts, ArrayRef<Stmt> body) {
  if (contexts.empty())
    return block(body);
  Instruction scope{Opcode::With, contexts.front()->range, {expression(*contexts.front())}};
  scope.regions.push_back(nested([&] { with(contexts.drop_front(), body); }));
  add(std::move(scope));
}

/// What the line may have bound becomes unknown, and its block may or may not run.
void Lowering::brokenStatement(const Stmt &stmt) {
  for (const Expr *word : stmt.exprs)
    store(word->text, word->range, define({Opcode::Unknown, word->range}));
  if (stmt.body.empty())
    return;
  llvm::SaveAndRestore mayBeLoop(loopDepth, loopDepth + 1);
  Instruction maybe{Opcode::If, stmt.range, {define({Opcode::Unknown, stmt.range})}};
  maybe.regions = {nested([&] { block(stmt.body); }), {}};
  add(std::move(maybe));
}

void Lowering::statement(const Stmt &stmt) {
  auto value = [&] { return expression(*stmt.exprs.back()); };
  if (function.isStep && stmt.kind == StmtKind::Output) {
    error(Diag::InvalidStep, stmt.range, "a step has no `output`; it ends with its last statement");
    return;
  }
  if (function.isStep && stmt.kind == StmtKind::Input)
    return store(stmt.name, stmt.nameRange,
                 error(Diag::InvalidStep, stmt.range,
                       fmt::format("a step has no `input`; make its data where it is loaded, as in "
                                   "`{} = randn(batch, 8)`",
                                   stmt.name)));
  switch (stmt.kind) {
  case StmtKind::Error:
    return brokenStatement(stmt);
  case StmtKind::Output:
    return add({Opcode::Output, stmt.range, {value()}});
  case StmtKind::Layer:
    return store(stmt.name, stmt.nameRange,
                 define({Opcode::Layer, stmt.nameRange, {value()}, stmt.name}));
  case StmtKind::Param:
  case StmtKind::Buffer: {
    Opcode opcode = stmt.kind == StmtKind::Param ? Opcode::Param : Opcode::Buffer;
    return store(stmt.name, stmt.nameRange,
                 define({opcode, stmt.range, {tensorType(*stmt.exprs[0], true)}, stmt.name}));
  }
  case StmtKind::Cache:
    return store(stmt.name, stmt.nameRange, define({Opcode::Cache, stmt.range, {}, stmt.name}));
  case StmtKind::Require:
    return add({Opcode::Require, stmt.exprs[0]->range, items(stmt.exprs, false)});
  case StmtKind::Probe:
    return add({Opcode::Probe, stmt.range, {value()}});
  case StmtKind::Delete:
    return remove(*stmt.exprs[0]);
  case StmtKind::Break:
  case StmtKind::Continue:
    if (loopDepth == 0)
      error(Diag::Syntax, stmt.range, "this statement belongs inside a loop");
    else
      add({stmt.kind == StmtKind::Break ? Opcode::Break : Opcode::Continue, stmt.range});
    return;
  case StmtKind::Pass:
    return;
  case StmtKind::Assign: {
    Register assigned = value();
    for (const Expr *target : ArrayRef(stmt.exprs).drop_back(2))
      assign(*target, define({Opcode::Copy, function.registers[assigned], {assigned}}));
    return assign(*stmt.exprs.end()[-2], assigned);
  }
  case StmtKind::Update:
    return update(stmt);
  case StmtKind::Evaluate:
    return add({Opcode::Discard, stmt.range, {value()}});
  case StmtKind::For: {
    llvm::SaveAndRestore inLoop(loopDepth, loopDepth + 1);
    return loop(*stmt.exprs[0], value(), [&] { block(stmt.body); });
  }
  case StmtKind::If: {
    Instruction choice{Opcode::If, stmt.range, {value()}};
    choice.regions.push_back(nested([&] { block(stmt.body); }));
    choice.regions.push_back(nested([&] { block(stmt.otherwise); }));
    return add(std::move(choice));
  }
  case StmtKind::With:
    if (stmt.exprs.size() <= limits::Nesting)
      return with(stmt.exprs, stmt.body);
    error(Diag::LimitExceeded, stmt.range,
          fmt::format("`with` takes {} contexts at most", limits::Nesting));
    return;
  case StmtKind::Input:
    return store(stmt.name, stmt.nameRange,
                 error(Diag::Syntax, stmt.range,
                       "an `input` cannot be inside a block; give it the default `None` instead"));
  default:
    store(stmt.name, stmt.nameRange,
          error(Diag::Syntax, stmt.range,
                "this declaration belongs at the top of the file, outside any model"));
  }
}

void lowerModel(Function &model, const Unit &unit, Diagnostics &diagnostics) {
  Lowering(model, unit, diagnostics).model();
}

} // namespace willfit
