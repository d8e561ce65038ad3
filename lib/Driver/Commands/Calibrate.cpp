// `willfit calibrate`: this machine's card, measured for later verdicts.
#include "Driver/Calibrations.h"
#include "Driver/Command.h"
#include "Driver/Devices.h"
#include "Driver/Files.h"
#include "Driver/Measure/Machine.h"
#include "Support/Text.h"

#include <llvm/Support/Chrono.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Path.h>

namespace willfit {
namespace {

constexpr StringRef CannotCalibrate = "cannot calibrate";

llvm::json::Object measureCard(StringRef device) {
  measure::Machine machine = measure::probeMachine(device, CannotCalibrate);
  if (!machine.gpu)
    throw UsageError{fmt::format("{}: {}", CannotCalibrate, machine.whyNoGpu)};
  const measure::Gpu &gpu = *machine.gpu;
  std::string driver = localDriverVersion();
  if (!gpu.listed || driver.empty())
    throw UsageError{fmt::format("{}: nvidia-smi does not give the memory and the driver of {}",
                                 CannotCalibrate, gpu.product)};
  if (llvm::errs().is_displayed())
    (llvm::errs() << "willfit: measuring " << printable(gpu.product) << '\n').flush();
  std::optional<llvm::json::Object> entry = measure::perform(
      PythonJob(), "calibrate",
      llvm::json::Object{{"uuid", gpu.chosenUuid}, {"free_bytes", gpu.listed->freeBytes}},
      CannotCalibrate);
  if (!entry)
    throw UsageError{fmt::format("{}: the system killed Python", CannotCalibrate)};
  int64_t total = *gpu.listed->totalBytes;
  llvm::sys::TimePoint<> now = std::chrono::system_clock::now();
  (*entry)["product"] = validUtf8(gpu.listed->product);
  (*entry)["date"] = llvm::formatv("{0:%Y-%m-%d}", now).str();
  (*entry)["driver"] = driver;
  (*entry)["total_bytes"] = total;
  // nvidia-smi rounds its total to a MiB.
  (*entry)["driver_bytes"] = std::max<int64_t>(total - gpu.usableBytes, 0);
  return std::move(*entry);
}

void storeCalibrations(const CalibrationFile &file, StringRef path) {
  // A failure here is reported by the write.
  std::ignore = llvm::sys::fs::create_directories(llvm::sys::path::parent_path(path));
  writeOutput(path, [&](raw_ostream &out) { file.print(out); });
}

void printCalibratedAsJson(ArrayRef<CalibratedCard> cards, StringRef path) {
  llvm::json::OStream json(llvm::outs(), 2);
  json.object([&] {
    json.attribute("schema", 1);
    json.attribute("file", validUtf8(path));
    json.attributeArray("cards", [&] {
      for (const CalibratedCard &card : cards) {
        llvm::json::Object entry = *card.stored.getAsObject();
        std::string why = whyStale(card);
        entry["stale"] = why.empty() ? std::nullopt : std::optional(why);
        json.value(std::move(entry));
      }
    });
  });
  llvm::outs() << '\n';
}

void printCalibrated(raw_ostream &out, const CalibratedCard &card, const ReportStyle &style) {
  const Calibration &measured = card.measured;
  printBold(out, printable(card.product));
  out << ", calibrated " << printable(measured.description) << '\n';
  if (std::string why = whyStale(card); !why.empty())
    out << "  It is stale, and is not used: " << printable(why) << ".\n";
  Table table({{}, {"", Table::Align::Right}});
  table.add({"context", style.bytes(measured.contextBytes)});
  table.add({"driver's share", style.bytes(measured.driverBytes)});
  table.add({"cuBLAS's workspace", style.bytes(measured.blasWorkspaceBytes)});
  table.add({"cuDNN's workspaces", counted(std::ssize(measured.workspaces), "kind")});
  table.printText(out, 2);
}

struct CalibrateCommand : Command {
  using Command::Command;

  FormatFlag formatFlag{line};
  StyleFlags styleFlags{line};
  const Flag &device = line.flag("device", "local[:N]", "The card of this machine to measure");
  const Switch &list = line.toggle("list", "Show the stored calibrations, and measure nothing");
  const Flag &remove = line.flag("remove", "GPU|local[:N]", "Forget this card's calibration");

  ExitStatus run() const override {
    Format format = formatFlag.read({{"text", Format::Text}, {"json", Format::Json}});
    ReportStyle style = styleFlags.read();
    if (int{list} + int{isGiven(remove)} + int{isGiven(device)} > 1)
      throw UsageError{"give only one of `--device`, `--list` and `--remove`"};
    std::string path = calibrationsPath();
    if (path.empty())
      throw UsageError{"calibration is off, or there is no home to keep it in; name a file in "
                       "WILLFIT_CALIBRATION"};
    // A file that cannot be kept whole is refused before anything is measured.
    CalibrationFile file = readCalibrations(path);
    ArrayRef<CalibratedCard> shown = file.all();
    std::string done = shown.empty() ? "There are no calibrations in" : "They are kept in";
    if (isGiven(remove)) {
      std::string product = productToRemove(file);
      file.remove(product);
      storeCalibrations(file, path);
      shown = {};
      done = fmt::format("Removed {} from", product);
    } else if (!list) {
      llvm::json::Value entry = measureCard(chosenCard());
      // Another card may have been calibrated meanwhile.
      file = readCalibrations(path);
      shown = file.put(entry);
      storeCalibrations(file, path);
      done = "Verdicts for this card now use these figures, from";
    }
    if (format == Format::Json) {
      printCalibratedAsJson(shown, path);
      return Success;
    }
    for (const CalibratedCard &card : shown)
      printCalibrated(llvm::outs(), card, style);
    llvm::outs() << printable(fmt::format("{} `{}`.", done, path)) << '\n';
    return Success;
  }

  static Device findCard(StringRef name) {
    DeviceCatalog catalog;
    if (llvm::Error error = prepareCatalog(catalog))
      throw UsageError{llvm::toString(std::move(error))};
    return catalog.find(name);
  }

  std::string chosenCard() const {
    if (!isGiven(device))
      return "";
    if (!StringRef(device).starts_with_insensitive("local"))
      throw UsageError{
          fmt::format("`--device` must be `local` or `local:N` here, not `{}`", device.getValue())};
    return findCard(device).name;
  }

  std::string productToRemove(const CalibrationFile &file) const {
    const CalibratedCard *card = file.find(remove);
    card = card ? card : file.find(findCard(remove).product);
    if (!card)
      throw UsageError{fmt::format("`{}` has no calibration; `--list` shows those that there are",
                                   remove.getValue())};
    return card->product;
  }
};

} // namespace

std::unique_ptr<Command> makeCalibrateCommand(CommandLine &line) {
  return std::make_unique<CalibrateCommand>(line);
}

} // namespace willfit
