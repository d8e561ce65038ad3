// What PyTorch's choice of kernels depends on, besides the tensors.
#pragma once

namespace willfit {

struct Target {
  /// 86 for compute capability 8.6.
  int capability = 80;
  /// 10 for PyTorch 2.10.
  int torchMinor = 10;
  /// `torch.compile` traces the Python, and some layers take another path under it.
  bool isCompiled = false;
};

} // namespace willfit
