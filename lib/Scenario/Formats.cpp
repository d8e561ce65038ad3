#include "Scenario/Formats.h"

#include "Support/Diagnostic.h"

namespace willfit {

static std::optional<std::string> outsidePyTorch(const Settings &settings) {
  if (settings.mode == Mode::Serve || settings.isEnginePass)
    return "with `mode = serve`, where the engine decides";
  if (settings.runtime == &runtimeTensorFlow())
    return fmt::format("with `runtime = {}`", settings.runtime->name());
  return std::nullopt;
}

static bool isShardedBy(ParallelSettings::Sharding sharding, const Settings &settings) {
  return settings.parallel && settings.parallel->sharding == sharding;
}

std::optional<std::string> whereFormatIsIdle(const Settings &settings) {
  return settings.isChannelsLast ? outsidePyTorch(settings) : std::nullopt;
}

std::optional<std::string> whereScalerIsIdle(const Settings &settings) {
  if (isShardedBy(ParallelSettings::Sharding::Zero, settings))
    return "with `ZeRO`, since DeepSpeed scales the loss itself";
  return outsidePyTorch(settings);
}

bool usesChannelsLast(const Settings &settings) {
  return settings.isChannelsLast && !whereFormatIsIdle(settings);
}

bool usesGradScaler(const Settings &settings) {
  return settings.scalesGradients && settings.isTraining() && !whereScalerIsIdle(settings);
}

TensorType laidOutWeight(const TensorType &type, StringRef name, const Settings &settings) {
  using enum ParallelSettings::Sharding;
  if (!usesChannelsLast(settings))
    return type;
  if (type.rank() == 5)
    throw Failure{.id = Diag::InvalidSetting,
                  .message = fmt::format("PyTorch cannot make the weight `{}` `channels_last`, "
                                         "since `{}` has five axes",
                                         name, type.str()),
                  .hint = "leave `memory_format` out, and give the first layer "
                          "`x.contiguous(memory_format=torch.channels_last_3d)`"};
  // ZeRO makes each weight anew, as a plain view of a flat buffer.
  if (type.rank() != 4 || (isShardedBy(Zero, settings) && settings.parallel->zero.stage > 0))
    return type;
  TensorType laidOut(type.dtype, type.shape, MemoryFormat::ChannelsLast);
  if (!isShardedBy(Fsdp, settings))
    return laidOut;
  // A filter of one pixel is packed both ways, and is gathered as a plain one.
  if (laidOut.isContiguous() && settings.parallel->fsdp.version == 2)
    return type;
  if (settings.parallel->fsdp.version == 2)
    throw Failure{.id = Diag::InvalidSetting,
                  .message = fmt::format("FSDP 2 refuses the weight `{}`, which is not contiguous "
                                         "with `memory_format = channels_last`",
                                         name),
                  .hint = "`DDP` and `FSDP(..., version=1)` take it"};
  return laidOut;
}

TensorType laidOutInput(const TensorType &type, const Settings &settings) {
  if (type.rank() != 4 || !usesChannelsLast(settings))
    return type;
  return {type.dtype, type.shape, MemoryFormat::ChannelsLast};
}

} // namespace willfit
