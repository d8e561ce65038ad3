// The user's calibrations: where they are kept, which are stale, and what they do to a card.
#pragma once

#include "Device/CalibrationFile.h"
#include "Device/Device.h"

namespace willfit {

// Each of these throws Failure.

/// Empty if they are switched off, or the user has no home.
std::string calibrationsPath();
/// It has no cards if there is no such file.
CalibrationFile readCalibrations(StringRef path);
/// Why it no longer speaks for this machine, as a clause; empty if it does.
std::string whyStale(const CalibratedCard &card);
/// Gives the card its calibration, or a caveat if that is stale.
void applyCalibration(Device &device);

} // namespace willfit
