// `willfit devices`: the table of GPUs, or this computer's.
#include "Driver/Devices.h"
#include "Driver/Command.h"
#include "Report/Table.h"
#include "Support/Text.h"

#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

std::optional<std::string> capabilityName(int capability) {
  if (capability == 0)
    return std::nullopt;
  return fmt::format("{}.{}", capability / 10, capability % 10);
}

/// In MiB unless the user says otherwise, to compare with nvidia-smi.
std::string memoryCell(std::optional<int64_t> bytes, const ReportStyle &style) {
  if (!bytes)
    return "N/A";
  return style.unit || style.isExact ? style.bytes(*bytes) : formatDigits(*bytes >> 20) + " MiB";
}

void printDocument(raw_ostream &out, function_ref<void(llvm::json::OStream &)> members) {
  llvm::json::OStream json(out, 2);
  json.object([&] {
    json.attribute("schema", 1);
    members(json);
  });
  out << '\n';
}

void printKnown(raw_ostream &out, ArrayRef<Device> devices, Format format,
                const ReportStyle &style) {
  if (format == Format::Json)
    return printDocument(out, [&](llvm::json::OStream &json) {
      json.attributeArray("devices", [&] {
        for (const Device &device : devices)
          json.object([&] {
            json.attribute("name", validUtf8(device.name));
            json.attribute("product", validUtf8(device.product));
            json.attribute("capacity_bytes", device.capacityBytes);
            json.attribute("driver_bytes", device.driverBytes);
            json.attribute("capability", capabilityName(device.capability));
          });
      });
    });
  constexpr auto Right = Table::Align::Right;
  Table table({{"Name"}, {"Product"}, {"Memory", Right}, {"Driver", Right}, {"Capability", Right}});
  for (const Device &device : devices)
    table.add({device.name, device.product, memoryCell(device.capacityBytes, style),
               memoryCell(device.driverBytes, style),
               capabilityName(device.capability).value_or("N/A")});
  table.printText(out);
}

void printLocal(raw_ostream &out, ArrayRef<LocalGpu> gpus, Format format,
                const ReportStyle &style) {
  const LocalGpu *least = nullptr;
  const LocalGpu *most = nullptr;
  for (const LocalGpu &gpu : gpus) {
    if (!gpu.usedBytes)
      continue;
    if (!least || gpu.usedBytes < least->usedBytes)
      least = &gpu;
    if (!most || gpu.usedBytes > most->usedBytes)
      most = &gpu;
  }
  auto nameOf = [](const LocalGpu &gpu) { return fmt::format("local:{}", gpu.index); };
  if (format == Format::Json)
    return printDocument(out, [&](llvm::json::OStream &json) {
      json.attributeArray("devices", [&] {
        for (const LocalGpu &gpu : gpus)
          json.object([&] {
            json.attribute("name", nameOf(gpu));
            json.attribute("product", validUtf8(gpu.product));
            json.attribute("total_bytes", gpu.totalBytes);
            json.attribute("used_bytes", gpu.usedBytes);
            json.attribute("free_bytes", gpu.freeBytes);
            json.attribute("capability", capabilityName(gpu.capability));
          });
      });
      json.attribute("least_used", least ? std::optional(nameOf(*least)) : std::nullopt);
      json.attribute("most_used", most ? std::optional(nameOf(*most)) : std::nullopt);
    });
  constexpr auto Right = Table::Align::Right;
  Table table({{"Name"},
               {"Product"},
               {"Total", Right},
               {"Used", Right},
               {"Free", Right},
               {"Capability", Right}});
  for (const LocalGpu &gpu : gpus)
    table.add({nameOf(gpu), gpu.product, memoryCell(gpu.totalBytes, style),
               memoryCell(gpu.usedBytes, style), memoryCell(gpu.freeBytes, style),
               capabilityName(gpu.capability).value_or("N/A")});
  table.printText(out);
  if (least && most)
    out << fmt::format("\nLeast used: {} ({}). Most used: {} ({}).\n", nameOf(*least),
                       memoryCell(least->usedBytes, style), nameOf(*most),
                       memoryCell(most->usedBytes, style));
  if (llvm::any_of(gpus, [](const LocalGpu &gpu) { return !gpu.freeBytes; }))
    out << "\nWhere nvidia-smi gives N/A for free memory, use `--budget` or name a device.\n";
}

struct DevicesCommand : Command {
  using Command::Command;

  FormatFlag formatFlag{line};
  StyleFlags styleFlags{line};
  const Switch &local = line.toggle("local", "Ask nvidia-smi for this computer's GPUs");

  ExitStatus run() const override {
    Format format = formatFlag.read({{"text", Format::Text}, {"json", Format::Json}});
    ReportStyle style = styleFlags.read();
    if (local) {
      printLocal(llvm::outs(), localGpus(), format, style);
      return Success;
    }
    DeviceCatalog catalog;
    if (llvm::Error error = prepareCatalog(catalog))
      throw UsageError{llvm::toString(std::move(error))};
    printKnown(llvm::outs(), catalog.all(), format, style);
    return Success;
  }
};

} // namespace

std::unique_ptr<Command> makeDevicesCommand(CommandLine &line) {
  return std::make_unique<DevicesCommand>(line);
}

} // namespace willfit
