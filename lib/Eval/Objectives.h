// Which models of the zoo stand for a trainer and an objective.
#pragma once

#include "Frontend/Workspace.h"
#include "Scenario/Settings.h"

namespace willfit {

/// Sets `trainerLoss` and `trainerRollout`. Fails if the trainer has no such objective.
void chooseObjective(Workspace &workspace, Settings &settings);

} // namespace willfit
