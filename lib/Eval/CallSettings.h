// `padding`, `packing`, `attention` and `use_cache` act only through a model that reads them.
#pragma once

#include "Eval/PropagateShapes.h"

namespace willfit {

/// Warns of each that a whole run ignored, and doubts the figures if it could have raised them.
void checkCallSettings(Specialization &run, const Settings &settings);

} // namespace willfit
