// The loop that a scenario's settings describe, as a program of effects.
#pragma once

#include "IR/StepProgram.h"
#include "Scenario/Settings.h"

namespace willfit {

StepProgram defaultLoop(const Module &module, const Settings &settings);

} // namespace willfit
