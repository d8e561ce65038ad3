// What the recurrent layers share with the runtimes' fused kernels for them.
#pragma once

#include "Ops/Core/Instance.h"
#include "Ops/Operators.h"

namespace willfit {

/// The value of each is its number of gates.
enum class Cell : uint8_t { Simple = 1, Gated = 3, LongShort = 4 };

struct RecurrentState {
  Tensor hidden;
  /// An LSTM's alone.
  Tensor cell;
};

struct CellWeights {
  Tensor inputWeight;
  Tensor hiddenWeight;
  Tensor inputBias;
  Tensor hiddenBias;
  Tensor projection;

  CellWeights(const Instance &self, StringRef suffix) {
    auto find = [&](StringRef name) { return self.weight(name.str() + suffix.str()); };
    inputWeight = find("weight_ih");
    hiddenWeight = find("weight_hh");
    inputBias = find("bias_ih");
    hiddenBias = find("bias_hh");
    projection = find("weight_hr");
  }
  Tensor fromInput(const Tensor &input) const { return ops::linear(input, inputWeight, inputBias); }
  Tensor fromHidden(const Tensor &hidden) const {
    return ops::linear(hidden, hiddenWeight, hiddenBias);
  }
};

inline Cell cellOf(const Instance &self) { return static_cast<Cell>(self.kind->variant); }

struct RecurrentPass {
  Tensor output;
  RecurrentState last;
  /// The output of each step, which PyTorch holds until the layer's other direction is done too.
  SmallVector<Tensor> steps = {};
};

inline Size recurrentWidth(const Arguments &own) {
  return own.has("proj_size") && own.size("proj_size") > 0 ? own.size("proj_size")
                                                           : own.size("hidden_size");
}

/// The cost of a kernel whose first operand is [time, batch, features], and that multiplies by
/// each matrix among its operands from `first` to `last` at every step.
int64_t recurrentCost(const OperationTypes &types, size_t first, size_t last);

} // namespace willfit
