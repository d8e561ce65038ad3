#include "Server/Recipes.h"

#include "Recipe/RecipeSet.h"

#include <llvm/Support/Path.h>

namespace willfit::server {

/// A recipe that cannot be read needs no card either.
static bool needsCard(Workspace &workspace) try {
  recipe::RecipeSet set(workspace);
  set.add(*workspace.mainRecipe);
  return llvm::none_of(set.directives, [](const recipe::Directive &each) {
    return each.name == "device" || each.name == "budget";
  });
} catch (const Failure &) {
  return false;
}

std::vector<SettingSource> openRecipe(Workspace &workspace, StringRef path, StringRef text,
                                      const Environment &environment) {
  bool isAtHand = true;
  recipe::loadRecipe(workspace, path, text, [&](StringRef name) {
    llvm::Expected<recipe::NamedModel> model = environment.readModel(name, workspace.files);
    isAtHand = static_cast<bool>(model);
    return model;
  });
  if (!isAtHand)
    workspace.diagnostics.edit([&](Diagnostic &error) {
      error.note({}, fmt::format("the editor fetches and traces nothing; `willfit check {}` does, "
                                 "and keeps the model in the cache",
                                 path));
    });
  if (environment.defaultDevice.empty() || !needsCard(workspace))
    return {};
  const SourceFile &flag = workspace.sources.add("<command line>", environment.defaultDevice);
  SourceRange all = flag.range(0, flag.text.size());
  return {{"device", all, all, nullptr, flag.text}};
}

SourceRange anchorInRecipe(const Snapshot &snapshot, SourceRange range) {
  const SourceFile &recipe = snapshot.file();
  const SourceFile *other = snapshot.sources.position(range.begin).file;
  if (other == &recipe)
    return range;
  StringRef name = other ? llvm::sys::path::filename(other->name) : "";
  name.consume_back(ImportedSuffix);
  size_t at = recipe.text.find(name);
  return at == std::string::npos ? recipe.range(0, 0) : recipe.range(at, at + name.size());
}

static SourceRange lineOfVerdict(const Snapshot &snapshot, const Analysis &analysis) {
  Position at = snapshot.sources.position(anchorInRecipe(snapshot, analysis.settings.range).begin);
  return {at.lineOffset, at.lineOffset + static_cast<uint32_t>(at.lineText.size())};
}

static std::pair<std::string, std::string> describeRecipe(const Analysis &analysis) {
  auto [label, account] = describeScenario(analysis);
  if (!judge(analysis))
    account +=
        "\n- for a verdict, add `# willfit: device = CARD`, or start the server with `--device`";
  for (const std::string &caveat : analysis.settings.caveats)
    account += "\n- " + caveat;
  return {label, account};
}

std::vector<Hint> findRecipeHints(Snapshot &snapshot) {
  std::vector<Hint> hints;
  for (const std::unique_ptr<Analysis> &analysis : snapshot.analyses()) {
    auto [label, account] = describeRecipe(*analysis);
    hints.push_back({lineOfVerdict(snapshot, *analysis).end, label, account, false});
  }
  return hints;
}

std::optional<Hover> findRecipeHover(Snapshot &snapshot, uint32_t offset) {
  for (const std::unique_ptr<Analysis> &analysis : snapshot.analyses())
    if (SourceRange line = lineOfVerdict(snapshot, *analysis); line.contains({offset, offset}))
      return Hover{line, describeRecipe(*analysis).second};
  return std::nullopt;
}

} // namespace willfit::server
