#include "Analysis/Serving.h"

#include "Parallel/SplitTensors.h"
#include "Serve/Commands/Command.h"

namespace willfit {

Deployment deploy(Module &module, const Settings &asked, const Settings &pass) {
  Deployment deployment = engineOf(asked).deploy(module, asked, pass);
  llvm::append_range(deployment.doubts, doubtsOfOtherArgs(*asked.engine));
  return deployment;
}

void deployRanks(Analysis &analysis, Diagnostics &diagnostics) {
  Module &module = analysis.specialization->module;
  const Settings &pass = *analysis.pass;
  pass.runtime->rewriteForward(module);
  size_t errorsBefore = diagnostics.errorsRaised();
  if (pass.parallel)
    splitTensors(module, *pass.parallel, diagnostics);
  if (diagnostics.errorsRaised() > errorsBefore)
    return;
  Deployment &deployment = analysis.deployment.emplace(deploy(module, analysis.settings, pass));
  analysis.doubtsOfPass = module.doubts.size();
  llvm::append_range(module.doubts, deployment.doubts);
  llvm::append_range(module.caveats, deployment.caveats);
  for (const auto &[range, message] : deployment.idleOptions)
    diagnostics.report(Diag::NoEffect, range ? range : analysis.settings.engine->range, message);
  // Growing would copy the ranks, whose accounts point into their graphs.
  analysis.ranks.reserve(deployment.gpus.size());
  for (ServedGpu &gpu : deployment.gpus) {
    Rank &rank = analysis.ranks.emplace_back(gpu.stage, gpu.blocks, &module.forward);
    rank.step = std::move(gpu.graph);
    rank.events = computeLiveness(rank.graph(), {});
    rank.memory = accountMemory(rank.graph(), rank.events);
    rank.hostBytes = deployment.hostBytes;
    rank.cacheBytes = gpu.cacheBytes;
    rank.fixedCacheBytes = gpu.fixedCacheBytes;
  }
  analysis.worstRank = deployment.fullest;
}

DeviceFit judgeDeployment(const Deployment &deployment, const Settings &asked, bool hasCeiling) {
  int64_t held = deployment.weightBytes + deployment.kvCacheBytes + deployment.activationBytes;
  DeviceFit fit{.name = asked.device ? asked.device->name : "budget",
                .capacityBytes = asked.capacity().bytes,
                .allocatedBytes = held,
                .reservedBytes = held,
                .lowerBytes = deployment.need.lowerBytes,
                .expectedBytes = deployment.need.expectedBytes,
                .upperBytes = deployment.need.upperBytes,
                .assumptions = deployment.assumptions};
  fit.decide(hasCeiling);
  return fit;
}

} // namespace willfit
