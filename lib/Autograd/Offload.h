// Saved tensors that wait in host memory, and come back ahead of their use.
#pragma once

#include "IR/Builder.h"
#include "Scenario/Settings.h"

namespace willfit {

struct HostTraffic {
  int64_t peakBytes = 0;
  /// In both directions, over one micro-batch.
  int64_t movedBytes = 0;
};

class Offloader {
public:
  /// One storage in host memory. It lives while any node that saved it does.
  struct Copy;

  /// Without `hasHost`, the step is in host memory already.
  Offloader(Builder &builder, const std::optional<OffloadSettings> &settings, bool hasHost,
            Diagnostics &diagnostics);

  void beginForward();
  /// Null if the tensor stays on the device.
  std::shared_ptr<Copy> send(const Tensor &tensor, CallId savedBy, bool isCheckpointInput);
  Tensor fetch(Copy &copy, const TensorType &type);

  HostTraffic traffic;

private:
  void bringBack(Copy &copy);

  Builder &builder;
  const std::optional<OffloadSettings> &settings;
  bool hasHost;
  IdVector<LayerId, char> isEligible;
  /// In the order in which they were sent; the backward pass wants them in reverse.
  std::vector<std::weak_ptr<Copy>> sent;
  llvm::DenseMap<uint32_t, std::weak_ptr<Copy>> byStorage;
  std::shared_ptr<int64_t> hostBytes = std::make_shared<int64_t>();
};

} // namespace willfit
