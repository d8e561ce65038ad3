// Pipeline parallelism: which part of the forward graph each GPU runs.
#pragma once

#include "IR/Module.h"
#include "IR/Stage.h"
#include "Scenario/Settings.h"
#include "Support/Diagnostic.h"

namespace willfit {

/// The repeated blocks are dealt out in order. What comes between them stays with the one before.
std::vector<Stage> planStages(const Module &module, const Settings &settings,
                              Diagnostics &diagnostics);

/// Whether two stages run the same operations on the same sizes, with the same checkpoints.
bool areAlike(const Module &module, const Stage &a, const Stage &b, ArrayRef<LayerId> checkpointed);

} // namespace willfit
