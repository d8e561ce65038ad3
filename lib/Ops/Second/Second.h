// The derivatives of backward kernels, which run when a recorded backward pass is differentiated.
//
// Each is some `Derivative::second`, and `Backward::kernel` says what its operands are. PyTorch
// writes these formulas in C++, so a temporary lives to the end of its statement, and GCC works out
// an operator's right side first. Where both sides make tensors, ours are named to fix that order.
#pragma once

#include "Ops/Operators.h"

namespace willfit::second {

// Linear.cpp
/// PyTorch has none, and raises.
extern const Derivative Missing;
/// Of a kernel that is linear in its gradient: the forward operator again, by the same indices.
extern const Derivative Adjoint;
/// The same, where that forward operator saves its input.
extern const Derivative SavingAdjoint;
/// The same, where the backward kernel saves its gradient.
extern const Derivative AdjointWithGradient;
/// The attributes of these two are the axis, and a slice's step.
extern const Derivative Slicing;
extern const Derivative Selecting;
/// The attributes are the groups, whether it is transposed, and for each spatial axis how far the
/// weight's gradient comes out longer than the weight.
extern const Derivative Convolution;

// Pointwise.cpp
/// Of ReLU and its kin, whose slope is constant between kinks.
extern const Derivative Piecewise;
extern const Derivative Tanh;
extern const Derivative Sigmoid;
extern const Derivative LogSigmoid;
extern const Derivative Elu;
extern const Derivative Gelu;
extern const Derivative TanhGelu;
extern const Derivative Softplus;
extern const Derivative Hardswish;
extern const Derivative Prelu;
/// The attributes are whether it is softmax and not its logarithm, and the axis.
extern const Derivative Softmax;
extern const Derivative SquaredError;
extern const Derivative SmoothError;
extern const Derivative BinaryEntropy;
// PyTorch writes these first derivatives out where they have to be differentiable.
void siluGradient(Backward &b);
void mishGradient(Backward &b);

// Norms.cpp
extern const Derivative BatchNorm;
extern const Derivative LayerNorm;
/// Whether a norm's first derivative is written out: it is recorded, or a statistic has a gradient.
bool isWrittenOut(const Backward &b);
void groupNormGradient(Backward &b);
void rmsNormGradient(Backward &b);

} // namespace willfit::second
