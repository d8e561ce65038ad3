#include "Server/Cursor.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::server {

using ast::StmtKind;

static bool isNameByte(char byte) { return llvm::isAlnum(byte) || byte == '_' || byte & 0x80; }

static StringRef takeBackWhile(StringRef text, function_ref<bool(char)> holds) {
  size_t begin = text.size();
  while (begin > 0 && holds(text[begin - 1]))
    --begin;
  return text.drop_front(begin);
}

StringRef trailingName(StringRef text) {
  return takeBackWhile(text, [](char byte) { return isNameByte(byte) || byte == '.'; });
}

void Cursor::findDeclaration(const Snapshot &snapshot, uint32_t offset) {
  for (const ast::Stmt &stmt : snapshot.syntax().statements) {
    if (stmt.range.begin >= offset)
      break;
    bool hasBlock = stmt.kind == StmtKind::Model || stmt.kind == StmtKind::Scenario ||
                    !stmt.body.empty() || stmt.closingBrace;
    bool isInside = hasBlock && stmt.range.end < offset &&
                    (!stmt.closingBrace || offset <= stmt.closingBrace.begin);
    declaration = isInside ? &stmt : nullptr;
  }
  if (!declaration)
    return;
  isInScenario = snapshot.sources.text(declaration->range).starts_with("scenario");
  for (const Function &function : snapshot.workspace.program.functions)
    if (function.syntax == declaration)
      model = &function;
}

/// Follows the brackets, and gives the start of the word that ends the text.
size_t Cursor::scan(StringRef text) {
  size_t statement = 0;
  size_t wordStart = text.size() - takeBackWhile(text, isNameByte).size();
  OpenBracket closed;
  for (size_t at = 0; at < text.size(); ++at) {
    char byte = text[at];
    StringRef lead = text.slice(statement, at);
    if (byte == '#') {
      size_t end = text.find_first_of("\r\n", at);
      isInComment = end == StringRef::npos;
      at = std::min(end, text.size()) - 1;
    } else if (byte == '"' || byte == '\'') {
      size_t start = ++at;
      while (at < text.size() && !llvm::is_contained({byte, '\n', '\r'}, text[at]))
        at += text[at] == '\\' ? 2 : 1;
      isInString = at >= text.size();
      wordStart = isInString ? start : wordStart;
    } else if (brackets.empty() && StringRef("\r\n;{}").contains(byte)) {
      if (!lead.rtrim().ends_with("|>"))
        statement = at + 1;
    } else if (byte == '(' && lead.ends_with(")")) {
      brackets.push_back({closed.callee, true});
    } else if (byte == '(') {
      StringRef callee = trailingName(lead.rtrim(' '));
      StringRef earlier = lead.rtrim(' ').drop_back(callee.size()).rtrim();
      brackets.push_back(
          {earlier == "model" || earlier == "step" ? "" : callee, false, earlier.ends_with("|>")});
    } else if (byte == '[' || byte == '{') {
      brackets.emplace_back();
    } else if (brackets.empty()) {
      continue;
    } else if (StringRef(")]}").contains(byte)) {
      closed = brackets.pop_back_val();
    } else if (byte == ',') {
      brackets.back().position += brackets.back().keywords.empty();
      brackets.back().keyword = {};
    } else if (StringRef name = trailingName(lead.rtrim());
               byte == '=' && !name.empty() && !text.drop_front(at).starts_with("==")) {
      brackets.back().keywords.push_back(name);
      brackets.back().keyword = name;
    }
  }
  before = text.slice(statement, wordStart).ltrim();
  return wordStart;
}

Cursor::Cursor(const Snapshot &snapshot, uint32_t offset) {
  findDeclaration(snapshot, offset);
  uint32_t start = snapshot.file().base;
  forEachStatement(snapshot.syntax().statements, [&](const ast::Stmt &stmt) {
    if (stmt.range.begin <= offset)
      start = std::max(start, stmt.range.begin);
  });
  word = {static_cast<uint32_t>(start + scan(snapshot.sources.text({start, offset}))), offset};
}

static Callable describeBuiltin(const Signature &signature, const Family &family) {
  Callable callable{signature.text.str(), family.description.str()};
  StringRef text = signature.text;
  size_t at = text.find('(');
  for (const Parameter &parameter : signature.parameters) {
    // The next comma outside a default's own brackets ends it; a lone `*` is no parameter.
    size_t begin = std::min(text.find_first_not_of("(, *", at), text.size());
    int depth = 0;
    for (at = begin; at + 1 < text.size() && (depth > 0 || text[at] != ','); ++at)
      depth += StringRef("([").contains(text[at]) - StringRef(")]").contains(text[at]);
    callable.parameters.push_back({parameter.name, begin, at, parameter.words, parameter.isVariadic,
                                   parameter.isKeywordOnly});
  }
  return callable;
}

static Callable describeModel(const Snapshot &snapshot, const Function &model, bool isApplied) {
  Callable callable{model.name.str() + "(", snapshot.commentAbove(model.range)};
  auto add = [&](StringRef name, SourceRange written) {
    callable.label += callable.parameters.empty() ? "" : ", ";
    size_t begin = callable.label.size();
    callable.label += snapshot.sources.text(written);
    callable.parameters.push_back({name, begin, callable.label.size()});
  };
  if (isApplied) {
    for (const ast::Stmt &stmt : model.syntax->body)
      if (stmt.kind == StmtKind::Input)
        add(stmt.name, stmt.nameRange.through(stmt.range));
  } else {
    for (const ast::Expr *hyperparameter : model.syntax->exprs)
      add(hyperparameter->text, hyperparameter->range);
  }
  callable.label += ")";
  return callable;
}

Callable describeLayer(const Snapshot &snapshot, LayerType type, bool isApplied) {
  Callable callable =
      type.model ? describeModel(snapshot, *type.model, isApplied)
                 : describeBuiltin(isApplied ? type.kind->callSignature : type.kind->signature,
                                   *type.kind->family);
  callable.isType = !isApplied;
  return callable;
}

static std::optional<Object> findBuiltin(StringRef dotted) {
  const Registry &registry = Registry::get();
  std::optional<Object> found = registry.findBare(dotted.split('.').first);
  for (StringRef part : llvm::drop_begin(llvm::split(dotted, '.')))
    found = found && found->is<Namespace>() ? registry.findIn(*found->get<Namespace>(), part)
                                            : std::nullopt;
  return found;
}

std::optional<Namespace> findNamespace(StringRef name) {
  std::optional<Object> found = findBuiltin(name);
  return found && found->is<Namespace>() ? std::optional(*found->get<Namespace>()) : std::nullopt;
}

static std::optional<Callable> findMethod(StringRef name) {
  const Builtin *method = Registry::get().findFunction(name, Method | Property);
  if (!method && name.ends_with("_"))
    method = Registry::get().findFunction(name.drop_back(), InPlace);
  if (!method)
    return std::nullopt;
  Callable callable = describeBuiltin(method->signature, *method->family);
  callable.isMethod = true;
  return callable;
}

std::optional<Callable> findCallable(Snapshot &snapshot, const Function *model, StringRef name,
                                     bool isApplication) {
  if (name.empty())
    return std::nullopt;
  // A broken line seems to bind the words that begin it, so only a layer hides other names.
  const Entity *local = model ? snapshot.names().findLocal(*model, name) : nullptr;
  if (local && local->holds)
    return isApplication ? std::nullopt
                         : std::optional(describeLayer(snapshot, local->holds, true));
  if (auto declared = snapshot.workspace.mainUnit().names.lookup(name); !declared.empty())
    return declared.front()->kind == Function::Kind::Model
               ? std::optional(describeLayer(snapshot, {declared.front()}, isApplication))
               : std::nullopt;
  Object builtin = findBuiltin(name).value_or(Object());
  if (const auto *kind = builtin.get<const LayerKind *>())
    return describeLayer(snapshot, {nullptr, *kind}, isApplication);
  if (isApplication)
    return std::nullopt;
  if (const auto *function = builtin.get<const Builtin *>())
    return describeBuiltin((*function)->signature, *(*function)->family);
  return builtin.is<None>() ? findMethod(name.rsplit('.').second) : std::nullopt;
}

std::optional<ActiveCall> findActiveCall(Snapshot &snapshot, const Cursor &cursor) {
  for (const OpenBracket &bracket : llvm::reverse(cursor.brackets)) {
    std::optional<Callable> callable =
        findCallable(snapshot, cursor.model, bracket.callee, bracket.isApplication);
    if (!callable)
      continue;
    ArrayRef<CallParameter> parameters = callable->parameters;
    auto first = [&](auto holds) -> size_t {
      return llvm::find_if(parameters, holds) - parameters.begin();
    };
    size_t taken = std::min(
        bracket.position + callable->isMethod + (bracket.isPiped && !callable->isType),
        first([](const CallParameter &each) { return each.isVariadic || each.isKeywordOnly; }));
    size_t active = first([&](const CallParameter &each) {
      return bracket.keyword.empty() ? &each >= parameters.begin() + taken &&
                                           !llvm::is_contained(bracket.keywords, each.name)
                                     : each.name == bracket.keyword;
    });
    return ActiveCall{std::move(*callable), &bracket, taken, active};
  }
  return std::nullopt;
}

} // namespace willfit::server
