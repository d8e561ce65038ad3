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

/// False for a file that is no recipe, or only configures the launch. True if it does not parse.
bool mayNameModel(StringRef path, StringRef bytes);

} // namespace willfit::recipe
