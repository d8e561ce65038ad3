// The state of translating one model's body, shared by its statements and its expressions.
#pragma once

#include "Export/Forward.h"

namespace willfit::exporter {

class ForwardWriter {
public:
  ForwardWriter(const Instance &model, ArrayRef<const Instance *> siblings, const Unit &unit,
                Specialization &run, Needs &needs);
  Forward write();

private:
  struct Loop {
    std::string counter;
    bool isCounterUsed = false;
  };

  // Statements.cpp
  void countAssignments(ArrayRef<ast::Stmt> statements);
  void countTarget(const ast::Expr &target);
  std::string prologue();
  std::string block(ArrayRef<ast::Stmt> statements, size_t indent);
  std::string statement(const ast::Stmt &stmt, size_t indent);
  std::string loop(const ast::Stmt &stmt, size_t indent);
  std::string choice(const ast::Stmt &stmt, size_t indent, StringRef keyword);
  std::string member(const ast::Stmt &stmt, size_t indent);
  /// Whether a method of a new layer is called there, and not in `__init__`.
  bool staysInForward(StringRef method) const;
  /// The variable that a statement only builds up, if it is one that holds layers.
  StringRef builtVariable(const ast::Stmt &stmt) const;
  /// The head of a loop whose body has been written, with a counter if that turned out to need one.
  std::string loopHead(const ast::Expr &target, const ast::Expr &sequence);
  void beginLoop(const ast::Expr &target, const ast::Expr &sequence);

  // Expressions.cpp
  std::string expression(const ast::Expr &expr);
  /// Without the parentheses of a tuple.
  std::string bare(const ast::Expr &expr);
  std::string name(const ast::Expr &expr);
  std::string valueOf(StringRef name, const Object &value, bool isAttribute);
  std::string call(const ast::Expr &callee, const ast::Expr *piped,
                   ArrayRef<const ast::Expr *> written, SourceRange range);
  std::string builtinCall(const Builtin &function, const ast::Expr *piped,
                          ArrayRef<const ast::Expr *> written, SourceRange range);
  /// Empty if the call is no effect of a step.
  std::string stepCall(const Builtin &function, std::vector<std::string> arguments,
                       SourceRange range);
  std::string argument(const ast::Expr &expr, const Parameter *parameter);
  std::string comprehension(const ast::Expr &expr, ArrayRef<const ast::Expr *> clauses,
                            std::string &element);
  std::optional<Object> resolve(const ast::Expr &expr) const;
  bool isVariable(StringRef text) const;
  bool isConstruction(const ast::Expr &expr) const;
  bool containsConstruction(const ast::Expr &expr) const;
  std::string construction(const ast::Expr &expr);
  std::string indices();

  const Instance &model;
  const Function &function;
  ArrayRef<const Instance *> siblings;
  const Unit &unit;
  Specialization &run;
  Needs &needs;
  Forward result;

  llvm::StringMap<int> assignments;
  /// Layers and weights that are bound once, outside any loop, and so are written in place.
  llvm::StringMap<std::string> inlined;
  /// Variables that hold layers: all of them, those read so far, and those that nothing reads.
  llvm::StringSet<> layerVariables;
  llvm::StringSet<> read;
  llvm::StringSet<> unread;
  std::vector<Loop> loops;
  std::vector<StringRef> comprehensionVariables;
};

/// What the body made at one place, over all the iterations of the loops around it.
inline auto madeAt(const Instance &model, uint32_t site) {
  return llvm::make_range(model.made.lower_bound({site, {}}),
                          model.made.lower_bound({site + 1, {}}));
}

} // namespace willfit::exporter
