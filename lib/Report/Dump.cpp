#include "Report/Dump.h"

#include "Support/Text.h"

#include <llvm/Support/raw_ostream.h>

namespace willfit {

static std::string describe(const ast::Expr *expr) {
  static constexpr auto Names = std::to_array<StringRef>(
      {"error", "name",      "integer",       "real", "string", "bool", "None",
       "...",   "paren",     "tuple",         "list", "dict",   "star", "keyword",
       "unary", "binary",    "compare",       "pipe", "choice", "call", "index",
       "slice", "attribute", "comprehension", "for",  "if",     "type"});
  static_assert(Names.size() == static_cast<size_t>(ast::ExprKind::Type) + 1);
  using enum ast::ExprKind;
  if (!expr)
    return "-";
  if (expr->is(String))
    return fmt::format("\"{}\"", printable(expr->text));
  if (expr->is(Integer))
    return std::to_string(expr->integer);
  if (llvm::is_contained({Name, Real, Bool, None, Ellipsis}, expr->kind))
    return expr->text.empty() ? "None" : expr->text.str();
  bool isOperator = llvm::is_contained({Unary, Binary, Compare, Pipe, Star}, expr->kind);
  std::string text = "(" + (isOperator ? expr->text : Names[static_cast<size_t>(expr->kind)]).str();
  if (!isOperator && !expr->text.empty())
    text += " " + expr->text.str();
  for (const ast::Expr *operand : expr->operands)
    text += " " + describe(operand);
  return text + ")";
}

static void dumpStatements(raw_ostream &out, ArrayRef<ast::Stmt> block, unsigned indent) {
  static constexpr auto Names = std::to_array<StringRef>(
      {"error",    "import", "const",  "dim",    "model",    "scenario", "input", "output",
       "layer",    "param",  "buffer", "cache",  "require",  "probe",    "del",   "break",
       "continue", "pass",   "assign", "update", "evaluate", "for",      "if",    "with"});
  static_assert(Names.size() == static_cast<size_t>(ast::StmtKind::With) + 1);
  for (const ast::Stmt &stmt : block) {
    out.indent(indent) << (stmt.isStep ? "step" : Names[static_cast<size_t>(stmt.kind)])
                       << (stmt.name.empty() ? "" : " ") << printable(stmt.name);
    for (const ast::Expr *expr : stmt.exprs)
      out << ' ' << describe(expr);
    out << '\n';
    dumpStatements(out, stmt.body, indent + 2);
    if (!stmt.otherwise.empty())
      out.indent(indent) << "else\n";
    dumpStatements(out, stmt.otherwise, indent + 2);
  }
}

void dumpSyntax(raw_ostream &out, const ast::File &file) {
  dumpStatements(out, file.statements, 0);
}

static void dumpRegion(raw_ostream &out, const Region &region, unsigned indent) {
#define WILLFIT_OPCODE_NAME(ID, NAME) NAME,
  static constexpr auto Names = std::to_array<StringRef>({WILLFIT_OPCODES(WILLFIT_OPCODE_NAME)});
#undef WILLFIT_OPCODE_NAME
  for (const Instruction &instruction : region) {
    out.indent(indent);
    if (instruction.result)
      out << '%' << instruction.result.index << " = ";
    out << Names[static_cast<size_t>(instruction.opcode)] << (instruction.text.empty() ? "" : " ")
        << instruction.text;
    if (instruction.opcode == Opcode::Literal)
      out << ' ' << describe(instruction.syntax);
    if (instruction.opcode == Opcode::Take)
      out << ' ' << instruction.index;
    bool isCall = instruction.syntax && instruction.syntax->is(ast::ExprKind::Call);
    for (auto [index, operand] : llvm::enumerate(instruction.operands)) {
      size_t fromEnd = instruction.operands.size() - index;
      const ast::Expr *written = isCall && fromEnd < instruction.syntax->operands.size()
                                     ? instruction.syntax->operands.take_back(fromEnd).front()
                                     : nullptr;
      out << (index == 0 ? " " : ", ");
      if (written && (written->is(ast::ExprKind::Keyword) || written->is(ast::ExprKind::Star)))
        out << written->text << (written->is(ast::ExprKind::Keyword) ? "=" : "");
      out << '%' << operand.index;
    }
    for (const Region &inner : instruction.regions) {
      out << " {\n";
      dumpRegion(out, inner, indent + 2);
      out.indent(indent) << '}';
    }
    out << '\n';
  }
}

void dumpProgram(raw_ostream &out, const Program &program) {
  static constexpr std::array<StringRef, 4> Kinds{"model", "const", "dim", "setting"};
  for (const Function &function : program.functions) {
    // A model of the zoo that nothing uses is only declared.
    if (function.body.empty() && function.file != program.mainFile)
      continue;
    out << fmt::format("{} {} {{\n",
                       function.isStep ? "step" : Kinds[static_cast<size_t>(function.kind)],
                       function.name);
    for (const auto *formals : {&function.hyperparameters, &function.inputs})
      for (const Formal &formal : *formals) {
        out << (formals == &function.inputs ? "  input " : "  hyperparameter ") << formal.name
            << '\n';
        dumpRegion(out, formal.type, 4);
        dumpRegion(out, formal.fallback, 4);
      }
    dumpRegion(out, function.body, 2);
    out << "}\n";
  }
}

static std::string origin(const Module &module, CallId call, SourceRange range,
                          const SourceManager &sources) {
  Position at = sources.position(range.begin);
  return printable(
      fmt::format("  # {}{}{}:{}", module.nameOf(call), call ? " " : "", at.line, at.column));
}

void dumpGraph(raw_ostream &out, const Module &module, const Graph &graph,
               const SourceManager &sources) {
  auto name = [](ValueId value) { return value ? fmt::format("%{}", value.index) : "none"; };
  auto type = [&](ValueId value) {
    const TensorType &of = graph.typeOf(value);
    bool isUsual = identical(of.strides, TensorType(of.dtype, of.shape).strides);
    return isUsual ? of.str()
                   : fmt::format("{} strides({})", of.str(),
                                 joinMapped(of.strides, std::mem_fn(&Size::str)));
  };
  for (ValueId value : graph.residents) {
    const Storage &storage = graph.storageOf(value);
    out << fmt::format("{} = {} {} : {}{}\n", name(value),
                       storage.role == Role::Input    ? "input"
                       : storage.role == Role::Buffer ? "buffer"
                                                      : "param",
                       storage.name, type(value),
                       origin(module, storage.call, storage.range, sources));
  }
  for (const Operation &operation : graph.operations) {
    if (operation.effect > Effect::Phase) {
      out << operation.info.name << '\n';
    } else if (operation.effect == Effect::Phase || operation.effect == Effect::Probe) {
      out << (operation.effect == Effect::Phase ? "phase " : "probe ")
          << printable(operation.info.name) << '\n';
    } else if (operation.effect == Effect::Release) {
      out << "release " << name(operation.operands[0]) << '\n';
    } else {
      out << fmt::format("{} = {}{}({}) : {}{}\n", joinMapped(operation.results, name),
                         operation.info.name, operation.effect == Effect::Overwrite ? "_" : "",
                         joinMapped(operation.operands, name), joinMapped(operation.results, type),
                         origin(module, operation.call, operation.range, sources));
    }
  }
}

void dumpEvents(raw_ostream &out, const Analysis &analysis, const MemoryAccount *account,
                const SourceManager &sources) {
  const Graph &graph = analysis.worst().graph();
  int64_t live = account ? account->startBytes : 0;
  if (account)
    out << "start " << live << '\n';
  for (const MemoryEvent &event :
       ArrayRef(analysis.worst().events).drop_front(account ? account->firstEvent : 0)) {
    const Operation &operation = graph.operations[event.operation];
    if (event.kind == MemoryEvent::Kind::Mark) {
      if (operation.effect == Effect::Phase || operation.effect == Effect::Probe)
        out << (operation.effect == Effect::Phase ? "phase " : "probe ")
            << printable(operation.info.name) << '\n';
      else if (operation.effect > Effect::Phase)
        out << operation.info.name << '\n';
      else if (operation.scratch.value() > 0)
        out << "scratch " << operation.scratch.value() << '\n';
      continue;
    }
    const Storage &storage = graph.storages[event.storage];
    bool isAllocation = event.kind == MemoryEvent::Kind::Allocate;
    if (event.isScratch) {
      if (isAllocation)
        out << "scratch " << storage.bytes.value() << '\n';
      continue;
    }
    live += isAllocation ? storage.bytes.value() : -storage.bytes.value();
    out << fmt::format("{} %{} {}", isAllocation ? "allocate" : "free", storage.firstValue.index,
                       account ? std::to_string(storage.bytes.value()) : storage.bytes.str());
    if (account)
      out << " live " << live;
    out << fmt::format(" {} : {}{}\n", storage.name, graph.typeOf(storage.firstValue).str(),
                       origin(analysis.module(), operation.call, operation.range, sources));
  }
  if (account)
    out << fmt::format("peak {} in {}\n", account->peakBytes, account->peakPhase);
}

} // namespace willfit
