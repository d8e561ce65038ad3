#include "Runtime/Cuda/CudaBounds.h"

#include "Device/Calibration.h"
#include "Runtime/Cuda/CompiledBounds.h"
#include "Runtime/Cuda/FullCard.h"

#include <llvm/ADT/BitVector.h>

#include <numeric>

namespace willfit {

CudaBounds::CudaBounds(const Workload &work) : GpuBounds(work) {
  // Another model loads other kernels than the calibration did.
  if (int64_t measured = work.calibration ? work.calibration->contextBytes : 0; measured > 0)
    context = {std::min(context.least, measured), measured, measured + (measured / 4)};
}

const Replay &CudaBounds::unlimited() {
  return knownExpected ? *knownExpected
                       : knownExpected.emplace(replayAllocations(work, INT64_MAX, Unknowns()));
}

const Replay &CudaBounds::limited() {
  if (knownExpected && knownExpected->reservedBytes <= room())
    return *knownExpected;
  if (!knownLimited)
    knownLimited = replayAllocations(work, room(), Unknowns());
  if (!knownLimited->hasFilledCard)
    knownExpected = knownLimited;
  return *knownLimited;
}

const Replay &CudaBounds::unlimitedAtWorst() {
  constexpr Unknowns Worst{.plans = Plans::Largest, .isWorst = true, .zeroesLate = true};
  return knownWorst ? *knownWorst : knownWorst.emplace(replayAllocations(work, INT64_MAX, Worst));
}

int64_t CudaBounds::outsideReplay() {
  if (!knownOutside)
    knownOutside = largestOverhead() + compiledCeilingMargin(work) + tuningExcess(work);
  return *knownOutside;
}

int64_t CudaBounds::largestTensor() const {
  int64_t largest = 0;
  for (const Storage &storage : work.graph.storages)
    largest = std::max(largest, storage.role > Role::Input ? work.valuation(storage.bytes) : 0);
  return largest;
}

/// Those that the backward pass does not keep anyway.
int64_t CudaBounds::keptOutputs() const {
  int64_t bytes = 0;
  if (work.keptOutputs)
    for (const Storage *output : *work.keptOutputs) {
      bool isSaved = work.memory.peakIn(phase::Backward) > 0 &&
                     llvm::any_of(work.memory.liveAfterForward, [&](StorageId id) {
                       return isOutput(work.graph.storages[id], *output);
                     });
      bytes += isSaved ? 0 : work.valuation(output->bytes);
    }
  return bytes;
}

/// How much higher the peak is if the last step's gradients live through the forward pass.
int64_t CudaBounds::lingeringGradients() const {
  if (!work.keptGradients)
    return 0;
  llvm::BitVector isCounted(work.graph.storages.size());
  int64_t live = 0;
  for (ArrayRef<StorageId> ids : {ArrayRef(work.memory.liveAfterForward), *work.keptGradients})
    for (StorageId id : ids) {
      live += isCounted[id.index] ? 0 : work.valuation(work.graph.storages[id].bytes);
      isCounted.set(id.index);
    }
  return std::max<int64_t>(live - work.peakBytes, 0);
}

int64_t CudaBounds::roomyCeiling() {
  // Larger requests can happen to pack better, so the worst unknowns need not reserve the most. A
  // real loop allocates in a slightly different order, which can strand one more segment.
  return std::max({unlimited().reservedBytes, unlimitedAtWorst().reservedBytes,
                   work.peakBytes + lingeringGradients()}) +
         largestTensor() + outsideReplay();
}

bool CudaBounds::survivesIn(int64_t capacity) {
  return work.mayFillCard &&
         survivesFullCard(work, capacity - outsideReplay(),
                          work.peakBytes + keptOutputs() + lingeringGradients() + opaqueMargins());
}

int64_t CudaBounds::lower() { return GpuBounds::lower() - compiledFloorMargin(work); }

Expectation CudaBounds::expected() {
  Replay replay = unlimited();
  const Operation *failedAt = nullptr;
  if (replay.reservedBytes > room()) {
    failedAt = limited().failedAt;
    replay = limited().hasRunOut ? replay : limited();
  }
  return {replay.allocatedBytes, replay.reservedBytes, replay.reservedBytes + expectedOverhead(),
          failedAt};
}

int64_t CudaBounds::upper() {
  int64_t enough = roomyCeiling();
  int64_t tooLittle = work.capacityBytes;
  if (enough <= work.capacityBytes)
    return work.benchmarksCudnn && choosesPlans(work.graph) ? work.capacityBytes : enough;
  if (!work.mayFillCard || !fitsAsExpected())
    return enough;
  countsOnRetries = true;
  if (survivesIn(work.capacityBytes))
    return work.capacityBytes;
  constexpr int Bisections = 4;
  for (int count = 0; count < Bisections && enough - tooLittle > 1; ++count) {
    int64_t middle = std::midpoint(tooLittle, enough);
    (survivesIn(middle) ? enough : tooLittle) = middle;
  }
  return enough;
}

// No less than the peak is ever reserved, which settles most cases without a replay.
bool CudaBounds::fitsAsExpected() { return work.peakBytes <= room() && !limited().hasRunOut; }

bool CudaBounds::fitsAtWorst() {
  int64_t forReplay = work.capacityBytes - outsideReplay() - largestTensor();
  return (work.peakBytes <= forReplay && unlimitedAtWorst().reservedBytes <= forReplay &&
          roomyCeiling() <= work.capacityBytes) ||
         (survivesIn(work.capacityBytes) && fitsAsExpected());
}

std::vector<int64_t> CudaBounds::reservedOverStep() { return traceReserved(work, room()); }

std::vector<Allowance> CudaBounds::allowances() {
  std::string calibrate = work.calibration ? "" : "willfit calibrate";
  std::vector<Allowance> all = GpuBounds::allowances();
  all.front().removedBy = calibrate;
  int64_t held = keptOutputs() + lingeringGradients() + opaqueMargins();
  all.insert(all.end(),
             {{"kept_output", "the last output, kept until the next replaces it", keptOutputs(),
               "--keep-output no"},
              {"kept_gradients", "the last gradients, kept through the forward pass",
               lingeringGradients(), "--zero-grad after_step"},
              {"rnn_reserve", "a larger reserve in cuDNN's recurrent layers", opaqueMargins()},
              {"compiler", "other choices by the compiler", compiledCeilingMargin(work)},
              {"tuning", "Inductor's timing of kernels", tuningExcess(work)}});
  if (llvm::any_of(work.graph.operations, [](const Operation &each) { return each.workspace; }))
    all.push_back({"workspaces", "larger workspaces in cuDNN or cuFFT",
                   unlimitedAtWorst().reservedBytes - unlimited().reservedBytes - held,
                   choosesPlans(work.graph) ? calibrate : ""});
  if (work.benchmarksCudnn && choosesPlans(work.graph))
    all.push_back({"cudnn_benchmark", "the trial of cuDNN's plans in whatever is free",
                   work.capacityBytes - roomyCeiling(), "--cudnn-benchmark=False"});
  return all;
}

std::vector<std::string> CudaBounds::assumptions() const {
  const Target &target = work.target;
  std::string release = fmt::format("PyTorch 2.{} on compute capability {}.{}", target.torchMinor,
                                    target.capability / 10, target.capability % 10);
  std::vector<std::string> said{
      work.compiled ? fmt::format("{}, with the compiler of 2.10 and {}cudnn.benchmark.", release,
                                  work.benchmarksCudnn ? "" : "no ")
                    : fmt::format("Eager execution of {}, with {}.", release,
                                  work.benchmarksCudnn
                                      ? "cudnn.benchmark, and no torch.compile or CUDA graphs"
                                      : "no torch.compile, CUDA graphs or cudnn.benchmark")};
  if (work.compiled)
    llvm::append_range(said, compiledAssumptions(work));
  llvm::append_range(said, GpuBounds::assumptions());
  if (work.calibration)
    said.emplace_back("The context and the workspaces are as calibrated on this card.");
  if (choosesPlans(work.graph))
    said.emplace_back("A convolution takes a workspace by its kind, and does without one that does "
                      "not fit.");
  if (countsOnRetries)
    said.emplace_back(
        "The ceiling counts on the allocator to give back its cache when the card is full.");
  return said;
}

} // namespace willfit
