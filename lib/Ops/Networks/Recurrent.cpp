// RNN, LSTM, GRU and their cells.
//
// On the CPU an LSTM is one oneDNN call for each layer and direction. Every other recurrent layer
// is a loop of cells over an input projection that is computed for all steps at once.
#include "Ops/Networks/Recurrent.h"

#include "Ops/Networks/Packing.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

using namespace ops;

RecurrentState Kernels::fusedCell(Instance &, const Tensor &, const RecurrentState &) const {
  return {};
}

RecurrentPass Kernels::fusedStack(Instance &, const Tensor &, const RecurrentState &) const {
  return {};
}

int64_t recurrentCost(const OperationTypes &types, size_t first, size_t last) {
  int64_t weights = 0;
  for (size_t index = first; index <= last; ++index)
    if (SmallVector<int64_t> weight = types.operand(index); weight.size() == 2)
      weights += saturatedProduct(weight);
  SmallVector<int64_t> input = types.operand(0);
  return saturatedProduct({input[0], input[1], weights});
}

namespace {

/// One step. `projected` is the sum of the two projections, or for a GRU the input's.
RecurrentState step(Cell kind, const Tensor &projected, const RecurrentState &state,
                    const CellWeights &weights) {
  if (kind == Cell::Simple)
    return {unary("tanh", projected), {}};
  if (kind == Cell::Gated) {
    SmallVector<Tensor, 3> input = unsafeChunk(projected, 3, 1);
    SmallVector<Tensor, 3> hidden = unsafeChunk(weights.fromHidden(state.hidden), 3, 1);
    Tensor reset = unary("sigmoid", addInPlace(hidden[0], input[0]), true);
    Tensor update = unary("sigmoid", addInPlace(hidden[1], input[1]), true);
    Tensor candidate = unary("tanh", input[2] + mulInPlace(hidden[2], reset), true);
    return {addInPlace(mulInPlace(state.hidden - candidate, update), candidate), {}};
  }
  SmallVector<Tensor, 3> gates = unsafeChunk(projected, 4, 1);
  for (auto [index, gate] : llvm::enumerate(gates))
    unary(index == 2 ? "tanh" : "sigmoid", gate, true);
  Tensor written = gates[0] * gates[2];
  Tensor cell = addInPlace(gates[1] * state.cell, written);
  written = {};
  Tensor hidden = gates[3] * unary("tanh", cell);
  if (weights.projection)
    hidden = matmul(hidden, transpose(weights.projection));
  return {hidden, cell};
}

/// All but a GRU project the hidden state first, and add the input's projection to it at once.
RecurrentState stepFrom(Cell kind, function_ref<Tensor()> project, const RecurrentState &state,
                        const CellWeights &weights) {
  if (kind == Cell::Gated)
    return step(kind, project(), state, weights);
  Tensor gates = weights.fromHidden(state.hidden);
  addInPlace(gates, project());
  return step(kind, gates, state, weights);
}

/// `projected` is replaced by this direction's input projection.
RecurrentPass loopOverSteps(Cell kind, const Tensor &input, Tensor &projected, RecurrentState state,
                            const CellWeights &weights, bool isReversed) {
  projected = weights.fromInput(input);
  SmallVector<Tensor, 3> steps = unbind(projected, 0);
  if (isReversed)
    std::ranges::reverse(steps);
  SmallVector<Tensor> outputs;
  for (const Tensor &each : steps) {
    state = stepFrom(kind, [&] { return each; }, state, weights);
    outputs.push_back(state.hidden);
  }
  if (isReversed)
    std::ranges::reverse(outputs);
  return {{}, state, outputs};
}

/// What oneDNN's `rnn_utils` lays out for training: gates, states and their gradients, each region
/// starting on a page, with rows padded to a cache line and kept off multiples of 256.
Size workspaceBytes(const Tensor &input, Size hidden) {
  int64_t width = info(input.dtype()).bits / 8;
  auto row = [](Size elements, int64_t bytes) {
    Size padded = ceilDiv(elements, 64 / bytes) * (64 / bytes);
    return (padded % 256 == 0 ? padded + 64 / bytes : padded) * bytes;
  };
  Size stepRows = input.size(0) * input.size(1);
  Size stateRows = 2 * (input.size(0) + 1) * input.size(1);
  Size widest = std::max(input.size(2), hidden);
  Size total = 0;
  for (Size region :
       {stepRows * row(4 * hidden, width), stepRows * row(hidden, width),
        stateRows * row(widest, width), stateRows * row(widest, width),
        stateRows * row(widest, width), stateRows * hidden * width, stateRows * row(widest, 4),
        stateRows * row(widest, 4), stateRows * hidden * 4})
    total += ceilDiv(region, 4096) * 4096;
  return total;
}

/// oneDNN computes every gradient, in f32, whether or not it is needed.
constexpr Derivative FusedLstm{
    saves::Inputs | Saves{0, 0b1111}, [](Backward &b) {
      SmallVector<TensorType, 7> types;
      for (size_t index = 0; index < b.needed.size(); ++index)
        types.emplace_back(
            DType::F32,
            ArrayRef(b.inputType(index).shape).take_front(index == 3 || index == 4 ? 1 : 3));
      b.gradients = b.kernel().makeAll(types);
    }};

RecurrentPass fusedLstm(Tensor input, RecurrentState state, CellWeights weights) {
  Builder &builder = input.builder();
  if (!weights.inputBias) {
    weights.hiddenBias = zeros(builder, weights.hiddenWeight.dtype(), weights.hiddenWeight.shape());
    weights.inputBias = zeros(builder, weights.inputWeight.dtype(), weights.inputWeight.shape());
  }
  AutocastScope cast(Cast::Lower,
                     {&input, &weights.inputWeight, &weights.hiddenWeight, &weights.inputBias,
                      &weights.hiddenBias, &state.hidden, &state.cell},
                     AutocastScope::OfKernel);
  requireSameDType(input, weights.inputWeight, "LSTM");
  Size hidden = state.hidden.size(-1);
  TensorType last(input.dtype(), state.hidden.shape());
  SmallVector<TensorType, 4> types{
      {input.dtype(), {input.size(0), input.size(1), hidden}}, last, last};
  if (builder.modes.gradEnabled) {
    types.emplace_back(DType::U8, workspaceBytes(input, hidden));
    builder.addCaveat("An LSTM keeps an opaque library workspace for the backward pass. Its size "
                      "here follows oneDNN 3.7; other versions and cuDNN differ.");
  }
  SmallVector<Tensor, 3> results =
      Kernel({.name = "lstm",
              .derivative = &FusedLstm,
              .cast = Cast::Lower,
              .cost = [](const OperationTypes &given) { return recurrentCost(given, 1, 2); }},
             {input, weights.inputWeight, weights.hiddenWeight, weights.inputBias,
              weights.hiddenBias, state.hidden, state.cell})
          .makeAll(types);
  return {results[0], {results[1], results[2]}};
}

std::string suffixOf(int64_t layer, int direction) {
  return fmt::format("_l{}{}", layer, direction ? "_reverse" : "");
}

/// The given state, checked, or else zeros. `leading` are its axes before the features.
RecurrentState initialState(Instance &self, const Arguments &a, ArrayRef<Size> leading,
                            int missingAxis) {
  const Arguments &own = self.hyperparameters;
  bool hasCell = cellOf(self) == Cell::LongShort;
  SmallVector<Tensor> parts;
  if (a.has("hx"))
    parts = hasCell ? a.tensors("hx") : SmallVector<Tensor>{a.tensor("hx")};
  if (hasCell && a.has("hx") && parts.size() != 2)
    a.reject("hx", "an LSTM's state is the pair `(h, c)`", Diag::TypeMismatch);
  parts.resize(2);
  DType dtype = tensorOrPackedData(a, "input").dtype();
  for (int index = 0; index <= static_cast<int>(hasCell); ++index) {
    Shape shape(leading);
    shape.push_back(index == 0 ? recurrentWidth(own) : own.size("hidden_size"));
    Tensor &part = parts[index];
    if (!part) {
      bool sharesZeros = index == 1 && !own.takes("num_layers");
      part = sharesZeros ? parts[0] : zeros(self.builder(), dtype, shape);
      continue;
    }
    if (missingAxis >= 0)
      shape.erase(shape.begin() + missingAxis);
    requireShape(part, shape, index == 0 ? "the hidden state" : "the cell state");
    if (missingAxis >= 0)
      part = unsqueeze(part, missingAxis);
  }
  return {parts[0], parts[1]};
}

Object stateObject(RecurrentState state, int addedAxis) {
  for (Tensor *part : {&state.hidden, &state.cell})
    if (*part && addedAxis >= 0)
      *part = squeeze(*part, addedAxis);
  return state.cell ? Object::tuple({state.hidden, state.cell}) : state.hidden;
}

Object runCell(Instance &self, Arguments &a) {
  int addedAxis = a.input().rank() == 1 ? 0 : -1;
  Tensor input = addedAxis == 0 ? unsqueeze(a.input(), 0) : a.input();
  RecurrentState state = initialState(self, a, input.size(0), addedAxis);
  if (RecurrentState next = input.kernels().fusedCell(self, input, state); next.hidden)
    return stateObject(std::move(next), addedAxis);
  CellWeights weights(self, "");
  return stateObject(
      stepFrom(cellOf(self), [&] { return weights.fromInput(input); }, state, weights), addedAxis);
}

/// `input` has time first.
RecurrentPass runStack(Instance &self, Tensor input, const RecurrentState &initial) {
  const Arguments &own = self.hyperparameters;
  bool isFused = cellOf(self) == Cell::LongShort && own.size("proj_size") == 0 &&
                 (input.dtype() == DType::F32 || input.dtype() == DType::BF16);
  Tensor packed = input = isFused ? contiguous(input) : input;
  std::array<SmallVector<Tensor, 3>, 2> states;
  std::array<SmallVector<Tensor>, 2> last;
  if (!isFused) {
    states[0] = unbind(initial.hidden, 0);
    states[1] = initial.cell ? unbind(initial.cell, 0) : SmallVector<Tensor, 3>(states[0].size());
  }
  int64_t layers = own.integer("num_layers");
  SmallVector<Tensor, 2> outputs;
  for (int64_t layer = 0; layer < layers; ++layer) {
    // oneDNN's loop keeps the last layer's outputs until the states are stacked.
    outputs.clear();
    SmallVector<Tensor> steps;
    Tensor projected;
    bool isBidirectional = own.flag("bidirectional");
    for (int direction = 0; direction <= static_cast<int>(isBidirectional); ++direction) {
      CellWeights weights(self, suffixOf(layer, direction));
      size_t index = last[0].size();
      RecurrentPass pass =
          isFused ? fusedLstm(input, {select(initial.hidden, 0), select(initial.cell, 0)}, weights)
                  : loopOverSteps(cellOf(self), input, projected,
                                  {states[0][index], states[1][index]}, weights, direction == 1);
      outputs.push_back(isFused ? pass.output : stack(pass.steps, 0, input.size(0)));
      steps.append(pass.steps);
      last[0].push_back(pass.last.hidden);
      last[1].push_back(pass.last.cell);
    }
    input = isBidirectional ? cat(outputs, -1) : outputs[0];
    if (!isFused) {
      outputs.clear();
      steps.clear();
      projected = {};
    }
    if (layer + 1 < layers)
      input = dropout(input, own.real("dropout"), self.isTraining());
  }
  Tensor hidden = stack(last[0], 0);
  return {input, {hidden, initial.cell ? stack(last[1], 0) : Tensor()}};
}

/// One direction of one layer. Each step is a slice of the projection, and so has a gradient as
/// large as all of it.
RecurrentPass loopOverPacked(Cell kind, const Tensor &data, int64_t steps, RecurrentState state,
                             const CellWeights &weights, bool isReversed) {
  Tensor projected = weights.fromInput(data);
  Size batch = state.hidden.size(0);
  SmallVector<Tensor> outputs;
  for (int64_t left = steps; left > 0; --left) {
    state = stepFrom(kind, [&] { return narrow(projected, 0, batch); }, state, weights);
    outputs.push_back(state.hidden);
  }
  Tensor output = cat(outputs, 0);
  if (isReversed)
    return {output, state};
  // The sequences end at different steps, so their last states are joined.
  return {output, {cat(state.hidden, 0), state.cell ? cat(state.cell, 0) : Tensor()}};
}

RecurrentPass runPackedStack(Instance &self, Tensor data, int64_t steps,
                             const RecurrentState &initial) {
  const Arguments &own = self.hyperparameters;
  SmallVector<Tensor, 3> hiddens = unbind(initial.hidden, 0);
  SmallVector<Tensor, 3> cells =
      initial.cell ? unbind(initial.cell, 0) : SmallVector<Tensor, 3>(hiddens.size());
  size_t index = 0;
  for (int64_t layer = 0; layer < own.integer("num_layers"); ++layer) {
    if (layer > 0)
      data = dropout(data, own.real("dropout"), self.isTraining());
    SmallVector<Tensor, 2> outputs;
    for (int direction = 0; direction <= static_cast<int>(own.flag("bidirectional")); ++direction) {
      RecurrentPass pass = loopOverPacked(cellOf(self), data, steps, {hiddens[index], cells[index]},
                                          {self, suffixOf(layer, direction)}, direction == 1);
      outputs.push_back(pass.output);
      hiddens[index] = pass.last.hidden;
      cells[index++] = pass.last.cell;
    }
    data = outputs.size() > 1 ? cat(outputs, -1) : outputs[0];
  }
  Tensor hidden = stack(hiddens, 0);
  return {data, {hidden, initial.cell ? stack(cells, 0) : Tensor()}};
}

Object runPacked(Instance &self, Arguments &a, PackedSequence packed) {
  const Arguments &own = self.hyperparameters;
  requireRank(packed.data, 2, 2, "the data of a packed sequence");
  auto reordered = [](const RecurrentState &state, const Tensor &indices) {
    return RecurrentState{reorderBatch(state.hidden, 1, indices),
                          reorderBatch(state.cell, 1, indices)};
  };
  Size passes = own.size("num_layers") * (own.flag("bidirectional") ? 2 : 1);
  RecurrentState initial = initialState(self, a, {passes, packed.batch()}, -1);
  if (a.has("hx"))
    initial = reordered(initial, packed.sortedIndices);
  RecurrentPass result = packed.data.kernels().fusedStack(
      self, reshape(packed.data, {packed.steps(), packed.batch(), packed.data.size(1)}), initial);
  if (result.output)
    result.output = flatten(result.output, 0, 1);
  else
    result = runPackedStack(self, packed.data, packed.steps().pin(), initial);
  packed.data = result.output;
  return Object::tuple(
      {packed.object(), stateObject(reordered(result.last, packed.unsortedIndices), -1)});
}

Object runSequence(Instance &self, Arguments &a) {
  if (std::optional<PackedSequence> packed = PackedSequence::from(a["input"]))
    return runPacked(self, a, *packed);
  const Arguments &own = self.hyperparameters;
  bool isBatchFirst = own.flag("batch_first");
  bool isBatched = a.input().rank() == 3;
  Tensor input = isBatched ? a.input() : unsqueeze(a.input(), isBatchFirst ? 0 : 1);
  if (isBatchFirst)
    input = transpose(input, 0, 1);
  if (input.size(0) == 0)
    fail(Diag::InvalidSize, "`{}` needs at least one step, but gets {}", self.typeName(),
         a.input().str());
  Size passes = own.size("num_layers") * (own.flag("bidirectional") ? 2 : 1);
  RecurrentState initial = initialState(self, a, {passes, input.size(1)}, isBatched ? -1 : 1);
  RecurrentPass result = input.kernels().fusedStack(self, input, initial);
  if (!result.output)
    result = runStack(self, input, initial);
  if (isBatchFirst)
    result.output = transpose(result.output, 0, 1);
  if (!isBatched)
    result.output = squeeze(result.output, isBatchFirst ? 0 : 1);
  return Object::tuple({result.output, stateObject(result.last, isBatched ? -1 : 1)});
}

void declareCell(Instance &self, const std::string &suffix, Size inputWidth) {
  const Arguments &own = self.hyperparameters;
  Size gates = own.positive("hidden_size") * self.kind->variant;
  self.parameter("weight_ih" + suffix, {gates, inputWidth});
  self.parameter("weight_hh" + suffix, {gates, recurrentWidth(own)});
  if (own.flag("bias")) {
    self.parameter("bias_ih" + suffix, gates);
    self.parameter("bias_hh" + suffix, gates);
  }
  if (recurrentWidth(own) != own.size("hidden_size"))
    self.parameter("weight_hr" + suffix, {recurrentWidth(own), own.size("hidden_size")});
}

void declareRecurrentLayers(Instance &self) {
  const Arguments &own = self.hyperparameters;
  own.probability("dropout");
  if (own.has("proj_size") &&
      (own.size("proj_size") < 0 || own.size("proj_size") >= own.positive("hidden_size")))
    own.reject("proj_size", "`proj_size` must be smaller than `hidden_size`, and not negative");
  constexpr int64_t MostLayers = 1000;
  if (own.positive("num_layers") > MostLayers)
    own.reject("num_layers",
               fmt::format("a recurrent stack may have {} layers at most", MostLayers),
               Diag::LimitExceeded);
  int directions = own.flag("bidirectional") ? 2 : 1;
  for (int64_t layer = 0; layer < own.integer("num_layers"); ++layer)
    for (int direction = 0; direction < directions; ++direction)
      declareCell(self, suffixOf(layer, direction),
                  layer == 0 ? own.positive("input_size") : recurrentWidth(own) * directions);
}

} // namespace

void registerRecurrent(Registry &registry) {
  struct Entry {
    StringRef name;
    Cell cell;
  };
  constexpr std::array<Entry, 3> Entries{
      {{"RNN", Cell::Simple}, {"LSTM", Cell::LongShort}, {"GRU", Cell::Gated}}};
  constexpr StringRef Nonlinearity = "nonlinearity='tanh'|'relu', ";
  registry.describe("Recurrent layers",
                    "They return `(output, h)`, or `(output, (h, c))` for an LSTM. Time is the "
                    "first axis unless `batch_first` is set. On CUDA each is one cuDNN call. On "
                    "the CPU, `RNN` and `GRU` run a cell for each "
                    "step; `LSTM` is one kernel, with a workspace in training.");
  for (auto [name, cell] : Entries)
    registry.layer(
        fmt::format("{}(input_size=_, hidden_size, num_layers=1, {}bias=True, batch_first=False, "
                    "dropout=0.0, bidirectional=False, {}device=None, dtype=None)",
                    name, cell == Cell::Simple ? Nonlinearity : "",
                    cell == Cell::LongShort ? "proj_size=0, " : ""),
        {.declare = declareRecurrentLayers,
         .forward = runSequence,
         .inputs = "(input, hx=None)",
         .widths = {{"input_size"}},
         .ranks = {2, 3},
         .variant = static_cast<int>(cell)});
  registry.describe("Recurrent layers", "One step. They return `h`, or `(h, c)` for an LSTM cell.");
  for (auto [name, cell] : Entries)
    registry.layer(
        fmt::format("{}Cell(input_size=_, hidden_size, bias=True, {}device=None, dtype=None)", name,
                    cell == Cell::Simple ? Nonlinearity : ""),
        {.declare =
             [](Instance &self) {
               declareCell(self, "", self.hyperparameters.positive("input_size"));
             },
         .forward = runCell,
         .inputs = "(input, hx=None)",
         .widths = {{"input_size"}},
         .ranks = {1, 2},
         .variant = static_cast<int>(cell)});
}

} // namespace willfit
