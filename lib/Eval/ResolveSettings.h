// Turns the settings that a scenario and the flags give into their values.
#pragma once

#include "Eval/Observer.h"
#include "Frontend/Workspace.h"
#include "Scenario/Settings.h"

namespace willfit {

/// Evaluates a scenario's settings; a later source overrides an earlier. Nothing after an error.
std::optional<Settings> resolveSettings(Workspace &workspace, const Scenario &scenario,
                                        ArrayRef<SettingSource> flags, Diagnostics &diagnostics,
                                        Observer *observer = nullptr);

} // namespace willfit
