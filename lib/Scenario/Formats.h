// Where `memory_format` and `grad_scaler` act, and where they do nothing.
#pragma once

#include "Scenario/Settings.h"

namespace willfit {

/// Each is a phrase to follow "has no effect", or nothing where the setting acts.
std::optional<std::string> whereFormatIsIdle(const Settings &settings);
std::optional<std::string> whereScalerIsIdle(const Settings &settings);

bool usesChannelsLast(const Settings &settings);
bool usesGradScaler(const Settings &settings);

/// A weight as `model.to(memory_format=...)` leaves it. Fails where PyTorch would refuse it.
TensorType laidOutWeight(const TensorType &type, StringRef name, const Settings &settings);
TensorType laidOutInput(const TensorType &type, const Settings &settings);

} // namespace willfit
