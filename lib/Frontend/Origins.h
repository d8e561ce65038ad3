// A comment `# at train.py:42` names the line of a script that a statement was imported from.
#pragma once

#include "Frontend/Workspace.h"

namespace willfit {

/// Tells the workspace's sources of each such line that exists.
void readOrigins(Workspace &workspace, const ast::File &file);

} // namespace willfit
