#include "Driver/Snapshots.h"

#include "Driver/Devices.h"
#include "Driver/Files.h"
#include "Snapshot/Pickle.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>

namespace willfit {

static bool hasPickleExtension(StringRef path) {
  return path.ends_with_insensitive(".pickle") || path.ends_with_insensitive(".pkl");
}

static bool namesPickle(StringRef operand) {
  if (hasPickleExtension(operand))
    return true;
  if (operand == "-" || !llvm::sys::fs::is_regular_file(operand))
    return false;
  auto mapped = llvm::MemoryBuffer::getFile(operand, false, /*RequiresNullTerminator=*/false);
  return mapped && snapshot::isPickle((*mapped)->getBuffer());
}

static std::unique_ptr<snapshot::Snapshot> parseSnapshot(StringRef name, StringRef bytes) try {
  return std::make_unique<snapshot::Snapshot>(bytes);
} catch (const snapshot::ReadError &error) {
  throw UsageError{fmt::format("cannot read `{}`: {}", name, error.message)};
}

/// A file is mapped and not read, since it can be far past the limit on text.
static std::unique_ptr<snapshot::Snapshot> loadSnapshot(StringRef path, StringRef name) {
  if (path == "-" || !llvm::sys::fs::is_regular_file(path))
    return parseSnapshot(name, readInput(path));
  auto mapped = llvm::MemoryBuffer::getFile(path, false, /*RequiresNullTerminator=*/false);
  if (!mapped)
    throw UsageError{fmt::format("cannot read `{}`: {}", path, mapped.getError().message())};
  return parseSnapshot(name, (*mapped)->getBuffer());
}

SnapshotFlag::SnapshotFlag(CommandLine &line)
    : flag(line.flag("snapshot", "FILE", "A PyTorch memory snapshot, to set beside the model")) {}

std::optional<std::string> SnapshotFlag::read(const ModelFlags &models) const {
  std::vector<std::string> paths = models.operands();
  std::erase_if(paths, std::not_fn(namesPickle));
  if (isGiven(flag))
    paths.push_back(flag);
  if (paths.size() > 1)
    throw UsageError{
        fmt::format("name one snapshot at a time, not `{}` and `{}`", paths[0], paths[1])};
  if (isGiven(flag) && flag == "-" && llvm::is_contained(models.operands(), "-"))
    throw UsageError{"standard input can hold the model or the snapshot, but not both"};
  return paths.empty() ? std::nullopt : std::optional(paths.front());
}

static std::optional<snapshot::Card> cardOf(const std::optional<Device> &device,
                                            std::optional<int64_t> budget) {
  if (device)
    return snapshot::Card{device->name, device->capacityBytes};
  return budget ? std::optional(snapshot::Card{"", *budget}) : std::nullopt;
}

static std::optional<snapshot::Card> cardOfFlags(const ModelOptions &options) {
  std::optional<Device> device;
  std::optional<int64_t> budget;
  for (const SettingFlag &flag : options.settings) {
    if (flag.name == "device") {
      DeviceCatalog catalog;
      if (llvm::Error error = prepareCatalog(catalog))
        throw UsageError{llvm::toString(std::move(error))};
      device = catalog.find(flag.value);
    } else if (flag.name == "budget") {
      budget = parseBytes(flag.value);
      if (budget.value_or(0) <= 0)
        throw UsageError{fmt::format("`--budget` takes a size, as in 24GiB, not `{}`", flag.value)};
    } else {
      throw UsageError{fmt::format("`{}` is for a model; name one beside the snapshot", flag.flag)};
    }
  }
  if (!options.scenario.empty())
    throw UsageError{"`--scenario` is for a model; name one beside the snapshot"};
  return cardOf(device, budget);
}

SnapshotSession::SnapshotSession(const std::string &path, const ModelFlags &models,
                                 const OutputFlag &output, DiagnosticOptions reporting)
    : options(models.readBeside(path)),
      outputPath(output.read(options.inputs.empty() ? "" : options.inputs.front())),
      session(options, std::move(reporting)) {
  refuseToOverwrite(outputPath, path, "the snapshot");
  std::optional<snapshot::Card> card = options.inputs.empty() ? cardOfFlags(options) : std::nullopt;
  std::string name = session.nameOf(path).str();
  std::unique_ptr<snapshot::Snapshot> recorded = loadSnapshot(path, name);
  if (!options.inputs.empty()) {
    document = session.load(options.inputs.front());
    session.analyze(*document);
    dropVerdicts(*document);
    session.collect(*document);
    for (const std::unique_ptr<Analysis> &analysis : document->analyses)
      card = card ? card : cardOf(analysis->settings.device, analysis->settings.budget);
  }
  study.emplace(name, std::move(recorded), card);
  if (document)
    for (const std::unique_ptr<Analysis> &analysis : document->analyses)
      study->compare(*analysis, session.sources);
}

void refusePickle(StringRef name, StringRef bytes) {
  if (!snapshot::isPickle(bytes) && !hasPickleExtension(name))
    return;
  parseSnapshot(name, bytes);
  if (name == "-")
    throw UsageError{"standard input is a memory snapshot, not a model; `willfit report --snapshot "
                     "-` reads it"};
  throw UsageError{fmt::format("`{}` is a memory snapshot, not a model; `willfit report` and "
                               "`willfit timeline` read it, alone or beside a model",
                               name)};
}

} // namespace willfit
