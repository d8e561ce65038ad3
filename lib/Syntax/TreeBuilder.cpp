// Contexts are walked by hand, because ANTLR's visitor interface differs between its releases.
#include "Support/Limits.h"
#include "Support/Units.h"

#include "Syntax/TreeBuilder.h"

namespace willfit::syntax {

using ast::Expr;
using ast::ExprKind;
using ast::StmtKind;

/// In this grammar every rule that is walked has children, and no token has.
static antlr4::Token *asToken(antlr4::tree::ParseTree *node) {
  return node->children.empty() ? static_cast<antlr4::tree::TerminalNode *>(node)->getSymbol()
                                : nullptr;
}

static size_t tokenType(antlr4::tree::ParseTree *node) {
  antlr4::Token *token = asToken(node);
  return token ? token->getType() : 0;
}

static antlr4::ParserRuleContext &asRule(antlr4::tree::ParseTree *node) {
  return *static_cast<antlr4::ParserRuleContext *>(node);
}

static bool isRule(antlr4::tree::ParseTree *node, size_t index) {
  return !asToken(node) && asRule(node).getRuleIndex() == index;
}

SourceRange TreeBuilder::rangeOf(Node *node) const {
  antlr4::Token *token = asToken(node);
  antlr4::Token *first = token ? token : asRule(node).start;
  antlr4::Token *last = token ? token : asRule(node).stop;
  return {static_cast<uint32_t>(first->getStartIndex()),
          static_cast<uint32_t>(last->getStopIndex())};
}

StringRef TreeBuilder::textOf(SourceRange range) const {
  return range ? StringRef(source.text).slice(range.begin - source.base, range.end - source.base)
               : "";
}

Expr *TreeBuilder::make(ExprKind kind, SourceRange range, ArrayRef<const Expr *> operands,
                        SourceRange focus) {
  Expr *expr = new (owner.arena) Expr{.kind = kind,
                                      .range = range,
                                      .focus = focus,
                                      .text = textOf(focus),
                                      .operands = operands.copy(owner.arena)};
  for (const Expr *operand : operands)
    if (operand)
      expr->depth = std::max(expr->depth, operand->depth + 1);
  if (expr->depth > limits::ExpressionDepth)
    fail(Diag::LimitExceeded, "this expression is more than {} operations deep",
         limits::ExpressionDepth);
  return expr;
}

TreeBuilder::Operands TreeBuilder::subrules(Rule &rule) {
  Operands operands;
  for (Node *child : rule.children)
    if (!asToken(child))
      operands.push_back(expression(child));
  return operands;
}

static std::string unescape(StringRef quoted) {
  std::string text;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    size_t escape = quoted[i] == '\\' ? StringRef("nt\\'\"").find(quoted[i + 1]) : StringRef::npos;
    text += escape == StringRef::npos ? quoted[i] : "\n\t\\'\""[escape];
    i += escape != StringRef::npos;
  }
  return text;
}

const Expr *TreeBuilder::leaf(Node *token) {
  SourceRange range = rangeOf(token);
  Expr *expr = make(ExprKind::Name, range, {}, range);
  switch (tokenType(token)) {
  case Grammar::INTEGER:
  case Grammar::BYTES:
    if (std::optional<int64_t> number = parseBytes(expr->text)) {
      expr->kind = ExprKind::Integer;
      expr->integer = *number;
    } else {
      diagnostics.report(Diag::Overflow, range, "this number does not fit in 64 bits");
      expr->kind = ExprKind::Error;
    }
    break;
  case Grammar::REAL: {
    std::string digits = expr->text.str();
    llvm::erase(digits, '_');
    expr->kind = ExprKind::Real;
    expr->real = std::strtod(digits.c_str(), nullptr);
    break;
  }
  case Grammar::STRING:
    expr->kind = ExprKind::String;
    expr->text = StringRef(unescape(expr->text)).copy(owner.arena);
    break;
  case Grammar::TRUE:
  case Grammar::FALSE:
    expr->kind = ExprKind::Bool;
    expr->integer = tokenType(token) == Grammar::TRUE;
    break;
  case Grammar::NONE:
    expr->kind = ExprKind::None;
    break;
  case Grammar::ELLIPSIS:
    expr->kind = ExprKind::Ellipsis;
    break;
  default:
    break;
  }
  return expr;
}

/// `a op b op c`, grouped from the left.
const Expr *TreeBuilder::chain(Rule &rule) {
  ExprKind kind = rule.getRuleIndex() == Grammar::RuleComparison ? ExprKind::Compare
                  : rule.getRuleIndex() == Grammar::RulePipeline ? ExprKind::Pipe
                                                                 : ExprKind::Binary;
  const Expr *left = expression(rule.children[0]);
  for (size_t i = 1; i < rule.children.size(); i += 2) {
    const Expr *right = expression(rule.children[i + 1]);
    Expr *joined =
        make(kind, left->range.through(right->range), {left, right}, rangeOf(rule.children[i]));
    if (kind == ExprKind::Compare && joined->text.size() > 2)
      joined->text = joined->text.starts_with("is") ? "is not" : "not in";
    joined->integer = kind == ExprKind::Compare && i > 1;
    left = joined;
  }
  return left;
}

/// Prefix operators, an operand, and for a factor perhaps `** exponent`.
const Expr *TreeBuilder::prefixed(Rule &rule) {
  size_t count = 0;
  while (asToken(rule.children[count]))
    ++count;
  const Expr *value = expression(rule.children[count]);
  if (count + 1 < rule.children.size()) {
    const Expr *exponent = expression(rule.children.back());
    value = make(ExprKind::Binary, value->range.through(exponent->range), {value, exponent},
                 rangeOf(rule.children[count + 1]));
  }
  while (count-- > 0) {
    SourceRange sign = rangeOf(rule.children[count]);
    value = make(ExprKind::Unary, sign.through(value->range), {value}, sign);
  }
  return value;
}

const Expr *TreeBuilder::postfix(Rule &rule) {
  const Expr *value = expression(rule.children[0]);
  for (Node *child : llvm::drop_begin(rule.children)) {
    Rule &trailer = asRule(child);
    SourceRange range = value->range.through(rangeOf(child));
    size_t opening = tokenType(trailer.children[0]);
    if (opening == Grammar::DOT) {
      value = make(ExprKind::Attribute, range, {value}, rangeOf(trailer.children[1]));
    } else if (opening == Grammar::LBRACKET) {
      Operands items = subrules(trailer);
      SourceRange inside = items.front()->range.through(items.back()->range);
      const Expr *index =
          trailer.children.size() == 3 ? items.front() : make(ExprKind::Tuple, inside, items);
      value = make(ExprKind::Index, range, {value, index});
    } else {
      Operands operands{value};
      if (trailer.children.size() == 4 && isRule(trailer.children[2], Grammar::RuleClauses))
        operands.push_back(comprehension(trailer, rangeOf(child), "("));
      else
        operands.append(subrules(trailer));
      value = make(ExprKind::Call, range, operands);
    }
  }
  return value;
}

const Expr *TreeBuilder::subscript(Grammar::SubscriptContext &rule) {
  auto optional = [&](Node *node) { return node ? expression(node) : nullptr; };
  Grammar::SliceTailContext *tail = rule.sliceTail();
  return make(ExprKind::Slice, rangeOf(&rule),
              {optional(rule.expression()), optional(tail->upper), optional(tail->step)});
}

const Expr *TreeBuilder::comprehension(Rule &rule, SourceRange range, StringRef bracket) {
  Operands operands;
  for (Node *child : rule.children) {
    if (isRule(child, Grammar::RuleClauses))
      operands.append(subrules(asRule(child)));
    else if (!asToken(child))
      operands.push_back(expression(child));
  }
  Expr *expr = make(ExprKind::Comprehension, range, operands);
  expr->text = bracket;
  return expr;
}

const Expr *TreeBuilder::bracketed(Rule &rule) {
  SourceRange range = rangeOf(&rule);
  StringRef bracket = textOf(rangeOf(rule.children[0]));
  bool isEmpty = rule.children.size() == 2;
  Rule &inner = bracket == "{" || isEmpty ? rule : asRule(rule.children[1]);
  if (llvm::any_of(inner.children, [](Node *node) { return isRule(node, Grammar::RuleClauses); }))
    return comprehension(inner, range, bracket);
  Operands items = subrules(inner);
  if (bracket == "{") {
    Operands flat;
    for (const Expr *entry : items)
      llvm::append_range(flat, entry->operands);
    return make(ExprKind::Dict, range, flat);
  }
  if (bracket == "[")
    return make(ExprKind::List, range, items);
  return make(inner.children.size() == 1 ? ExprKind::Paren : ExprKind::Tuple, range, items);
}

const Expr *TreeBuilder::tensorType(Grammar::TensorTypeContext &rule) {
  SourceRange dtype = rule.NAME().empty() ? SourceRange() : rangeOf(rule.NAME().back());
  return make(ExprKind::Type, rangeOf(&rule), rule.sizes() ? subrules(*rule.sizes()) : Operands(),
              dtype);
}

const Expr *TreeBuilder::expression(Node *node) {
  while (node->children.size() == 1 && !isRule(node, Grammar::RuleTensorType) &&
         !isRule(node->children[0], Grammar::RuleSliceTail))
    node = node->children[0];
  if (asToken(node))
    return leaf(node);
  Rule &rule = asRule(node);
  SourceRange range = rangeOf(node);
  switch (rule.getRuleIndex()) {
  case Grammar::RuleExpressions:
  case Grammar::RuleTargets:
  case Grammar::RuleEntry:
    return make(ExprKind::Tuple, range, subrules(rule));
  case Grammar::RuleTarget:
    if (tokenType(rule.children[0]) == Grammar::LPAREN)
      return expression(rule.children[1]);
    [[fallthrough]];
  case Grammar::RuleItem:
  case Grammar::RuleArgument:
  case Grammar::RuleParameter:
    return make(rule.children.size() == 3 ? ExprKind::Keyword : ExprKind::Star, range,
                {expression(rule.children.back())}, rangeOf(rule.children[0]));
  case Grammar::RuleExpression:
    return make(ExprKind::Choice, range, subrules(rule));
  case Grammar::RuleNegation:
  case Grammar::RuleFactor:
    return prefixed(rule);
  case Grammar::RulePostfix:
    return postfix(rule);
  case Grammar::RuleSubscript:
    return subscript(static_cast<Grammar::SubscriptContext &>(rule));
  case Grammar::RuleAtom:
    return bracketed(rule);
  case Grammar::RuleForClause:
    return make(ExprKind::ForClause, range, subrules(rule));
  case Grammar::RuleIfClause:
    return make(ExprKind::IfClause, range, subrules(rule));
  case Grammar::RuleTensorType:
    return tensorType(static_cast<Grammar::TensorTypeContext &>(rule));
  default:
    return chain(rule);
  }
}

static std::optional<StmtKind> kindOfKeyword(size_t type) {
  static constexpr std::pair<size_t, StmtKind> Kinds[] = {
      {Grammar::IMPORT, StmtKind::Import}, {Grammar::CONST, StmtKind::Const},
      {Grammar::DIM, StmtKind::Dim},       {Grammar::MODEL, StmtKind::Model},
      {Grammar::STEP, StmtKind::Model},    {Grammar::SCENARIO, StmtKind::Scenario},
      {Grammar::FOR, StmtKind::For},       {Grammar::IF, StmtKind::If},
      {Grammar::ELIF, StmtKind::If},       {Grammar::ELSE, StmtKind::If},
      {Grammar::WITH, StmtKind::With},     {Grammar::INPUT, StmtKind::Input},
      {Grammar::OUTPUT, StmtKind::Output}, {Grammar::LAYER, StmtKind::Layer},
      {Grammar::PARAM, StmtKind::Param},   {Grammar::BUFFER, StmtKind::Buffer},
      {Grammar::CACHE, StmtKind::Cache},   {Grammar::REQUIRE, StmtKind::Require},
      {Grammar::PROBE, StmtKind::Probe},   {Grammar::DEL, StmtKind::Delete},
      {Grammar::BREAK, StmtKind::Break},   {Grammar::CONTINUE, StmtKind::Continue},
      {Grammar::PASS, StmtKind::Pass}};
  for (auto [keyword, kind] : Kinds)
    if (keyword == type)
      return kind;
  return std::nullopt;
}

ast::Stmt TreeBuilder::statement(Grammar::LineContext &line) {
  Rule &rule = asRule(line.children[0]);
  ast::Stmt stmt;
  stmt.range = rangeOf(&rule);
  stmt.exprs = subrules(rule);
  Node *second = rule.children.size() > 1 ? rule.children[1] : nullptr;
  size_t secondType = second ? tokenType(second) : 0;
  stmt.kind = kindOfKeyword(tokenType(rule.children[0]))
                  .value_or(secondType == Grammar::UPDATE   ? StmtKind::Update
                            : secondType == Grammar::ASSIGN ? StmtKind::Assign
                                                            : StmtKind::Evaluate);
  stmt.isStep = tokenType(rule.children[0]) == Grammar::STEP;
  if (stmt.kind == StmtKind::Import)
    stmt.nameRange = rangeOf(second).through(stmt.range);
  else if (secondType == Grammar::NAME || secondType == Grammar::UPDATE)
    stmt.nameRange = rangeOf(second);
  stmt.name = textOf(stmt.nameRange);
  if (stmt.kind == StmtKind::Update)
    stmt.name = stmt.name.drop_back();
  if (secondType == Grammar::STRING) {
    stmt.exprs = {leaf(second)};
    stmt.name = stmt.exprs[0]->text;
  }
  if (stmt.kind == StmtKind::Input) {
    if (stmt.exprs.empty() || !stmt.exprs[0]->is(ExprKind::Type))
      stmt.exprs.insert(stmt.exprs.begin(), nullptr);
    stmt.exprs.resize(2);
  }
  return stmt;
}

} // namespace willfit::syntax
