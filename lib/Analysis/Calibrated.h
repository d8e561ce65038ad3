// Whether a card's calibration speaks for a scenario.
#pragma once

#include "Scenario/Settings.h"

namespace willfit {

/// Null unless the card has one, of the PyTorch that the scenario runs in.
const Calibration *calibrationFor(const Settings &settings);
/// A sentence on how much of it is used; empty if there is none.
std::string describeCalibration(const Settings &settings);

} // namespace willfit
