// `# willfit: ignore[code]` and `# willfit: ignore-file[code]`.
#pragma once

#include "Frontend/Workspace.h"

namespace willfit {

/// The statement that the comment is in or after, or the next one if it stands on its own line.
SourceRange coveredBy(SourceRange comment, const ast::File &file, const SourceManager &sources);

/// Drops what the comments silence, of the kinds that `maySilence` allows. With `reportsUnused`,
/// warns of each comment in the main file that silences nothing.
void applySuppressions(Workspace &workspace, function_ref<bool(const DiagnosticKind &)> maySilence,
                       bool reportsUnused);

} // namespace willfit
