// The state of lowering one function, shared by its statements and its expressions.
#pragma once

#include "Frontend/Workspace.h"
#include "Ops/Core/Registry.h"

#include <llvm/ADT/StringSet.h>

namespace willfit {

class Lowering {
public:
  Lowering(Function &function, const Unit &unit, Diagnostics &diagnostics)
      : function(function), unit(unit), diagnostics(diagnostics), region(&function.body) {}

  void model();
  /// A region that computes `value` and yields it.
  Region yielding(const ast::Expr &value);

  bool takesWords = false;
  ArrayRef<StringRef> words;

private:
  using Operands = SmallVector<Register, 2>;
  /// The slot of `_`, under a name that nothing can read.
  static constexpr StringRef Ignored = "_ ";

  /// Adds an instruction that has a result.
  Register define(Instruction instruction);
  void add(Instruction instruction) { region->push_back(std::move(instruction)); }
  Register newRegister(SourceRange range) { return function.registers.add(range); }
  Region nested(function_ref<void()> fill);
  Region yielding(function_ref<Register()> compute);
  Register error(Diag id, SourceRange range, std::string message);

  // LowerExpressions.cpp
  Register expression(const ast::Expr &expr);
  Register name(const ast::Expr &expr, bool mayBeWord);
  Register unknownName(const ast::Expr &expr);
  Operands items(ArrayRef<const ast::Expr *> exprs, bool areArguments);
  Register call(const ast::Expr &expr, Register piped = {});
  /// The built-in that a name, or a name under `torch.` and its like, stands for.
  std::optional<Object> findBuiltin(const ast::Expr &expr) const;
  void checkKeywords(const ast::Expr &call);
  Register pipe(const ast::Expr &expr);
  Register shortCircuit(const ast::Expr &expr, Register left, bool isAnd,
                        function_ref<Register()> right);
  Register comparison(const ast::Expr &expr, Register *kept = nullptr);
  Register comprehension(const ast::Expr &expr);
  Register runningSum(const ast::Expr &generator);
  void clauses(ArrayRef<const ast::Expr *> remaining, function_ref<void()> body);
  Register tensorType(const ast::Expr &type, bool isWeight);

  // LowerStatements.cpp
  uint32_t addVariable(StringRef variable);
  void declareTarget(const ast::Expr &target, bool isFresh = false);
  void declareVariables(ArrayRef<ast::Stmt> block);
  void addFormal(std::vector<Formal> &formals, StringRef formal, SourceRange range);
  void block(ArrayRef<ast::Stmt> statements);
  void statement(const ast::Stmt &stmt);
  void brokenStatement(const ast::Stmt &stmt);
  void store(StringRef variable, SourceRange range, Register value);
  void assign(const ast::Expr &target, Register value);
  void update(const ast::Stmt &stmt);
  void remove(const ast::Expr &target);
  void loop(const ast::Expr &target, Register sequence, function_ref<void()> body);
  void with(ArrayRef<const ast::Expr *> contexts, ArrayRef<ast::Stmt> body);

  Function &function;
  const Unit &unit;
  Diagnostics &diagnostics;
  Region *region;
  llvm::StringMap<uint32_t> slots;
  llvm::StringSet<> reportedNames;
  int loopDepth = 0;
};

} // namespace willfit
