#include "Driver/Measure/Bench.h"

#include "Driver/Files.h"
#include "Driver/GgufModels.h"
#include "Driver/Measure/Plan.h"
#include "Export/Export.h"
#include "Hub/Hub.h"
#include "Support/Encoding.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Process.h>

namespace willfit::measure {

/// The profiler keeps every operator of every token in the host's memory.
static constexpr int64_t MostFollowedTokens = 64;

std::optional<int64_t> Outcome::figure(StringRef key) const {
  auto found = figures.find(key);
  return found == figures.end() ? std::nullopt : std::optional(found->second);
}

Bench::Bench(Workspace &workspace, const ModelOptions &model, const Settings &asked)
    : settings(asked), workspace(workspace),
      failing(fmt::format("cannot measure `{}`", model.inputs.front())) {
  if (std::string refusal = whyNotRunnable(asked); !refusal.empty())
    throw UsageError{failing + ": " + refusal};
  if (StringRef need = whatNeedsTransformers(asked); !need.empty())
    findConfig(model, need);
  if (!asked.runtime->hasDeviceMemory())
    return;
  Machine machine = probeMachine(asked.device ? asked.device->name : "", failing);
  if (machine.gpu) {
    settings.torchMinor = machine.torchMinor;
    moveTo(*machine.gpu);
    return;
  }
  settings.runtime = &runtimeCpu();
  notes.push_back(machine.whyNoGpu +
                  ", so this ran on the CPU, and the prediction is that of `--runtime cpu`.");
}

void Bench::findConfig(const ModelOptions &model, StringRef need) {
  std::string path = hubNameOf(model.inputs.front());
  if (StringRef(path).split('@').first.contains('/'))
    path = llvm::expectedToOptional(hub::resolve(path, hub::Reach::Cache)).value_or(path);
  path = hub::findConfig(path).value_or(path);
  if (!StringRef(path).ends_with_insensitive(".json") || !llvm::sys::fs::is_regular_file(path) ||
      !StringRef(decodeText(readInput(path))).contains("\"model_type\""))
    throw UsageError{fmt::format("{}: {} is run in transformers' own model, so name a Hugging Face "
                                 "`config.json`, its folder or a model on the Hub",
                                 failing, need)};
  configPath = path;
  llvm::SmallString<128> absolute(path);
  if (model.remoteCode == RemoteCode::Trusted && !llvm::sys::fs::make_absolute(absolute))
    trustedFolder = llvm::sys::path::parent_path(absolute).str();
}

void Bench::moveTo(const Gpu &found) {
  gpu = found;
  Device card{"cuda:0", found.product, found.usableBytes, 0, found.capability};
  if (found.listed) {
    card.name = fmt::format("local:{}", found.listed->index);
    card.capacityBytes = *found.listed->freeBytes;
  } else {
    notes.emplace_back("nvidia-smi does not give this card's memory, so the context is not "
                       "measured, and no limit counts it.");
  }
  workspace.devices.amend(card);
  std::optional<Device> named = std::exchange(settings.device, card);
  if (named && !StringRef(named->name).starts_with("local:")) {
    int64_t room = named->capacityBytes - named->driverBytes;
    if (room < card.capacityBytes)
      settings.budget = std::min(room, settings.budget.value_or(room));
    if (named->product != card.product)
      notes.push_back(fmt::format(
          "This machine's {} stood in for `{}`, {}.", card.product, named->name,
          room < card.capacityBytes ? "held to that card's memory" : "and has less memory"));
  }
  for (StringRef name : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"})
    if (std::string set = llvm::sys::Process::GetEnv(name).value_or("");
        !set.empty() && set != settings.allocatorText)
      notes.push_back(fmt::format("{} was not passed on; `--allocator` sets it.", name));
}

std::optional<int64_t> Bench::limitBytes() const {
  Capacity room = settings.capacity();
  bool isWholeCard = gpu && room.bytes == settings.device->capacityBytes;
  return room.bytes == 0 || isWholeCard ? std::nullopt : std::optional(room.bytes);
}

void Bench::writeModel(const PythonJob &job, const Analysis &analysis) const {
  std::optional<std::string> text =
      configPath.empty() ? exportToPyTorch(workspace, analysis) : decodeText(readInput(configPath));
  if (!text)
    throw UsageError{failing + ": " + firstError(workspace.diagnostics)};
  writeOutput(job.pathOf(configPath.empty() ? "exported.py" : "config.json"),
              [&](raw_ostream &out) { out << *text; });
}

static std::string textOf(const llvm::json::Object &object, StringRef key) {
  return object.getString(key).value_or("").str();
}

static Outcome readOutcome(const llvm::json::Object &result, ArrayRef<Moment> predicted) {
  Outcome outcome{textOf(result, "torch")};
  if (const llvm::json::Object *figures = result.getObject("figures"))
    for (const auto &[key, value] : *figures)
      outcome.figures[key.str()] = value.getAsInteger().value_or(0);
  if (const llvm::json::Object *found = result.getObject("shortage"))
    outcome.shortage = {textOf(*found, "memory"), textOf(*found, "phase"),
                        textOf(*found, "message")};
  outcome.wereEventsCompared = result.get("difference") != nullptr;
  if (const llvm::json::Object *difference = result.getObject("difference")) {
    if (int64_t index = difference->getInteger("predicted").value_or(-1);
        index >= 0 && index < std::ssize(predicted))
      outcome.predicted = predicted[index];
    if (const llvm::json::Object *event = difference->getObject("measured"))
      outcome.measured = {textOf(*event, "phase"), event->getInteger("size").value_or(0),
                          event->getInteger("live").value_or(0), textOf(*event, "where")};
  }
  return outcome;
}

Outcome Bench::launch(const Analysis &analysis, bool followsEvents, StringRef snapshotPath) const {
  PythonJob job;
  writeModel(job, analysis);
  std::vector<Moment> predicted =
      followsEvents ? predictedMoments(analysis) : std::vector<Moment>();
  llvm::json::Object plan = planOf(analysis, predicted);
  plan["device"] = gpu ? "cuda" : "cpu";
  plan["uuid"] = gpu ? gpu->chosenUuid : "";
  plan["free_bytes"] = gpu && gpu->listed ? gpu->listed->freeBytes : std::nullopt;
  plan["limit_bytes"] = limitBytes();
  plan["follows_events"] = followsEvents;
  plan["saves_snapshot"] = !snapshotPath.empty();
  plan["trusted_folder"] = validUtf8(trustedFolder);
  std::optional<llvm::json::Object> result = perform(job, "run", std::move(plan), failing);
  if (!result)
    return {.shortage = Shortage{"host", "", "the system killed the process"}};
  if (!snapshotPath.empty())
    writeOutput(snapshotPath,
                [&](raw_ostream &out) { out << job.contentsOf("snapshot").value_or(""); });
  Outcome outcome = readOutcome(*result, predicted);
  std::optional<int64_t> taken = outcome.figure(gpu ? "process_bytes" : "peak_bytes");
  if (!outcome.shortage && taken && limitBytes() && taken > limitBytes())
    outcome.shortage = {"budget", "", ""};
  return outcome;
}

Outcome Bench::run(const Analysis &analysis, StringRef snapshotPath) const {
  // A CUDA graph is replayed without the allocator, which then has no events to compare.
  bool isHidden = settings.compiles() && settings.compile->options.usesCudaGraphs;
  return launch(analysis, !gpu || (!isHidden && settings.newTokens <= MostFollowedTokens),
                snapshotPath);
}

Outcome Bench::attempt(const Analysis &analysis) const { return launch(analysis, false, ""); }

} // namespace willfit::measure
