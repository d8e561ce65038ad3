// `mode = serve`: an engine's deployment as ranks, and its verdict.
#pragma once

#include "Analysis/Verdict.h"

namespace willfit {

/// In place of the passes after shape propagation.
void deployRanks(Analysis &analysis, Diagnostics &diagnostics);
DeviceFit judgeDeployment(const Deployment &deployment, const Settings &asked, bool hasCeiling);

} // namespace willfit
