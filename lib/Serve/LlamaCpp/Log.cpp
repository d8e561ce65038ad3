// The figures of llama.cpp's start-up log, under its labels and in its order.
#include "Serve/LlamaCpp/Buffers.h"
#include "Support/Text.h"

namespace willfit::llamacpp {

std::vector<LogLine> logOf(const Plan &plan, const Buffers &buffers) {
  const Placement &placement = plan.placement;
  std::vector<LogLine> log;
  auto addBuffers = [&](int64_t DeviceBuffers::*buffer, StringRef kind, StringRef hostName,
                        StringRef remark = "") {
    for (auto [index, device] : llvm::enumerate(buffers.devices)) {
      std::string name =
          std::cmp_less(index, placement.host) ? fmt::format("CUDA{}", index) : hostName.str();
      if (device.*buffer > 0)
        log.push_back({fmt::format("{} {} buffer size", name, kind), device.*buffer, remark.str()});
    }
  };
  StringRef pinned = placement.host > 0 ? "CUDA_Host" : "CPU";
  if (placement.host > 0)
    log.push_back({"offloaded layers to GPU",
                   fmt::format("{}/{}", placement.offloadedUnits, placement.units.size())});
  addBuffers(&DeviceBuffers::model, "model", "CPU_Mapped");
  log.push_back(
      {"n_seq_max", std::to_string(plan.options.sequences),
       plan.options.isUnified && plan.options.sequences > 1 ? "they share the context" : ""});
  log.push_back({"n_ctx", std::to_string(plan.context)});
  log.push_back({"n_ctx_seq", std::to_string(plan.sequenceContext)});
  log.push_back({"n_ubatch", std::to_string(plan.ubatch)});
  log.push_back({"flash_attn", plan.usesFlashAttention ? "enabled" : "disabled"});
  addBuffers(&DeviceBuffers::output, "output", pinned);
  for (bool isWindowed : {false, true}) {
    auto isOfKind = [&](const CacheLayer &cache) { return (cache.window > 0) == isWindowed; };
    const std::vector<CacheLayer> &caches = plan.network.caches;
    if (auto first = llvm::find_if(caches, isOfKind); first != caches.end())
      addBuffers(isWindowed ? &DeviceBuffers::windowedCaches : &DeviceBuffers::fullCaches, "KV",
                 "CPU",
                 fmt::format("{}{} cells; the model has {}", isWindowed ? "SWA: " : "",
                             plan.cellsOf(*first),
                             counted(llvm::count_if(caches, isOfKind), "such layer")));
  }
  addBuffers(&DeviceBuffers::states, "RS", "CPU");
  addBuffers(&DeviceBuffers::compute, "compute", pinned);
  for (auto [index, device] : llvm::enumerate(buffers.devices))
    if (device.projector > 0)
      log.push_back({"load_hparams: model size", device.projector,
                     std::cmp_less(index, placement.host) ? "the projector, on CUDA0"
                                                          : "the projector, on the host"});
  return log;
}

} // namespace willfit::llamacpp
