// The generic IR, which lowering produces: models as written, with names resolved and no shapes.
//
// Registers are SSA and each is consumed by its one use, so a temporary dies where Python's would.
// Variables are slots that `load` and `store` reach. Control flow is nested regions, and stays
// until shape propagation decides it, since conditions may read shapes.
#pragma once

#include "Support/Id.h"
#include "Support/Source.h"

#include <deque>

namespace willfit {

namespace ast {
struct Expr;
struct Stmt;
} // namespace ast

using Register = Id<struct RegisterTag>;
struct Function;

// The comment gives the operands, then the regions.
#define WILLFIT_OPCODES(X)                                                                         \
  X(Unknown, "unknown") /* what an error left behind */                                            \
  X(Literal, "literal") /* the value is in `syntax` */                                             \
  X(Word, "word")       /* `text`, as a string */                                                  \
  X(Builtin, "builtin") /* named by `text` */                                                      \
  X(Global, "global")                                                                              \
  X(Load, "load")                                                                                  \
  X(Store, "store")                /* value */                                                     \
  X(Delete, "delete")              /* `text` is empty if the slot may be unset */                  \
  X(Copy, "copy")                  /* value, which is not consumed */                              \
  X(Discard, "discard")            /* value */                                                     \
  X(Unary, "unary")                /* operand */                                                   \
  X(Binary, "binary")              /* left, right */                                               \
  X(Update, "update")              /* left, right; as `+=` */                                      \
  X(Attribute, "attribute")        /* base */                                                      \
  X(SetAttribute, "set_attribute") /* value, base */                                               \
  X(Index, "index")                /* base, index */                                               \
  X(SetIndex, "set_index")         /* value, base, index */                                        \
  X(Slice, "slice")                /* start, stop, step */                                         \
  X(Tuple, "tuple")                /* items */                                                     \
  X(List, "list")                  /* items */                                                     \
  X(Dict, "dict")                  /* keys and values */                                           \
  X(Append, "append")              /* collection, which is not consumed, and item */               \
  X(Unpack, "unpack") /* value; gives a tuple with an item for each target in `syntax` */          \
  X(Take, "take")     /* tuple, which is not consumed; moves item `index` out of it */             \
  X(Call, "call")     /* callee, arguments */                                                      \
  X(Pipe, "pipe")     /* value, callee, arguments */                                               \
  X(Type, "type")     /* dtype, sizes */                                                           \
  X(Layer, "layer")   /* value */                                                                  \
  X(Param, "param")   /* type */                                                                   \
  X(Buffer, "buffer") /* type */                                                                   \
  X(Cache, "cache")                                                                                \
  X(Require, "require") /* condition, message */                                                   \
  X(Probe, "probe")     /* label */                                                                \
  X(Output, "output")   /* value */                                                                \
  X(Yield, "yield")     /* the value of the enclosing region */                                    \
  X(Break, "break")                                                                                \
  X(Continue, "continue")                                                                          \
  X(If, "if")     /* condition; then, else */                                                      \
  X(For, "for")   /* sequence; body, which finds each item in `result` */                          \
  X(With, "with") /* context; body */

enum class Opcode : uint8_t {
#define WILLFIT_OPCODE_ID(ID, NAME) ID,
  WILLFIT_OPCODES(WILLFIT_OPCODE_ID)
#undef WILLFIT_OPCODE_ID
};

struct Instruction;
using Region = std::vector<Instruction>;

struct Instruction {
  Opcode opcode;
  SourceRange range;
  SmallVector<Register, 2> operands = {};
  StringRef text = {};
  /// A variable's slot, or an item's position.
  uint32_t index = 0;
  /// For a call or a collection, its last operands match this one's, with keywords and stars.
  const ast::Expr *syntax = nullptr;
  const Function *global = nullptr;
  Register result = {};
  std::vector<Region> regions = {};
};

/// A hyperparameter or an input.
struct Formal {
  StringRef name;
  SourceRange range;
  uint32_t slot;
  /// Each yields a value; each is empty if it was not written.
  Region fallback = {};
  Region type = {};
  const ast::Expr *typeSyntax = nullptr;
};

/// A model, or an expression at the top of a file, which its body yields.
struct Function {
  enum class Kind : uint8_t { Model, Const, Dim, Setting };

  Kind kind;
  StringRef name;
  SourceRange range;
  const ast::Stmt *syntax = nullptr;
  const SourceFile *file = nullptr;

  std::vector<Formal> hyperparameters = {};
  std::vector<Formal> inputs = {};
  Region body = {};
  std::vector<StringRef> variables = {};
  IdVector<Register, SourceRange> registers = {};
  /// The names that its `layer` statements take.
  std::vector<StringRef> layerNames = {};
  /// The other declarations that it names.
  std::vector<const Function *> uses = {};
  bool hasSyntaxErrors = false;
  /// A model that is a whole training program: it has no inputs and no output.
  bool isStep = false;
};

struct SettingSource {
  StringRef name;
  SourceRange nameRange;
  SourceRange valueRange;
  /// The value is either an expression, or text from the command line.
  const Function *code = nullptr;
  StringRef text = {};
};

struct Scenario {
  StringRef name;
  SourceRange range;
  std::vector<SettingSource> settings = {};
  /// The model to use unless a setting names one.
  const Function *root = nullptr;
  /// One of its lines did not parse.
  bool isBroken = false;
};

struct Program {
  const SourceFile *mainFile = nullptr;
  std::deque<Function> functions;
  std::vector<Scenario> scenarios;
  /// One for each name: files that declare the same dim share it, and the importer's default wins.
  std::vector<const Function *> dims;

  const Function *findDim(StringRef name) const {
    auto found = llvm::find_if(dims, [&](const Function *dim) { return dim->name == name; });
    return found == dims.end() ? nullptr : *found;
  }
};

} // namespace willfit
