// The cards that willfit knows. docs/cards.md gives the source of each figure.
#include "Device/Device.h"

#include "Support/Units.h"

namespace willfit {

std::vector<Device> builtInCards() {
  struct Row {
    StringRef name;
    StringRef product;
    int64_t nominalGb;
    int64_t totalMiB;
    int capability;
    int64_t driverMiB = UsualDriverMiB;
  };
  // Of two that differ only in their form factor, a name without one means the first.
  static constexpr auto Rows = std::to_array<Row>({
      {"t4", "Tesla T4", 16, 15360, 75},
      {"p100-16gb", "Tesla P100-PCIE-16GB", 16, 16384, 60},
      {"v100-16gb", "Tesla V100-SXM2-16GB", 16, 16384, 70, 254},
      {"v100-32gb", "Tesla V100-SXM2-32GB", 32, 32768, 70, 274},
      {"a10", "NVIDIA A10", 24, 23028, 86},
      {"a10g", "NVIDIA A10G", 24, 23028, 86},
      {"a40", "NVIDIA A40", 48, 46068, 86, 609},
      {"l4", "NVIDIA L4", 24, 23034, 89},
      {"l40", "NVIDIA L40", 48, 46068, 89, 609},
      {"l40s", "NVIDIA L40S", 48, 46068, 89, 609},
      {"a100-40gb", "NVIDIA A100-SXM4-40GB", 40, 40960, 80, 519},
      {"a100-80gb", "NVIDIA A100-SXM4-80GB", 80, 81920, 80, 869},
      {"a800-80gb", "NVIDIA A800-SXM4-80GB", 80, 81920, 80, 869},
      {"h100-80gb", "NVIDIA H100 80GB HBM3", 80, 81559, 90, 479},
      {"h100-pcie", "NVIDIA H100 PCIe", 80, 81559, 90, 582},
      {"h100-nvl", "NVIDIA H100 NVL", 94, 95830, 90, 582},
      {"h20", "NVIDIA H20", 96, 97871, 90, 1103},
      {"gh200", "NVIDIA GH200 480GB", 96, 97871, 90, 1103},
      {"h200", "NVIDIA H200", 141, 143771, 90, 614},
      {"b200", "NVIDIA B200", 180, 183359, 100, 735},
      {"b300", "NVIDIA B300 SXM6 AC", 288, 275040, 103, 926},
      {"gtx-1080-ti", "NVIDIA GeForce GTX 1080 Ti", 11, 11264, 61},
      {"rtx-2080-ti", "NVIDIA GeForce RTX 2080 Ti", 11, 11264, 75},
      {"rtx-3050-6gb", "NVIDIA GeForce RTX 3050", 6, 6144, 86},
      {"rtx-3050-8gb", "NVIDIA GeForce RTX 3050", 8, 8192, 86},
      {"rtx-3060", "NVIDIA GeForce RTX 3060", 12, 12288, 86},
      {"rtx-3060-8gb", "NVIDIA GeForce RTX 3060", 8, 8192, 86},
      {"rtx-3060-ti", "NVIDIA GeForce RTX 3060 Ti", 8, 8192, 86},
      {"rtx-3070", "NVIDIA GeForce RTX 3070", 8, 8192, 86},
      {"rtx-3070-ti", "NVIDIA GeForce RTX 3070 Ti", 8, 8192, 86},
      {"rtx-3080", "NVIDIA GeForce RTX 3080", 10, 10240, 86},
      {"rtx-3080-12gb", "NVIDIA GeForce RTX 3080", 12, 12288, 86},
      {"rtx-3080-ti", "NVIDIA GeForce RTX 3080 Ti", 12, 12288, 86},
      {"rtx-3090", "NVIDIA GeForce RTX 3090", 24, 24576, 86, 308},
      {"rtx-3090-ti", "NVIDIA GeForce RTX 3090 Ti", 24, 24564, 86},
      {"rtx-4060", "NVIDIA GeForce RTX 4060", 8, 8188, 89, 382},
      {"rtx-4060-ti-8gb", "NVIDIA GeForce RTX 4060 Ti", 8, 8188, 89, 382},
      {"rtx-4060-ti-16gb", "NVIDIA GeForce RTX 4060 Ti", 16, 16380, 89},
      {"rtx-4070", "NVIDIA GeForce RTX 4070", 12, 12282, 89},
      {"rtx-4070-super", "NVIDIA GeForce RTX 4070 SUPER", 12, 12282, 89},
      {"rtx-4070-ti", "NVIDIA GeForce RTX 4070 Ti", 12, 12282, 89},
      {"rtx-4070-ti-super", "NVIDIA GeForce RTX 4070 Ti SUPER", 16, 16376, 89},
      {"rtx-4080", "NVIDIA GeForce RTX 4080", 16, 16376, 89},
      {"rtx-4080-super", "NVIDIA GeForce RTX 4080 SUPER", 16, 16376, 89, 434},
      {"rtx-4090", "NVIDIA GeForce RTX 4090", 24, 24564, 89},
      {"rtx-5050", "NVIDIA GeForce RTX 5050", 8, 8151, 120, 486},
      {"rtx-5060", "NVIDIA GeForce RTX 5060", 8, 8151, 120, 486},
      {"rtx-5060-ti-8gb", "NVIDIA GeForce RTX 5060 Ti", 8, 8151, 120, 486},
      {"rtx-5060-ti-16gb", "NVIDIA GeForce RTX 5060 Ti", 16, 16311, 120, 486},
      {"rtx-5070", "NVIDIA GeForce RTX 5070", 12, 12227, 120, 464},
      {"rtx-5070-ti", "NVIDIA GeForce RTX 5070 Ti", 16, 16303, 120, 495},
      {"rtx-5080", "NVIDIA GeForce RTX 5080", 16, 16303, 120, 463},
      {"rtx-5090", "NVIDIA GeForce RTX 5090", 32, 32607, 120, 486},
      {"rtx-a6000", "NVIDIA RTX A6000", 48, 49140, 86, 609},
      {"rtx-6000-ada", "NVIDIA RTX 6000 Ada Generation", 48, 49140, 89, 609},
      {"rtx-pro-6000", "NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 96, 97887, 120, 640},
  });
  std::vector<Device> cards;
  cards.reserve(Rows.size());
  for (const Row &row : Rows)
    cards.push_back({row.name.str(), row.product.str(), row.totalMiB * MiB, row.driverMiB * MiB,
                     row.capability, row.nominalGb});
  return cards;
}

} // namespace willfit
