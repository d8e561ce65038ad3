// How much of a device a step takes: at least, as expected, and at most. docs/gpu.md has the
// meaning and source of each constant.
#pragma once

#include "Device/AllocatorOptions.h"
#include "IR/Target.h"
#include "Memory/Accounting.h"
#include "Runtime/Compile/CompileOptions.h"

namespace willfit {

/// What one GPU runs, at given values of the batch and dims, and the room that it has.
struct Workload {
  const Graph &graph;
  ArrayRef<MemoryEvent> events;
  const MemoryAccount &memory;
  SizeContext::Valuation &valuation;
  /// Under `valuation`, unlike that of `memory`.
  int64_t peakBytes;

  Target target;
  AllocatorOptions allocator;
  int64_t capacityBytes = 0;
  /// The part of the capacity that the driver keeps.
  int64_t driverBytes = 0;
  /// How many GPUs there are in each group that this one communicates with.
  SmallVector<int64_t, 5> groups = {};

  /// Unless the scenario says otherwise, a real loop may keep the model's outputs until the next
  /// replace them, and its gradients until just before the next backward pass.
  std::optional<SmallVector<const Storage *, 1>> keptOutputs = {};
  std::optional<ArrayRef<StorageId>> keptGradients = {};
  /// Null if it runs eagerly.
  const CompileOptions *compiled = nullptr;
  bool benchmarksCudnn = false;
  /// The capacity is one that the allocator runs into, and all of its requests are among the
  /// events.
  bool mayFillCard = false;
  /// Null unless the card was measured.
  const struct Calibration *calibration = nullptr;
};

struct Expectation {
  int64_t allocatedBytes = 0;
  int64_t reservedBytes = 0;
  /// With what lies outside the framework's allocator.
  int64_t totalBytes = 0;
  /// Where the run is out of memory, if it is and that is at an operation.
  const Operation *failedAt = nullptr;
};

/// One unknown's part of what lies between the expected figure and the ceiling.
struct Allowance {
  /// As JSON has it.
  StringRef key;
  std::string what;
  int64_t bytes = 0;
  /// The flags or the command that would remove it; empty if nothing would.
  std::string removedBy = {};
};

/// This class counts the tensors and nothing else.
class Bounds {
public:
  explicit Bounds(const Workload &work) : work(work) {}
  virtual ~Bounds() = default;

  virtual int64_t lower() { return work.peakBytes; }
  virtual Expectation expected() { return {work.peakBytes, work.peakBytes, work.peakBytes}; }
  virtual int64_t upper() { return work.peakBytes; }
  /// A search asks these two often, so a runtime may answer them by a shortcut.
  virtual bool fitsAsExpected() { return expected().totalBytes <= work.capacityBytes; }
  virtual bool fitsAtWorst() { return fitsAsExpected() && upper() <= work.capacityBytes; }

  /// The most that has been reserved so far, at the start of a step and after each of its events,
  /// in the expected run. Empty if nothing is reserved beyond the tensors.
  virtual std::vector<int64_t> reservedOverStep() { return {}; }
  /// Each at its largest, the firmest first. They may add up to more or less than the ceiling has.
  virtual std::vector<Allowance> allowances() { return {}; }
  /// Sentences, for the report.
  virtual std::vector<std::string> assumptions() const { return {}; }

protected:
  const Workload &work;
};

} // namespace willfit
