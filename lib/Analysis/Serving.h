// `mode = serve`: an engine's deployment as ranks, and its verdict.
#pragma once

#include "Analysis/Verdict.h"

namespace willfit {

/// In place of the passes after shape propagation.
void deployRanks(Analysis &analysis, Diagnostics &diagnostics);
/// The engine's own, with a doubt for each option that it does not know.
Deployment deploy(Module &module, const Settings &asked, const Settings &pass);
DeviceFit judgeDeployment(const Deployment &deployment, const Settings &asked, bool hasCeiling);

} // namespace willfit
