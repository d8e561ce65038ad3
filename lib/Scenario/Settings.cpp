#include "Scenario/Settings.h"

#include "Support/Text.h"

namespace willfit {

StringRef nameOf(Mode mode) { return ModeNames[static_cast<size_t>(mode)]; }
StringRef nameOf(ZeroGrad when) { return ZeroGradNames[static_cast<size_t>(when)]; }
StringRef nameOf(KeepOutput span) { return KeepOutputNames[static_cast<size_t>(span)]; }
StringRef nameOf(Attention kernel) { return AttentionNames[static_cast<size_t>(kernel)]; }

std::string OptimizerSettings::argumentText() const {
  return joinMapped(arguments,
                    [](const auto &each) { return fmt::format("{}={}", each.first, each.second); });
}

void OptimizerSettings::fuse() {
  llvm::erase_if(arguments,
                 [](const auto &each) { return each.first == "foreach" || each.first == "fused"; });
  arguments.emplace_back("fused", "True");
  text = fmt::format("{}({})", name, argumentText());
  enabled.erase("foreach");
  enabled.insert("fused");
  this->foreach = false;
}

/// Under FSDP's mixed precision the model runs in `param_dtype`, and only the shards keep `dtype`.
Capacity Settings::capacity() const {
  // A budget is for the process, which the driver's own memory is no part of.
  if (device && (!budget || *budget >= device->capacityBytes - device->driverBytes))
    return {device->capacityBytes, device->driverBytes};
  return {budget.value_or(0)};
}

void Settings::setParallel(std::optional<ParallelSettings> layout) {
  parallel = std::move(layout);
  if (parallel && parallel->parameterDType && !parallel->shardDType)
    parallel->shardDType = std::exchange(dtype, parallel->parameterDType).value_or(DType::F32);
}

} // namespace willfit
