// Turns a scenario's recipes into settings.
//
// From the strongest: flags; a recipe's directives; its keys; its framework's defaults. A
// scenario's own settings override the recipes that it names, and yield to those that a flag names.
#pragma once

#include "Frontend/Workspace.h"
#include "Recipe/RecipeSet.h"

namespace willfit {

class Observer;

/// A scenario and the flags that override it.
struct Question {
  Scenario scenario;
  std::vector<SettingSource> flags;
};

/// What some settings owe to recipes.
struct FollowedRecipe {
  FollowedRecipe(Workspace &workspace, Question asked) : asked(std::move(asked)), set(workspace) {}

  /// The edits of the main file that make these changes.
  std::vector<FixIt> editsFor(ArrayRef<recipe::KeyChange> changes) const;
  /// The settings if the main file were edited so; nothing if they are not valid.
  std::optional<Settings> settingsAfter(Workspace &workspace, ArrayRef<FixIt> edits) const;

  Question asked;
  recipe::RecipeSet set;
  recipe::Reading run;
};

/// `resolveSettings`, after the settings of the question's recipes have been added to it.
std::optional<Settings> resolveWithRecipes(Workspace &workspace, Question &question,
                                           Diagnostics &diagnostics, Observer *observer = nullptr);

/// Moves each diagnostic about a recipe's setting to the key that gave it. That a default of the
/// framework has no effect is dropped.
void placeInRecipes(const Workspace &workspace, Diagnostics &diagnostics);

} // namespace willfit
