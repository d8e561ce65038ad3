// A recipe in the place of a model.
#pragma once

#include "Frontend/Workspace.h"

namespace willfit::recipe {

struct NamedModel {
  /// What diagnostics call it.
  std::string name;
  std::string text;
};

/// Gives the model at a path or of a name on the Hub, or a whole message that says why not.
using ModelReader = std::function<llvm::Expected<NamedModel>(StringRef model)>;

/// Loads the model that the recipe names, or after an error an empty file. The recipe becomes the
/// workspace's `mainRecipe`.
void loadRecipe(Workspace &workspace, StringRef path, StringRef bytes,
                const ModelReader &readModel);

/// A companion is a recipe that names no model, as DeepSpeed's config is.
enum class Role : uint8_t { None, Companion, NamesModel };

/// A recipe that does not parse is taken to name a model.
Role roleOf(StringRef path, StringRef bytes);
/// That of YAML or JSON.
bool hasRecipeExtension(StringRef path);

} // namespace willfit::recipe
