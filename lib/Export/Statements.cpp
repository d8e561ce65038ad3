#include "Export/ForwardWriter.h"
#include "Support/Text.h"

namespace willfit::exporter {

using ast::Expr;
using ast::ExprKind;
using ast::Stmt;
using ast::StmtKind;

ForwardWriter::ForwardWriter(const Instance &model, ArrayRef<const Instance *> siblings,
                             const Unit &unit, Specialization &run, Needs &needs)
    : model(model), function(*model.model), siblings(siblings), unit(unit), run(run), needs(needs) {
  countAssignments(function.syntax->body);
}

void ForwardWriter::countTarget(const Expr &target) {
  if (target.is(ExprKind::Name))
    ++assignments[target.text];
  else if (!target.is(ExprKind::Index) && !target.is(ExprKind::Attribute))
    for (const Expr *part : target.operands)
      countTarget(*part);
}

StringRef ForwardWriter::builtVariable(const Stmt &stmt) const {
  const Expr *target = nullptr;
  if ((stmt.kind == StmtKind::Assign || stmt.kind == StmtKind::Update) && stmt.exprs.size() == 2)
    target = stmt.exprs[0];
  if (const Expr *call = stmt.kind == StmtKind::Evaluate ? stmt.exprs[0] : nullptr;
      call && call->is(ExprKind::Call) && (*call)[0].is(ExprKind::Attribute) &&
      llvm::is_contained({"append", "extend", "insert"}, (*call)[0].text))
    target = (*call)[0].operands[0];
  return target && target->is(ExprKind::Name) ? target->text : "";
}

void ForwardWriter::countAssignments(ArrayRef<Stmt> statements) {
  for (const Stmt &stmt : statements) {
    if (llvm::is_contained(
            {StmtKind::Layer, StmtKind::Param, StmtKind::Buffer, StmtKind::Cache, StmtKind::Input},
            stmt.kind))
      ++assignments[stmt.name];
    if (llvm::is_contained({StmtKind::Assign, StmtKind::Update, StmtKind::For, StmtKind::Delete},
                           stmt.kind))
      for (const Expr *target : ArrayRef(stmt.exprs).drop_back(stmt.kind != StmtKind::Delete))
        countTarget(*target);
    if (StringRef variable = builtVariable(stmt);
        !variable.empty() && containsConstruction(*stmt.exprs.back()))
      layerVariables.insert(variable);
    countAssignments(stmt.body);
    countAssignments(stmt.otherwise);
  }
}

std::string ForwardWriter::block(ArrayRef<Stmt> statements, size_t indent) {
  return joinMapped(statements, [&](const Stmt &stmt) { return statement(stmt, indent); }, "");
}

static std::string orPass(const std::string &body, size_t indent) {
  return body.empty() ? wrapped("pass", indent) : body;
}

static bool isCallOf(const Expr &expr, StringRef name) {
  return expr.is(ExprKind::Call) && expr[0].is(ExprKind::Name) && expr[0].text == name &&
         expr.operands.size() == 2;
}

void ForwardWriter::beginLoop(const Expr &target, const Expr &sequence) {
  const Expr *own = isCallOf(sequence, "range") ? &target
                    : isCallOf(sequence, "enumerate") && target.is(ExprKind::Tuple)
                        ? target.operands[0]
                        : nullptr;
  bool isUsable = own && own->is(ExprKind::Name) && own->text != "_" &&
                  !isVariable(sequence[0].text) && llvm::none_of(loops, [&](const Loop &outer) {
                    return outer.counter == variableName(own->text);
                  });
  loops.push_back({isUsable ? variableName(own->text) : fmt::format("index_{}_", loops.size())});
}

std::string ForwardWriter::loopHead(const Expr &target, const Expr &sequence) {
  Loop finished = loops.back();
  loops.pop_back();
  if (finished.isCounterUsed && StringRef(finished.counter).starts_with("index_"))
    return fmt::format("for {}, {} in enumerate({})", finished.counter, expression(target),
                       expression(sequence));
  return fmt::format("for {} in {}", bare(target), expression(sequence));
}

std::string ForwardWriter::loop(const Stmt &stmt, size_t indent) {
  // Every time round this loop has the same layers, so it needs no counter.
  if (const Expr &sequence = *stmt.exprs[1]; function.isStep && sequence.is(ExprKind::Call))
    if (std::optional<Object> callee = resolve(sequence[0]); callee && callee->repr() == "steps")
      return wrapped(fmt::format("for {} in {}:", bare(*stmt.exprs[0]), expression(sequence)),
                     indent) +
             orPass(block(stmt.body, indent + 4), indent + 4);
  beginLoop(*stmt.exprs[0], *stmt.exprs[1]);
  std::string body = block(stmt.body, indent + 4);
  if (body.empty()) {
    loops.pop_back();
    return "";
  }
  return wrapped(loopHead(*stmt.exprs[0], *stmt.exprs[1]) + ":", indent) + body;
}

std::string ForwardWriter::choice(const Stmt &stmt, size_t indent, StringRef keyword) {
  std::string taken = block(stmt.body, indent + 4);
  bool isChained = stmt.otherwise.size() == 1 && stmt.otherwise[0].kind == StmtKind::If;
  std::string rest =
      isChained ? choice(stmt.otherwise[0], indent, "elif") : block(stmt.otherwise, indent + 4);
  if (taken.empty() && rest.empty())
    return "";
  return wrapped(fmt::format("{} {}:", keyword, expression(*stmt.exprs[0])), indent) +
         orPass(taken, indent + 4) + (isChained || rest.empty() ? "" : wrapped("else:", indent)) +
         rest;
}

/// `train()` resets a layer's mode, and a step may freeze a layer and thaw it again.
bool ForwardWriter::staysInForward(StringRef method) const {
  return method == "eval" || method == "train" ||
         (method == "requires_grad_" && run.evaluator.settings.runsStep);
}

/// A `layer`, `param` or `buffer` statement. What it makes is built by `__init__`.
std::string ForwardWriter::member(const Stmt &stmt, size_t indent) {
  std::string value;
  std::string modes;
  if (stmt.kind == StmtKind::Layer) {
    const Expr *made = stmt.exprs[0];
    for (; made->is(ExprKind::Call) && (*made)[0].is(ExprKind::Attribute) &&
           containsConstruction((*made)[0][0]);
         made = (*made)[0].operands[0])
      if (staysInForward((*made)[0].text))
        modes = fmt::format(".{}({}){}", (*made)[0].text,
                            joinMapped(made->operands.drop_front(),
                                       [&](const Expr *each) { return expression(*each); }),
                            modes);
    bool isListOfNew =
        (made->is(ExprKind::List) && !made->operands.empty() &&
         llvm::all_of(made->operands, [&](const Expr *item) { return isConstruction(*item); })) ||
        (made->is(ExprKind::Comprehension) && made->text == "[" && isConstruction((*made)[0]));
    auto named = model.siteNames.find({stmt.nameRange.end, stmt.name.str()});
    bool hasItems =
        named != model.siteNames.end() && llvm::any_of(model.children, [&](const Instance *child) {
          return StringRef(child->name).starts_with(named->second + ".");
        });
    value = isListOfNew && hasItems && loops.empty()
                ? fmt::format("list(self{})", memberAccess(named->second))
                : expression(*made);
  } else {
    auto named = model.siteNames.find({stmt.range.end, stmt.name.str()});
    bool isKeyed = stmt.kind == StmtKind::Buffer && !loops.empty();
    StringRef base = named == model.siteNames.end() ? stmt.name : named->second;
    value = "self" + memberAccess(base) + (isKeyed ? "" : indices());
    if (isKeyed)
      value = fmt::format(
          "self.get_buffer(f\"{}{}\")", attributeName(base),
          joinMapped(loops, [](const Loop &each) { return "_{" + each.counter + "}"; }, ""));
    for (Loop &each : loops)
      each.isCounterUsed = true;
  }
  std::string text = modes.empty() ? "" : wrapped(value + modes, indent);
  if (!loops.empty() || assignments[stmt.name] > 1 || !StringRef(value).starts_with("self.") ||
      value.find_first_of("( ") != std::string::npos)
    return text + wrapped(variableName(stmt.name) + " = " + value, indent);
  inlined[stmt.name] = value;
  return text;
}

std::string ForwardWriter::statement(const Stmt &stmt, size_t indent) {
  auto list = [&](StringRef separator) {
    return joinMapped(stmt.exprs, [&](const Expr *each) { return bare(*each); }, separator);
  };
  StringRef built = builtVariable(stmt);
  if (unread.contains(built))
    return "";
  bool wasRead = read.contains(built);
  std::string line;
  switch (stmt.kind) {
  case StmtKind::Layer:
  case StmtKind::Param:
  case StmtKind::Buffer:
    return member(stmt, indent);
  case StmtKind::Cache:
    needs.helpers.insert("NoCache");
    return wrapped(variableName(stmt.name) + " = NoCache()", indent);
  case StmtKind::For:
    return loop(stmt, indent);
  case StmtKind::If:
    return choice(stmt, indent, "if");
  case StmtKind::With:
    return wrapped("with " + list(", ") + ":", indent) +
           orPass(block(stmt.body, indent + 4), indent + 4);
  case StmtKind::Output:
    return wrapped("return " + list(""), indent);
  case StmtKind::Require:
    return wrapped("assert " + list(", "), indent);
  case StmtKind::Delete:
    return wrapped("del " + list(""), indent);
  case StmtKind::Break:
  case StmtKind::Continue:
    return wrapped(stmt.kind == StmtKind::Break ? "break" : "continue", indent);
  case StmtKind::Assign:
    // `__init__` ties weights.
    line = stmt.exprs[0]->is(ExprKind::Attribute) &&
                   llvm::is_contained({"weight", "bias"}, stmt.exprs[0]->text)
               ? ""
               : list(" = ");
    break;
  case StmtKind::Update:
    line = list(fmt::format(" {}= ", stmt.name));
    break;
  case StmtKind::Evaluate:
    line = list("");
    break;
  default:
    break;
  }
  if (!wasRead)
    read.erase(built);
  return line.empty() ? "" : wrapped(line, indent);
}

/// The root reads the batch and the dims off its inputs, so the module runs at any size.
std::string ForwardWriter::prologue() {
  std::string text;
  for (const Formal &formal : function.hyperparameters)
    if (assignments.contains(formal.name) && read.contains(formal.name))
      text += wrapped(variableName(formal.name) + " = " +
                          valueOf(formal.name, model.members.lookup(formal.name), true),
                      8);
  if (model.parent || model.isDetached || !needs.readsCurrent)
    return text;
  llvm::StringSet<> found;
  auto set = [&](StringRef what, const std::string &value) {
    if (found.insert(what).second)
      text += wrapped(fmt::format("current.{} = {}", variableName(what), value), 8);
  };
  const Graph &graph = run.module.forward;
  for (ValueId input : run.module.calls[RootCall].inputs) {
    std::string tensor = variableName(graph.storageOf(input).name);
    set("device", tensor + ".device");
    for (auto [axis, size] : llvm::enumerate(graph.typeOf(input).shape)) {
      if (std::optional<int64_t> multiple = size.batchMultiple(); multiple > 1)
        set("batch", fmt::format("{}.shape[{}] // {}", tensor, axis, multiple.value_or(1)));
      for (const Symbol &symbol : run.module.sizes.symbols())
        if (symbol.size.identical(size))
          set(symbol.name, fmt::format("{}.shape[{}]", tensor, axis));
    }
  }
  return text;
}

Forward ForwardWriter::write() {
  // Code that only gathers layers for a Sequential is left out. Each round may show more of it.
  std::string body;
  for (size_t before = SIZE_MAX; before != unread.size();) {
    before = unread.size();
    read.clear();
    result.attributes.clear();
    body = block(function.syntax->body, 8);
    for (StringRef variable : layerVariables.keys())
      if (!read.contains(variable))
        unread.insert(variable);
  }
  std::string parameters = "self";
  bool sawDefault = false;
  for (const Stmt &stmt : function.syntax->body) {
    if (stmt.kind != StmtKind::Input)
      continue;
    sawDefault |= stmt.exprs[1] != nullptr;
    parameters += fmt::format(", {}: {}", variableName(stmt.name),
                              stmt.exprs[0] && !sawDefault ? "torch.Tensor" : "Any");
    if (sawDefault)
      parameters += " = " + (stmt.exprs[1] ? expression(*stmt.exprs[1]) : "None");
  }
  result.text =
      wrapped(fmt::format("def forward({}) -> Any:", parameters), 4) + prologue() + orPass(body, 8);
  return std::move(result);
}

Forward writeForward(const Instance &model, ArrayRef<const Instance *> siblings, const Unit &unit,
                     Specialization &run, Needs &needs) {
  return ForwardWriter(model, siblings, unit, run, needs).write();
}

} // namespace willfit::exporter
