// What was measured on one of this machine's cards, in place of the usual figures.
#pragma once

#include "Support/LLVM.h"

#include <map>

namespace willfit {

struct Calibration {
  /// When, and with which PyTorch and driver: `on 2026-03-01, with ...`.
  std::string description;
  /// What a process takes outside PyTorch's allocator, once cuBLAS and cuDNN have run.
  int64_t contextBytes = 0;
  int64_t driverBytes = 0;
  int64_t blasWorkspaceBytes = 0;

  /// As shares of the bytes of a call's input, weight and output together.
  struct Shares {
    double usual = 0;
    double largest = 0;
  };
  /// By `LibraryWorkspace::kind`.
  std::map<std::string, Shares, std::less<>> workspaces = {};
  /// 10 for PyTorch 2.10.
  int torchMinor = 0;
};

} // namespace willfit
