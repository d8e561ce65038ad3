// For a command that adds keys of its own to the JSON report.
#pragma once

#include "Report/Report.h"

#include <llvm/Support/JSON.h>

namespace willfit {

void printJsonWith(raw_ostream &out, ArrayRef<Diagnostic> diagnostics, ArrayRef<Summary> summaries,
                   const SourceManager &sources, const WarningPolicy &warnings,
                   function_ref<void(llvm::json::OStream &)> more);

} // namespace willfit
