#include "Driver/Measure/Machine.h"

#include "Driver/Devices.h"
#include "Driver/Files.h"
#include "Driver/Status.h"
#include "Support/Diagnostic.h"

namespace willfit::measure {

std::optional<llvm::json::Object> perform(const PythonJob &job, StringRef name,
                                          llvm::json::Object plan, StringRef failing) {
  std::string python = requirePython();
  writeOutput(job.pathOf("plan.json"),
              [&](raw_ostream &out) { out << llvm::json::Value(std::move(plan)); });
  PythonJob::Ending ending =
      job.call(python, "_measure.jobs", {name.str()}, PythonJob::CurrentFolder::Hidden);
  if (ending.wasKilled)
    return std::nullopt;
  llvm::Expected<llvm::json::Value> result =
      llvm::json::parse(job.contentsOf("result.json").value_or(""));
  if (result && result->getAsObject())
    return std::move(*result->getAsObject());
  llvm::consumeError(result.takeError());
  job.reportFailure(python, ending, failing);
}

/// PyTorch's UUID lacks nvidia-smi's `GPU-`.
static std::optional<LocalGpu> findListed(StringRef uuid) try {
  for (const LocalGpu &gpu : localGpus())
    if (!uuid.empty() && StringRef(gpu.uuid).ends_with_insensitive(uuid) && gpu.totalBytes &&
        gpu.freeBytes && !gpu.hasMigInstances)
      return gpu;
  return std::nullopt;
} catch (const Failure &) {
  return std::nullopt;
}

static std::string uuidOf(StringRef device) {
  int index = 0;
  if (device.consume_front("local:") && !device.getAsInteger(10, index))
    for (const LocalGpu &gpu : localGpus())
      if (gpu.index == index && !gpu.hasMigInstances)
        return gpu.uuid;
  return "";
}

Machine probeMachine(StringRef device, StringRef failing) {
  std::string uuid = uuidOf(device);
  std::optional<llvm::json::Object> answer =
      perform(PythonJob(), "probe", llvm::json::Object{{"uuid", uuid}}, failing);
  if (!answer)
    throw UsageError{fmt::format("{}: Python was killed as it loaded PyTorch", failing)};
  Machine machine{.torch = answer->getString("torch").value_or("").str(),
                  .whyNoGpu = answer->getString("no_gpu").value_or("").str()};
  StringRef version = machine.torch;
  if (!version.consume_front("2.") || version.consumeInteger(10, machine.torchMinor))
    throw UsageError{fmt::format("{}: willfit follows PyTorch 2, not {}", failing, machine.torch)};
  if (const llvm::json::Object *gpu = answer->getObject("gpu"))
    machine.gpu = {gpu->getString("product").value_or("").str(),
                   static_cast<int>(gpu->getInteger("capability").value_or(0)),
                   gpu->getInteger("total_bytes").value_or(0),
                   findListed(gpu->getString("uuid").value_or("")), uuid};
  return machine;
}

} // namespace willfit::measure
