// CUDA's fused recurrent cells, and cuDNN's stacks of them.
#include "Ops/Networks/Recurrent.h"
#include "Ops/Second/Second.h"
#include "Runtime/Cuda/CudaKernels.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using namespace ops;

static constexpr Derivative ByOneKernel{saves::Inputs | Saves{0, 0b1111}, rules::contiguous,
                                        &second::Missing};
static constexpr Derivative FusedGates{saves::input(2) | saves::result(1) | saves::result(2),
                                       rules::contiguous};

/// CUDA's cells keep their gates in one workspace: four of the hidden size for an LSTM, five for a
/// GRU.
RecurrentState CudaKernels::fusedCell(Instance &layer, const Tensor &given,
                                      const RecurrentState &previous) const {
  Cell kind = cellOf(layer);
  if (kind == Cell::Simple)
    return {};
  Tensor input = given;
  RecurrentState state = previous;
  CellWeights weights(layer, "");
  AutocastScope cast(Cast::Lower, {&input, &state.hidden, &state.cell, &weights.inputWeight,
                                   &weights.hiddenWeight, &weights.inputBias, &weights.hiddenBias});
  Tensor fromInput = matmul(input, transpose(weights.inputWeight));
  Tensor fromHidden = matmul(state.hidden, transpose(weights.hiddenWeight));
  TensorType hidden(input.dtype(), state.hidden.shape());
  SmallVector<TensorType, 3> types{
      hidden, {input.dtype(), {input.size(0), hidden.shape[1] * (kind == Cell::Gated ? 5 : 4)}}};
  if (state.cell)
    types.push_back(hidden);
  SmallVector<Tensor, 3> results =
      Kernel({"fused_cell", OpClass::Opaque, &FusedGates},
             {fromInput, fromHidden, state.cell, state.cell ? Tensor() : state.hidden,
              weights.inputBias, weights.hiddenBias})
          .makeAll(types);
  return {results[0], state.cell ? results[2] : Tensor()};
}

/// The reserve's numbers for each step, sample and hidden unit: five to seven are reported.
static constexpr int64_t ReservePerUnit = 6;
static constexpr int8_t ReserveMarginParts = 6;

/// Its operands are the input, the two states, and then the weights.
static constexpr OpInfo CudnnStack{.name = "cudnn_rnn",
                                   .derivative = &ByOneKernel,
                                   .cast = Cast::Lower,
                                   .cost = [](const OperationTypes &types) {
                                     return recurrentCost(types, 3, types.operandCount() - 1);
                                   }};

RecurrentPass CudaKernels::fusedStack(Instance &layer, const Tensor &given,
                                      const RecurrentState &initial) const {
  Tensor input = given;
  RecurrentState state = initial;
  const Arguments &own = layer.hyperparameters;
  Builder &builder = layer.builder();
  SmallVector<Tensor> weights(llvm::make_second_range(layer.weights));
  llvm::SaveAndRestore isAlwaysF16(
      builder.modes.autocast, builder.modes.autocast ? std::optional(DType::F16) : std::nullopt);
  llvm::SaveAndRestore isUncached(builder.modes.cachesCasts, false);
  SmallVector<Tensor *> cast{&input, &state.hidden, &state.cell};
  llvm::append_range(cast, llvm::make_pointer_range(weights));
  AutocastScope scope(CudnnStack.cast, cast);
  requireSameDType(input, weights.front(), layer.typeName());
  Size rows = input.size(0) * input.size(1);
  Size passes = state.hidden.size(0);
  // The scope points into `weights`, which must not move.
  SmallVector<Tensor> operands{contiguous(input), state.hidden, state.cell};
  llvm::append_range(operands, weights);
  bool keepsReserve = layer.isTraining() && builder.modes.gradEnabled;
  Size gates =
      TensorType(input.dtype(), {rows, own.size("hidden_size") * layer.kind->variant}).bytes();
  SmallVector<Tensor, 3> results =
      Kernel(CudnnStack, operands)
          .workspace({.expected = gates, .largest = 2 * gates, .isOptional = false})
          .makeAll({{input.dtype(),
                     {input.size(0), input.size(1),
                      recurrentWidth(own) * (own.flag("bidirectional") ? 2 : 1)}},
                    {input.dtype(), state.hidden.shape()},
                    {input.dtype(), state.cell ? state.cell.shape() : Shape{0}},
                    {input.dtype(),
                     keepsReserve ? ReservePerUnit * rows * own.size("hidden_size") * passes : 0}});
  builder.storageOf(results[3]).marginParts = ReserveMarginParts;
  if (keepsReserve)
    builder.addCaveat("cuDNN keeps an opaque reserve for a recurrent layer's backward pass. Its "
                      "size here is an estimate, and the bounds allow for that.");
  return {results[0], {results[1], state.cell ? results[2] : Tensor()}};
}

} // namespace willfit
