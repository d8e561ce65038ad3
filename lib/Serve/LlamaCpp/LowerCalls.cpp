#include "Serve/LlamaCpp/Lowering.h"
#include "Serve/ServingRuntime.h"

namespace willfit::llamacpp {

Lowering::Tally Lowering::Tally::operator-(const Tally &earlier) const {
  return {pointwise - earlier.pointwise, reductions - earlier.reductions,
          products - earlier.products,   convolutions - earlier.convolutions,
          stores - earlier.stores,       copies - earlier.copies,
          others - earlier.others};
}

void Lowering::countOperations() {
  Tally tally;
  tallies.reserve(graph.operations.size() + 1);
  for (auto [index, operation] : llvm::enumerate(graph.operations)) {
    tallies.push_back(tally);
    const OpInfo &info = operation.info;
    if (operation.results.empty() || operation.operands.empty() || info.is(OpClass::Constructor))
      continue;
    if (operation.effect == Effect::Alias) {
      if (std::optional<CacheAccess> access = cacheAccessAt(graph, index))
        ++(access->isState ? tally.stores : tally.others);
    } else if (operation.effect == Effect::View) {
      tally.others += info.has(trait::Stashes);
    } else if (info.is(OpClass::Pointwise)) {
      tally.pointwise += info.name != "to" && info.name != "clone";
    } else if (info.is(OpClass::Product)) {
      ++tally.products;
    } else if (info.name == "convolution") {
      ++tally.convolutions;
    } else if (info.is(OpClass::Concatenation) || info.name == "stack" || info.name == "pad") {
      ++tally.copies;
    } else if (info.name.ends_with("norm") ||
               (info.is(OpClass::Reduction) && !info.has(trait::Ranks))) {
      ++tally.reductions;
    } else {
      ++tally.others;
    }
  }
  tallies.push_back(tally);
}

SmallVector<int, 2> Lowering::weightsIn(const Call &call) const {
  SmallVector<int, 2> weights;
  for (const Operation &operation :
       ArrayRef(graph.operations).slice(call.begin, call.end - call.begin))
    for (ValueId operand : operation.operands)
      if (operand && meanings[operand].is(Meaning::Kind::Weight) &&
          !llvm::is_contained(weights, meanings[operand].index))
        weights.push_back(meanings[operand].index);
  return weights;
}

const Operation &Lowering::lastOperation(const Call &call) const {
  size_t index = call.end - 1;
  while (index > call.begin && graph.operations[index].results.empty())
    --index;
  return graph.operations[index];
}

bool Lowering::lowerCall(const Call &call) {
  if (call.outputs.empty() || call.end <= call.begin)
    return false;
  SmallVector<ValueId, 4> inputs;
  llvm::copy_if(call.inputs, std::back_inserter(inputs),
                [&](ValueId input) { return isActive(input); });
  if (inputs.empty())
    return false;
  const Layer &layer = module.layers[call.layer];
  Tally tally = tallies[call.end] - tallies[call.begin];
  if (inputs.size() > 2 && (layer.type.contains("DeltaRule") || layer.type.contains("Scan"))) {
    lowerScan(call, inputs);
    return true;
  }
  if (tally.products > 0)
    return layer.experts > 0 && lowerExperts(call, inputs);
  ValueId output = call.outputs.front();
  if (tally.others > 0 || isActive(output) || !isPerToken(output))
    return false;
  if (tally.convolutions == 1 && tally.stores == 1 && !weightsIn(call).empty()) {
    lowerConvolution(call, inputs.front());
    return true;
  }
  if (tally.convolutions + tally.stores > 0 || tally.pointwise + tally.reductions == 0)
    return false;

  auto isSameSize = [&](ValueId a, ValueId b) { return elementsOf(a) == elementsOf(b); };
  const Operation *source = &lastOperation(call);
  if (tally.reductions == 0 && (layer.type.contains("Rot") || layer.type.contains("Rope")) &&
      std::ranges::equal(inputs, call.outputs, isSameSize)) {
    for (auto [input, turned] : llvm::zip(inputs, call.outputs))
      bind(turned,
           add({Step::Kind::Rotation, "rope", source, elementsOf(input), {operandOf(input)}}));
    return true;
  }
  if (call.outputs.size() > 1 || tally.copies > 0 || inputs.size() > 2)
    return false;
  bool keepsSize = llvm::all_of(inputs, [&](ValueId input) { return isSameSize(input, output); });
  if (tally.reductions > 0) {
    if (keepsSize)
      lowerNorm(call, inputs);
    return keepsSize;
  }
  // An activation, however it is spelt, or one that gates one half of its input by the other.
  if (inputs.size() > 1 || (!keepsSize && elementsOf(inputs.front()) != 2 * elementsOf(output)))
    return false;
  bind(output, add({keepsSize ? Step::Kind::InPlace : Step::Kind::Fresh,
                    keepsSize ? source->info.name : "glu",
                    source,
                    elementsOf(output),
                    {operandOf(inputs.front())},
                    weightsIn(call)}));
  return true;
}

/// A second input is a gate.
void Lowering::lowerNorm(const Call &call, ArrayRef<ValueId> inputs) {
  const Operation *source = &lastOperation(call);
  int64_t elements = elementsOf(inputs.front());
  bool isCentred = StringRef(module.layers[call.layer].type).contains("LayerNorm");
  Operand result = lastNorm = add({Step::Kind::Norm,
                                   isCentred ? "layer_norm" : "rms_norm",
                                   source,
                                   elements,
                                   {operandOf(inputs.front())},
                                   weightsIn(call)});
  if (inputs.size() == 2) {
    Operand gate = add({Step::Kind::InPlace, "silu", source, elements, {operandOf(inputs[1])}});
    result = add({Step::Kind::InPlace, "mul", source, elements, {result, gate}});
  }
  bind(call.outputs.front(), result);
}

/// ggml multiplies each token by its chosen experts where they lie, and neither sorts nor gathers.
bool Lowering::lowerExperts(const Call &call, ArrayRef<ValueId> inputs) {
  const Layer &layer = module.layers[call.layer];
  int64_t rows = layer.chosenExperts * network.tokens;
  ValueId output = call.outputs.front();
  int64_t width = rowLengthOf(output);
  SmallVector<int, 3> stacks;
  SmallVector<int, 3> biases;
  for (int index : weightsIn(call)) {
    const Shape &shape = graph.typeOf(module.weights[network.tensors[index].weight].value).shape;
    if (shape.size() < 2 || shape.front().value() != layer.experts)
      return false;
    (shape.size() == 3 ? stacks : biases).push_back(index);
  }
  if (stacks.size() == 1 && inputs.size() == 2 && elementsOf(output) == rows * width) {
    llvm::append_range(stacks, biases);
    bind(output, add({Step::Kind::Product,
                      "mul_mat_id",
                      &lastOperation(call),
                      elementsOf(output),
                      {operandOf(inputs[0]), operandOf(inputs[1])},
                      {stacks.begin(), stacks.end()}}));
    return true;
  }
  if (stacks.size() < 2 || stacks.size() > 3 || inputs.size() < 2 ||
      elementsOf(output) != width * network.tokens)
    return false;
  auto isDown = [&](int index) { return network.tensors[index].expertRole == "down"; };
  std::ranges::stable_partition(stacks, std::not_fn(isDown));
  int down = stacks.pop_back_val();
  auto rowsOf = [&](int index) { return network.tensors[index].elements / layer.experts / width; };
  // A converted file has the gates apart from the rest.
  if (FileTensor &both = network.tensors[stacks.front()];
      !network.isFromFile && both.expertRole == "gate_up") {
    both.elements /= 2;
    both.bytes /= 2;
    both.expertRole = "gate";
    stacks.push_back(static_cast<int>(network.tensors.size()));
    network.tensors.emplace_back(FileTensor(both)).expertRole = "up";
  }

  Operand chosen;
  Operand shares;
  for (ValueId input : inputs.drop_front())
    (isFloating(graph.typeOf(input).dtype) ? shares : chosen) = operandOf(input);
  const Operation *source = &lastOperation(call);
  auto multiply = [&](int stack, Operand input, int64_t columns) {
    Step step{Step::Kind::Product, "mul_mat_id", source, rows * columns, {input}, {stack}};
    if (chosen.index != Absent)
      step.operands.push_back(chosen);
    for (int bias : biases)
      if (network.tensors[bias].expertRole == network.tensors[stack].expertRole)
        step.weights.push_back(bias);
    return add(step);
  };
  if (shares.index != Absent)
    stepOf(shares).isEager = true;
  Step gate{stacks.size() == 1 && rowsOf(stacks.front()) == rowsOf(down) ? Step::Kind::InPlace
                                                                         : Step::Kind::Fresh,
            "glu", source, rows * rowsOf(down)};
  for (int stack : stacks)
    gate.operands.push_back(multiply(stack, viewOf(operandOf(inputs.front())), rowsOf(stack)));
  Operand result = multiply(down, add(gate), width);
  if (shares.index != Absent)
    result = add({Step::Kind::InPlace, "mul", source, rows * width, {result, viewOf(shares)}});
  result = add({Step::Kind::Fresh, "add", source, width * network.tokens, {result}});
  stepOf(result).isEager = true;
  bind(output, result);
  return true;
}

/// Each sequence's last inputs are put before its new ones.
void Lowering::lowerConvolution(const Call &call, ValueId input) {
  const Operation *source = &lastOperation(call);
  SmallVector<int, 2> weights = weightsIn(call);
  const FileTensor &filter = network.tensors[weights.front()];
  int64_t kept = filter.elements - (filter.elements / filter.rowLength);
  int state = static_cast<int>(network.states.size());
  network.states.push_back({source, blockOf(*source), kept});
  if (lastNorm.index != Absent)
    stepOf(lastNorm).isEager = true;
  Operand old = add({.kind = Step::Kind::LoadState,
                     .name = "get_rows",
                     .source = source,
                     .elementsPerSequence = kept,
                     .cache = state,
                     .isEager = true});
  Operand joined = add({.kind = Step::Kind::Fresh,
                        .name = "concat",
                        .source = source,
                        .elements = elementsOf(input),
                        .operands = {old, operandOf(input)},
                        .elementsPerSequence = kept});
  add({.kind = Step::Kind::StoreState,
       .name = "cpy",
       .source = source,
       .operands = {viewOf(joined)},
       .cache = state,
       .isEager = true});
  bind(call.outputs.front(),
       add({Step::Kind::Fresh, "ssm_conv", source, elementsOf(input), {joined}, weights}));
}

/// One kernel gives the outputs and the new state together.
void Lowering::lowerScan(const Call &call, ArrayRef<ValueId> inputs) {
  const Operation *source = &lastOperation(call);
  openLoad =
      add({.kind = Step::Kind::LoadState, .name = "get_rows", .source = source, .isEager = true});
  Step scan{Step::Kind::Fresh, "scan", source, elementsOf(call.outputs.front())};
  for (ValueId input : inputs)
    scan.operands.push_back(operandOf(input));
  if (module.layers[call.layer].type.contains("DeltaRule")) {
    for (size_t index : {0, 1}) {
      Operand &part = scan.operands[index];
      part = add({Step::Kind::Fresh, "l2_norm", source, elementsOf(inputs[index]), {part}});
      if (network.habits.repeatsDeltaHeads && elementsOf(inputs[index]) < scan.elements)
        part = add({Step::Kind::Fresh, "repeat", source, scan.elements, {part}});
    }
    for (Operand gate : ArrayRef(scan.operands).drop_front(3))
      reshapeProductUnder(gate);
  }
  scan.operands.push_back(openLoad);
  openScan = add(scan);
  for (ValueId output : call.outputs)
    bind(output, viewOf(openScan));
  for (size_t index = call.begin; index < call.end; ++index)
    if (std::optional<CacheAccess> access = cacheAccessAt(graph, index); access && access->isState)
      lowerStore(graph.operations[index]);
}

} // namespace willfit::llamacpp
