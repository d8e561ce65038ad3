// A recipe in the editor: its model is analysed, and the verdict stands on its batch size's line.
#pragma once

#include "Server/Features.h"

namespace willfit::server {

/// Loads the recipe's model, and gives the settings that the server adds to the recipe's.
std::vector<SettingSource> openRecipe(Workspace &workspace, StringRef path, StringRef text,
                                      const Environment &environment);

/// `range` if it is in the recipe; else where the recipe names that file, or failing that its
/// start.
SourceRange anchorInRecipe(const Snapshot &snapshot, SourceRange range);

std::vector<Hint> findRecipeHints(Snapshot &snapshot);
std::optional<Hover> findRecipeHover(Snapshot &snapshot, uint32_t offset);

} // namespace willfit::server
