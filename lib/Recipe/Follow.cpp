#include "Recipe/Follow.h"

#include "Eval/ResolveSettings.h"
#include "IR/Structure.h"
#include "Scenario/SettingKind.h"

#include <llvm/Support/Path.h>

namespace willfit {

namespace {

bool names(ArrayRef<SettingSource> sources, StringRef name) {
  return llvm::any_of(sources, [&](const SettingSource &each) { return each.name == name; });
}

class Follower {
public:
  /// `edited` takes the place of the file that has its name.
  Follower(Workspace &workspace, Question &question, Diagnostics &diagnostics,
           const SourceFile *edited)
      : workspace(workspace), question(question), diagnostics(diagnostics), edited(edited),
        isByFlag(names(question.flags, "recipe")),
        own(isByFlag ? question.flags : question.scenario.settings),
        followed(std::make_shared<FollowedRecipe>(workspace, question)), run(followed->run) {}

  std::optional<Settings> resolve(Observer *observer) {
    std::optional<Settings> named = resolveOnly({"recipe"});
    if (!named)
      return std::nullopt;
    if (!named->recipes.empty() && !read(named->recipes))
      return std::nullopt;
    std::optional<Settings> settings =
        resolveSettings(workspace, question.scenario, question.flags, diagnostics, observer);
    if (settings && !named->recipes.empty())
      annotate(*settings);
    return settings;
  }

private:
  /// What the user set, apart from the recipes, that overrides them.
  std::vector<SettingSource> overriding() const {
    std::vector<SettingSource> all = isByFlag ? std::vector<SettingSource>() : own;
    llvm::append_range(all, question.flags);
    return all;
  }

  /// Only errors are reported, since the whole is resolved later.
  std::optional<Settings> resolveOnly(ArrayRef<StringRef> wanted) const {
    std::vector<SettingSource> all = overriding();
    llvm::erase_if(all, [&](const SettingSource &each) {
      return !llvm::is_contained(wanted, each.name) || workspace.program.findDim(each.name);
    });
    Diagnostics found;
    std::optional<Settings> settings = resolveSettings(workspace, Scenario(), all, found);
    if (!settings)
      diagnostics.absorb(found);
    return settings;
  }

  void open(const RecipeName &recipe) {
    llvm::SmallString<128> path;
    if (!isByFlag && !llvm::sys::path::is_absolute(recipe.path))
      path = llvm::sys::path::parent_path(workspace.program.mainFile->name);
    llvm::sys::path::append(path, recipe.path);
    llvm::Expected<const SourceFile &> source = workspace.readRecipe(path);
    if (!source)
      throw Failure{.id = Diag::ImportNotFound,
                    .message = llvm::toString(source.takeError()),
                    .range = recipe.range};
    followed->set.add(edited && edited->name == source->name ? *edited : *source);
  }

  bool read(ArrayRef<RecipeName> recipes) try {
    for (const RecipeName &recipe : recipes)
      open(recipe);
    std::vector<SettingSource> before = overriding();
    for (const recipe::Directive &each : followed->set.directives)
      if (each.name != "model" && !names(before, each.name))
        add(each.name, each.value, each.range, /*isStated=*/true);
    std::optional<Settings> given =
        resolveOnly({"gpus", "objective", "device", "dtype", "autocast", "batch", "accumulate"});
    if (!given)
      return false;
    run.given = std::move(*given);
    for (const SettingSource &source : overriding())
      run.givenNames.insert(source.name);
    followed->set.read(run);
    for (const recipe::YamlFile &file : followed->set.files)
      for (SourceRange comment : file.comments)
        if (!edited && !llvm::is_contained(workspace.recipeComments, comment))
          workspace.recipeComments.push_back(comment);
    addSettingsRead();
    return true;
  } catch (const Failure &failure) {
    Diagnostic &error = diagnostics.report(failure.id, failure.range, failure.message);
    if (!failure.hint.empty())
      error.note({}, failure.hint);
    return false;
  }

  void addSettingsRead() {
    // A word only picks the trainer, whose arguments the recipe still gives.
    if (!run.givenObjective().empty() &&
        !StringRef(findSetting("objective")->print(run.given)).contains('(') &&
        run.valueOf("objective").starts_with_insensitive(run.givenObjective())) {
      for (std::vector<SettingSource> *list : {&question.flags, &question.scenario.settings})
        llvm::erase_if(*list, [](const SettingSource &each) { return each.name == "objective"; });
      run.givenNames.erase("objective");
    }
    std::optional<Settings> recast = run.isGiven("mode") ? resolveOnly({"mode"}) : std::nullopt;
    for (const auto &[name, setting] : run.settings) {
      const SettingKind *kind = findSetting(name);
      bool isDim = workspace.program.findDim(name);
      if (!run.isGiven(name) &&
          (kind ? !isDim && kind->actsIn(recast ? recast->mode : Mode::Train) : isDim))
        add(name, setting.value, setting.from.range() ? setting.from.range() : anchor(),
            setting.from.isWritten());
    }
  }

  /// Before the user's own settings, which are so the first to be blamed for an error.
  void add(StringRef name, StringRef value, SourceRange origin, bool isStated) {
    const SourceFile &text = workspace.sources.add("<recipe>", value);
    SourceRange all = text.range(0, text.text.size());
    StringRef kept = workspace.standIns.emplace_back(name.str(), all, origin, isStated).setting;
    const Function *code = takesCode(name) ? workspace.lowerFlag(kept, text) : nullptr;
    if (code || !takesCode(name))
      own.insert(own.begin() + added++, {kept, all, all, code, text.text});
  }

  SourceRange anchor() const {
    SourceRange batch = run.batchKey.range();
    return batch ? batch : followed->set.main().source.range(0, 0);
  }

  void annotate(Settings &settings) {
    settings.doubts = run.doubts;
    if (!run.lengthDoubt.empty() && workspace.program.findDim(LengthDim) &&
        !settings.dims.contains(LengthDim))
      settings.doubts.push_back(run.lengthDoubt);
    settings.caveats = run.notes;
    if (!settings.isTraining())
      return;
    settings.followed = followed;
    // The verdicts of several scenarios cannot share one line.
    if (isByFlag && scenariosAreOne()) {
      settings.range = anchor();
      if (!workspace.program.mainFile->isOnDisk())
        settings.name = llvm::sys::path::filename(followed->set.main().source.name);
    }
  }

  bool scenariosAreOne() const { return workspace.program.scenarios.size() <= 1; }

  Workspace &workspace;
  Question &question;
  Diagnostics &diagnostics;
  const SourceFile *edited;
  bool isByFlag;
  /// The list that names the recipes, and that gains their settings.
  std::vector<SettingSource> &own;
  ptrdiff_t added = 0;
  std::shared_ptr<FollowedRecipe> followed;
  recipe::Reading &run;
};

} // namespace

std::optional<Settings> resolveWithRecipes(Workspace &workspace, Question &question,
                                           Diagnostics &diagnostics, Observer *observer) {
  if (const SourceFile *recipe = workspace.mainRecipe)
    question.flags.insert(question.flags.begin(), {"recipe", recipe->range(0, 0),
                                                   recipe->range(0, 0), nullptr, recipe->name});
  if (!names(question.flags, "recipe") && !names(question.scenario.settings, "recipe"))
    return resolveSettings(workspace, question.scenario, question.flags, diagnostics, observer);
  return Follower(workspace, question, diagnostics, nullptr).resolve(observer);
}

std::vector<FixIt> FollowedRecipe::editsFor(ArrayRef<recipe::KeyChange> changes) const {
  return recipe::editsFor(set.main(), changes, run.batchKey.range());
}

std::optional<Settings> FollowedRecipe::settingsAfter(Workspace &workspace,
                                                      ArrayRef<FixIt> edits) const {
  const SourceFile &original = set.main().source;
  const SourceFile &edited =
      workspace.sources.add(original.name, recipe::editedText(original, edits));
  Question question = asked;
  Diagnostics ignored;
  return Follower(workspace, question, ignored, &edited).resolve(nullptr);
}

void placeInRecipes(const Workspace &workspace, Diagnostics &diagnostics) {
  if (workspace.standIns.empty())
    return;
  auto standInAt = [&](SourceRange range) -> const Workspace::StandIn * {
    auto found = llvm::partition_point(
        workspace.standIns, [&](const auto &each) { return each.text.end < range.begin; });
    return found != workspace.standIns.end() && found->text.contains(range) ? &*found : nullptr;
  };
  diagnostics.removeIf([&](const Diagnostic &each) {
    const Workspace::StandIn *standIn = standInAt(each.range);
    return each.id == Diag::NoEffect && standIn && !standIn->isStated;
  });
  auto move = [&](Remark &remark) {
    const Workspace::StandIn *standIn = standInAt(remark.range);
    if (standIn) {
      remark.range = standIn->origin;
      remark.fixIts.clear();
    }
    return standIn;
  };
  diagnostics.edit([&](Diagnostic &each) {
    llvm::for_each(each.notes, move);
    const Workspace::StandIn *standIn = move(each);
    if (standIn && !workspace.sources.text(standIn->origin).starts_with("#"))
      each.note({}, fmt::format("{} `{} = {}`",
                                standIn->isStated ? "this key gives" : "the framework's default is",
                                standIn->setting, workspace.sources.text(standIn->text)));
  });
}

} // namespace willfit
