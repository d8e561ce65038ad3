// What `report` and `fit` print for a repository of GGUF files: which of them fit.
#pragma once

#include "Driver/Session.h"

namespace willfit {

/// Nothing unless the session's model is such a repository. If the options have something `solved`,
/// each one's longest context is found too. `unanswered` is a flag that was given, and that a list
/// cannot answer. Throws UsageError.
std::optional<ExitStatus> listQuantizations(Session &session, const ReportStyle &style,
                                            StringRef outputPath, StringRef unanswered = "");

} // namespace willfit
