#include "Analysis/Floors.h"

#include "Analysis/Verdict.h"

#include <llvm/ADT/BitVector.h>

namespace willfit {

static int64_t sumAfterForward(const Analysis &analysis,
                               function_ref<int64_t(const Storage &)> share) {
  int64_t bytes = 0;
  for (StorageId id : analysis.worst().memory.liveAfterForward)
    bytes += share(analysis.worst().graph().storages[id]);
  return bytes;
}

int64_t residentBytes(const Analysis &analysis, Role role) {
  return sumAfterForward(analysis, [&](const Storage &storage) {
    return storage.role == role ? storage.bytes.value() : 0;
  });
}

int64_t bytesApartFromUpdate(const Analysis &analysis) {
  return sumAfterForward(analysis, [](const Storage &storage) {
    return storage.role <= Role::Saved ? storage.bytes.value() : 0;
  });
}

int64_t gradientBytes(const Analysis &analysis) {
  const Rank &rank = analysis.worst();
  if (!rank.training)
    return 0;
  llvm::BitVector isCounted(rank.graph().storages.size());
  int64_t bytes = 0;
  for (StorageId id : rank.training->gradients) {
    bytes += isCounted[id.index] ? 0 : rank.graph().storages[id].bytes.value();
    isCounted.set(id.index);
  }
  return bytes;
}

static int64_t narrowed(int64_t bytes, DType dtype, int bits) {
  int present = info(dtype).bits;
  return bytes / present * std::min(bits, present);
}

int64_t weightBytesIn(const Analysis &analysis, int bits) {
  return narrowed(residentBytes(analysis, Role::Parameter), analysis.mainDType(), bits);
}

int64_t stateBytesIn(const Analysis &analysis, int bits) {
  const Graph &graph = analysis.worst().graph();
  return sumAfterForward(analysis, [&](const Storage &storage) {
    return storage.role == Role::OptimizerState
               ? narrowed(storage.bytes.value(), graph.typeOf(storage.firstValue).dtype, bits)
               : 0;
  });
}

bool isWorthSampling(const Analysis &analysis) {
  return 3 * analysis.specialization->copiedParts.size() > 2 * analysis.module().layers.size();
}

/// Each block that was left out would hold what the sampled ones do. One of those may be running,
/// and another fetched ahead, so the least of them counts.
static double leftOutAtPeak(const Module &module, const Rank &rank) {
  IdVector<LayerId, int64_t> held(module.layers.size());
  for (StorageId id : rank.memory.liveAtPeak) {
    const Storage &storage = rank.graph().storages[id];
    for (CallId call = storage.call; call; call = module.calls[call].caller)
      held[module.calls[call].layer] += storage.bytes.value();
  }
  double bytes = 0;
  for (const Sample &sample : module.samples) {
    int64_t least = INT64_MAX;
    for (LayerId block : sample.blocks)
      least = std::min(least, held[block]);
    bytes += static_cast<double>(least) * static_cast<double>(sample.others);
  }
  return bytes;
}

bool isSampleTooLarge(const Analysis &sampled) {
  // A compiler weighs the whole graph, and may treat some blocks otherwise.
  constexpr double TrustedShare = 0.98;
  // A pipeline would deal the blocks out differently.
  if (!sampled.isComplete || sampled.module().samples.empty() ||
      (sampled.settings.parallel && sampled.settings.parallel->stages > 1))
    return false;
  double peak = static_cast<double>(sampled.worst().memory.peakBytes) +
                (TrustedShare * leftOutAtPeak(sampled.module(), sampled.worst()));
  auto capacity = static_cast<double>(sampled.settings.capacity().bytes);
  return peak > capacity || !hasRoomForPeak(sampled, static_cast<int64_t>(peak));
}

} // namespace willfit
