// The table of optimizers. What each rule allocates is in Autograd/Updates.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

enum class UpdateRule : uint8_t {
  Sgd,
  Adam,
  SparseAdam,
  RmsProp,
  Adagrad,
  Adafactor,
  Muon,
  NAdam,
  RAdam,
  Adamax,
  Adadelta,
  Asgd,
  Rprop,
  HfAdafactor,
  Bitsandbytes,
  Torchao,
};

constexpr StringRef TorchOptim = "torch.optim";

struct OptimizerKind {
  std::string name;
  /// Those of its signature.
  StringRef parameters;
  UpdateRule rule;
  /// Its weight decay shrinks the weight, and leaves the gradient alone.
  bool isDecoupled = false;
  /// The Python package that has it.
  StringRef package = TorchOptim;

  // These are for the rules that quantize their state.
  int moments = 2;
  int stateBits = 32;
  /// The values of the table that each quantized moment carries.
  int tableSize = 0;
  bool isPaged = false;
};

/// Null if there is none.
const OptimizerKind *findOptimizer(StringRef name);

} // namespace willfit
