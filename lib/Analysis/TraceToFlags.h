// Finds the flag that brought an error about, by analysing the scenario again without it.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit {

/// `found` is what the scenario's analysis under `flags` gave. An error that a flag causes in text
/// that the user did not write moves to the flag. One in their own file gains a note there.
void traceToFlags(Workspace &workspace, const Scenario &scenario, ArrayRef<SettingSource> flags,
                  Diagnostics &found);

} // namespace willfit
