// The syntax tree. It keeps comments, and has error nodes where the text did not parse.
#pragma once

#include "Support/Source.h"

#include <llvm/Support/Allocator.h>

namespace willfit::ast {

enum class ExprKind : uint8_t {
  Error,
  Name,    ///< `text`
  Integer, ///< `integer`; byte sizes too
  Real,    ///< `real`
  String,  ///< `text`, with escapes resolved
  Bool,    ///< `integer`
  None,
  Ellipsis,
  Paren, ///< (inner)
  Tuple,
  List,
  Dict,      ///< key, value, key, value, ...
  Star,      ///< `text` is `*` or `**`; operand
  Keyword,   ///< `text`=value
  Unary,     ///< `text` operand
  Binary,    ///< left `text` right, with `and` and `or`
  Compare,   ///< left `text` right; `integer` is 1 if left is the comparison that this continues
  Pipe,      ///< value |> stage
  Choice,    ///< value if condition else other
  Call,      ///< callee, arguments...
  Index,     ///< base, index
  Slice,     ///< start, stop, step; each may be null
  Attribute, ///< base.`text`
  Comprehension, ///< `text` is the opening bracket; element (a pair for a dict), clauses...
  ForClause,     ///< target, sequence
  IfClause,      ///< condition
  Type,          ///< `text` is the dtype, if any; sizes...
};

struct Expr {
  ExprKind kind = ExprKind::Error;
  uint32_t depth = 1;
  SourceRange range;
  /// The operator, attribute name, keyword or dtype.
  SourceRange focus;
  StringRef text;
  int64_t integer = 0;
  double real = 0;
  ArrayRef<const Expr *> operands;

  const Expr &operator[](size_t index) const { return *operands[index]; }
  bool is(ExprKind other) const { return kind == other; }
};

enum class StmtKind : uint8_t {
  Error,  ///< the words that begin the line, and that it may have bound; its block is in `body`
  Import, ///< `name` is a dotted name, or the path if there is a String among `exprs`
  Const,  ///< value
  Dim,    ///< value
  Model,  ///< a Name or Keyword for each hyperparameter
  Scenario,
  Input,  ///< type, default; each may be null
  Output, ///< value
  Layer,  ///< value
  Param,  ///< type
  Buffer, ///< type
  Cache,
  Require, ///< condition, and the message if any
  Probe,   ///< label
  Delete,  ///< targets
  Break,
  Continue,
  Pass,
  Assign,   ///< targets..., value
  Update,   ///< target, value; `name` is the operator without its `=`
  Evaluate, ///< value
  For,      ///< target, sequence
  If,       ///< condition
  With,     ///< contexts...
};

struct Stmt {
  StmtKind kind = StmtKind::Error;
  /// The line itself, without its block.
  SourceRange range;
  StringRef name;
  SourceRange nameRange;
  SmallVector<const Expr *, 2> exprs;
  std::vector<Stmt> body;
  /// The `else` block; `else if` is a single If in it.
  std::vector<Stmt> otherwise;
  SourceRange closingBrace;
  /// A Model that was declared with `step`.
  bool isStep = false;
};

struct File {
  const SourceFile *source = nullptr;
  std::vector<Stmt> statements;
  std::vector<SourceRange> comments;
  /// Owns the expressions and any text that is not a slice of the source.
  llvm::BumpPtrAllocator arena;
};

} // namespace willfit::ast
