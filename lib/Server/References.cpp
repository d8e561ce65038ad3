#include "Server/References.h"

#include "Frontend/Zoo.h"
#include "Scenario/SettingKind.h"
#include "Syntax/Parser.h"

namespace willfit::server {

/// A place that means the same in every snapshot.
using Place = std::pair<std::string, uint32_t>;

static Place placeOf(const Snapshot &snapshot, SourceRange range) {
  const SourceFile &file = *snapshot.sources.position(range.begin).file;
  return {identityOf(file.name), range.begin - file.base};
}

References::References(Documents &documents, Snapshot &origin, const Entity &entity)
    : entity(entity) {
  std::vector<Snapshot *> pending{&origin};
  if (entity.kind != NameKind::Variable && entity.kind != NameKind::Scenario)
    pending =
        documents.search(entity.name, placeOf(origin, entity.declarations.front()).first, unopened);
  if (!llvm::is_contained(pending, &origin))
    pending.push_back(&origin);
  std::set<Place> declared;
  for (SourceRange range : entity.declarations)
    declared.insert(placeOf(origin, range));
  // A file that declares a dim again ties in all the files that import it.
  auto join = [&](Snapshot *snapshot) {
    for (const Entity &each : snapshot->names().entities) {
      if (each.name != entity.name || llvm::none_of(each.declarations, [&](SourceRange range) {
            return declared.contains(placeOf(*snapshot, range));
          }))
        continue;
      for (SourceRange range : each.declarations)
        declared.insert(placeOf(*snapshot, range));
      views.emplace_back(snapshot, &each);
      return true;
    }
    return false;
  };
  while (std::erase_if(pending, join) > 0) {
  }
}

std::vector<Reference> References::all() const {
  std::map<Place, Reference> found;
  for (auto [snapshot, view] : views)
    for (const Mention &mention : snapshot->names().mentions)
      if (mention.entity == view)
        found.try_emplace(placeOf(*snapshot, mention.range), snapshot, mention.range,
                          llvm::is_contained(view->declarations, mention.range));
  auto references = llvm::make_second_range(found);
  return {references.begin(), references.end()};
}

static bool isInZoo(const Snapshot &snapshot, SourceRange range) {
  return StringRef(placeOf(snapshot, range).first).starts_with(ZooPrefix);
}

const Entity &requireRenamable(const Snapshot &snapshot, const Mention *mention) {
  if (!mention)
    throw Refusal{"there is no name here to rename"};
  if (!mention->entity)
    throw Refusal{fmt::format("`{}` is built in", snapshot.sources.text(mention->range))};
  for (SourceRange declaration : mention->entity->declarations)
    if (isInZoo(snapshot, declaration))
      throw Refusal{fmt::format("`{}` is declared in the zoo", mention->entity->name)};
  return *mention->entity;
}

static bool isName(StringRef text) {
  SourceManager sources;
  Diagnostics diagnostics;
  ast::File owner;
  const ast::Expr *expr = parseExpression(sources.add("", text), owner, diagnostics);
  // These three would begin their statement if one were called.
  return expr && expr->is(ast::ExprKind::Name) && expr->text == text &&
         !llvm::is_contained({"_", "output", "require", "probe"}, text);
}

/// Whether `other` would hide the entity, or be hidden by it, if the two had one name.
static bool wouldClash(Snapshot &snapshot, const Entity &entity, const Mention &other) {
  bool isScenario = other.entity && other.entity->kind == NameKind::Scenario;
  if (entity.kind == NameKind::Scenario || isScenario)
    return entity.kind == NameKind::Scenario && isScenario;
  if (!other.scope)
    return false;
  if (entity.isLocal())
    return other.scope == entity.function;
  if (other.entity && other.entity->isLocal())
    return llvm::any_of(snapshot.names().mentions, [&](const Mention &mention) {
      return mention.entity == &entity && mention.scope == other.scope;
    });
  if (other.entity)
    return true;
  return llvm::any_of(snapshot.workspace.allUnits(), [&](const Unit &unit) {
    return unit.syntax->source == other.scope->file && unit.names.contains(entity.name);
  });
}

/// What a broken line mentions is not known, nor what the block of a broken declaration does, so
/// they would keep the old name.
static void requireParsed(const Snapshot &snapshot, const Entity &entity) {
  auto check = [&](const ast::Stmt &broken, const ast::Stmt &line) {
    if (broken.kind == ast::StmtKind::Error &&
        snapshot.sources.text(line.range).contains(entity.name))
      throw Refusal{fmt::format("fix the syntax error at {} first: it may hide a use of `{}`",
                                snapshot.sources.describe(broken.range), entity.name)};
  };
  for (const Unit &unit : snapshot.workspace.allUnits())
    for (const ast::Stmt &top : unit.syntax->statements)
      if (entity.kind != NameKind::Variable || !entity.function->syntax ||
          entity.function->syntax == &top)
        forEachStatement(top, [&](const ast::Stmt &line) {
          check(line, line);
          check(top, line);
        });
}

void References::checkRename(StringRef newName) const {
  if (!isName(newName))
    throw Refusal{fmt::format("`{}` cannot be a name", newName)};
  if (entity.kind == NameKind::Dim && !mayNameDim(newName))
    throw Refusal{fmt::format("`{}` is a scenario setting, so it cannot name a dim", newName)};
  for (auto [snapshot, view] : views) {
    for (const Mention &mention : snapshot->names().mentions) {
      if (mention.entity == view)
        requireRenamable(*snapshot, &mention);
      else if (snapshot->sources.text(mention.range) == newName &&
               wouldClash(*snapshot, *view, mention))
        throw Refusal{fmt::format("`{}` already means something else at {}", newName,
                                  snapshot->sources.describe(mention.range))};
    }
    requireParsed(*snapshot, *view);
  }
}

} // namespace willfit::server
