// The bounds of PyTorch on an NVIDIA GPU, from replays of the step through the allocator.
#pragma once

#include "Runtime/Cuda/Replay.h"
#include "Runtime/GpuBounds.h"

namespace willfit {

class CudaBounds : public GpuBounds {
public:
  explicit CudaBounds(const Workload &work);

  int64_t lower() override;
  Expectation expected() override;
  int64_t upper() override;
  bool fitsAsExpected() override;
  bool fitsAtWorst() override;
  std::vector<int64_t> reservedOverStep() override;
  std::vector<Allowance> allowances() override;
  std::vector<std::string> assumptions() const override;

private:
  int64_t room() const { return work.capacityBytes - expectedOverhead(); }
  /// The expected run on this card.
  const Replay &limited();
  /// The expected run and the worst, on a card that never fills.
  const Replay &unlimited();
  const Replay &unlimitedAtWorst();
  /// The ceiling on such a card.
  int64_t roomyCeiling();
  /// Whether the worst run gets by on a card of this size, though it would reserve more.
  bool survivesIn(int64_t capacity);

  /// All that the ceiling has beside the allocator's segments.
  int64_t outsideReplay();
  int64_t largestTensor() const;
  int64_t keptOutputs() const;
  int64_t lingeringGradients() const;

  std::optional<Replay> knownExpected;
  std::optional<Replay> knownLimited;
  std::optional<Replay> knownWorst;
  std::optional<int64_t> knownOutside;
  /// Set by `upper`.
  bool countsOnRetries = false;
};

} // namespace willfit
