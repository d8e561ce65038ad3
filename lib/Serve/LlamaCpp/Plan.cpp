#include "Serve/LlamaCpp/Plan.h"

#include "Support/Regex.h"

#include <numeric>

namespace willfit::llamacpp {

/// The last `n_gpu_layers` units go to the GPUs, in runs as long as their shares.
static void placeUnits(const Network &network, const Options &options, Placement &placement) {
  int count = network.blocks + 1;
  placement.units.assign(count, placement.host);
  if (options.shares.empty())
    return;
  placement.offloadedUnits =
      static_cast<int>(std::min<int64_t>(options.gpuLayers.value_or(count), count));
  // llama.cpp compares in f32, which decides a unit that lies on a boundary.
  std::vector<double> sums(options.shares.size());
  std::partial_sum(options.shares.begin(), options.shares.end(), sums.begin());
  std::vector<float> ends(sums.begin(), sums.end());
  for (int index = 0; index < placement.offloadedUnits; ++index) {
    float position = static_cast<float>(index) / static_cast<float>(placement.offloadedUnits);
    placement.units[count - placement.offloadedUnits + index] = std::min(
        static_cast<int>(llvm::upper_bound(ends, position) - ends.begin()), placement.host - 1);
  }
}

static void applyOverrides(const Module &module, const Network &network, const Options &options,
                           const EngineSettings &given, Placement &placement) {
  std::vector<llvm::Regex> patterns;
  for (const TensorOverride &each : options.overrides)
    if (!patterns.emplace_back(pythonRegex(each.pattern)).isValid())
      given.reject("override_tensor", "made of regular expressions without look-arounds");
  std::vector<bool> isUsed(patterns.size());
  for (auto [tensor, device] : llvm::zip(network.tensors, placement.tensors)) {
    if (tensor.part == FileTensor::Part::Projector)
      continue;
    std::string name = fileNameOf(module, network, tensor);
    for (auto [index, pattern] : llvm::enumerate(patterns))
      if (pattern.match(name)) {
        device = options.overrides[index].gpu.value_or(placement.host);
        isUsed[index] = true;
        break;
      }
  }
  for (size_t index = 0; index < patterns.size(); ++index)
    if (!isUsed[index])
      placement.unusedOverrides.push_back(index);
}

Placement place(const Module &module, const Network &network, const Options &options,
                const EngineSettings &given) {
  Placement placement;
  placement.host = options.gpuCount();
  placeUnits(network, options, placement);
  for (const FileTensor &tensor : network.tensors) {
    int device = placement.deviceOfBlock(tensor.block);
    if (tensor.part == FileTensor::Part::Projector)
      device = !options.loadsProjector ? Absent : options.offloadsProjector ? 0 : placement.host;
    else if (tensor.part == FileTensor::Part::Input ||
             (!tensor.expertRole.empty() && tensor.block < options.hostExpertBlocks))
      device = placement.host;
    placement.tensors.push_back(device);
  }
  if (!options.overrides.empty())
    applyOverrides(module, network, options, given, placement);
  placement.isPipelined = options.gpuCount() > 1 && placement.isWhollyOffloaded() &&
                          options.splitMode == SplitMode::Layer && options.offloadsCaches &&
                          options.overrides.empty() && options.hostExpertBlocks == 0;
  return placement;
}

int64_t bytesOn(const FileTensor &tensor, bool isOnGpu) {
  constexpr int64_t RowPadding = 512;
  if (!isOnGpu || !tensor.type->isQuantized())
    return padded(tensor.bytes, isOnGpu ? 128 : 32);
  return padded(tensor.bytes +
                    tensor.type->bytesOf(padded(tensor.rowLength, RowPadding) - tensor.rowLength),
                128);
}

static bool hasKernelFor(const Network &network, const Options &options) {
  static constexpr auto HeadSizes =
      std::to_array<int64_t>({40, 64, 72, 80, 96, 112, 128, 192, 256, 320, 512, 576});
  static constexpr auto Types = std::to_array<StringRef>({"f32", "f16", "bf16", "q8_0", "q4_0"});
  bool hasTypes =
      options.release.isLean || (options.keyType == options.valueType &&
                                 llvm::is_contained(Types, options.keyType->name.lower()));
  return options.shares.empty() || llvm::all_of(network.caches, [&](const CacheLayer &cache) {
           return (hasTypes || cache.valueWidth == 0) &&
                  llvm::is_contained(HeadSizes, cache.keyHeadSize);
         });
}

Plan::Plan(const Network &network, const Options &options, const Placement &placement,
           int64_t askedContext)
    : network(network), options(options), placement(placement),
      sequenceContext(
          padded(std::max<int64_t>(padded(askedContext, CellPadding) / options.streams(), 1),
                 CellPadding)),
      batch(std::min(options.batch, askedContext)), ubatch(std::min(options.ubatch, batch)),
      tokens(padded(ubatch, options.sequences)),
      outputs(options.release.isLean && !options.givesEmbeddings && network.generates()
                  ? options.sequences
                  : tokens),
      hasFlashKernel(hasKernelFor(network, options)) {
  context = sequenceContext * options.streams();
  usesFlashAttention =
      options.flashAttention.value_or(hasFlashKernel || options.valueType->isQuantized());
  if (!usesFlashAttention)
    for (const CacheLayer &cache : network.caches)
      widestValues = std::max(widestValues, cache.valueWidth);
}

int64_t Plan::cellsOf(const CacheLayer &cache) const {
  if (cache.window == 0 || cache.window >= sequenceContext || options.keepsWholeWindows)
    return sequenceContext;
  int64_t wanted = (cache.window * (options.isUnified ? options.sequences : 1)) + ubatch;
  return padded(std::min(sequenceContext, wanted), CellPadding);
}

int64_t Plan::keyBytes(const CacheLayer &cache) const {
  return checkedMultiply(options.keyType->bytesOf(cache.keyWidth),
                         cellsOf(cache) * options.streams());
}

int64_t Plan::valueBytes(const CacheLayer &cache) const {
  int64_t width = cache.valueWidth == 0 ? 0 : std::max(cache.valueWidth, widestValues);
  return checkedMultiply(options.valueType->bytesOf(width), cellsOf(cache) * options.streams());
}

int64_t Plan::bytesOf(const RecurrentState &state) const {
  return checkedMultiply(state.elements, 4 * options.sequences);
}

} // namespace willfit::llamacpp
