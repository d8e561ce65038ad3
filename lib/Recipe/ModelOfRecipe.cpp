#include "Recipe/ModelOfRecipe.h"

#include "Recipe/RecipeSet.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit::recipe {

/// A directive's model goes before the one that the framework's key names.
static std::pair<std::vector<std::string>, SourceRange> candidatesIn(const RecipeSet &set) {
  for (const Directive &each : llvm::reverse(set.directives))
    if (each.name == "model")
      return {{each.value.str()}, each.range};
  ModelName model = set.findModel();
  return {model.candidates, model.key.range()};
}

static NamedModel findNamedModel(Workspace &workspace, const SourceFile &source,
                                 const ModelReader &readModel) {
  RecipeSet set(workspace);
  set.add(source);
  for (const YamlFile &file : set.files)
    llvm::append_range(workspace.recipeComments, file.comments);
  auto [candidates, range] = candidatesIn(set);
  Failure failure{.id = Diag::ImportNotFound,
                  .message = range ? "willfit does not know which model this is"
                                   : "this recipe names no model",
                  .hint = "name a model, and give the recipe with `--recipe`; or add the comment "
                          "`# willfit: model = PATH`",
                  .range = range ? range : source.range(0, 0)};
  for (const std::string &name : candidates) {
    llvm::Expected<NamedModel> model =
        readModel(set.locate(StringRef(name).split('@').first, source).value_or(name));
    if (model)
      return std::move(*model);
    failure.message = llvm::toString(model.takeError());
  }
  throw failure;
}

void loadRecipe(Workspace &workspace, StringRef path, StringRef bytes,
                const ModelReader &readModel) {
  workspace.mainRecipe = &workspace.addRecipe(path, bytes);
  try {
    NamedModel model = findNamedModel(workspace, *workspace.mainRecipe, readModel);
    workspace.load(model.name, model.text);
  } catch (const Failure &failure) {
    Diagnostic &error = workspace.diagnostics.report(failure.id, failure.range, failure.message);
    if (!failure.hint.empty())
      error.note({}, failure.hint);
    workspace.load((path + ImportedSuffix).str(), "");
  }
}

/// A template, a manifest of several documents or a data set may have a recipe's keys further in.
static bool isBrokenRecipe(StringRef path, StringRef text, Diag error) {
  if (text.ltrim().starts_with("{") && !text.ltrim().starts_with("{{"))
    return error != Diag::LimitExceeded;
  return llvm::any_of(llvm::split(text, '\n'), [&](StringRef line) {
    return !line.empty() && llvm::isAlpha(line.front()) &&
           looksLikeRecipe(path, line.take_front(line.find(':') + 1));
  });
}

bool hasRecipeExtension(StringRef path) {
  return path.ends_with_insensitive(".yml") || path.ends_with_insensitive(".yaml") ||
         path.ends_with_insensitive(".json");
}

Role roleOf(StringRef path, StringRef bytes) {
  if (!looksLikeRecipe(path, bytes))
    return Role::None;
  SourceManager sources;
  Diagnostics ignored;
  llvm::vfs::InMemoryFileSystem nothing;
  Workspace workspace(nothing, {}, sources, ignored);
  RecipeSet set(workspace);
  const SourceFile &source = sources.add(path.str(), bytes);
  try {
    set.add(source);
    return candidatesIn(set).second ? Role::NamesModel : Role::Companion;
  } catch (const Failure &failure) {
    bool isRecipe =
        set.files.empty() ? isBrokenRecipe(path, source.text, failure.id) : set.hasMain();
    return isRecipe ? Role::NamesModel : Role::None;
  }
}

} // namespace willfit::recipe
