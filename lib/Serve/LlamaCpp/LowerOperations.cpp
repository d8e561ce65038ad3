#include "IR/Structure.h"
#include "Serve/LlamaCpp/Lowering.h"
#include "Serve/ServingRuntime.h"
#include "Support/Diagnostic.h"

namespace willfit::llamacpp {

Network lowerNetwork(const Module &module) { return Lowering(module).run(); }

Lowering::Lowering(const Module &module)
    : module(module), graph(module.forward), blockOfLayer(listTensors(module, network)),
      lengthSymbol(module.sizes.findSymbol(LengthDim)), meanings(graph.values.size()),
      contents(graph.storages.size()) {
  for (auto [index, tensor] : llvm::enumerate(network.tensors))
    meanings[module.weights[tensor.weight].value] = {.kind = Meaning::Kind::Weight,
                                                     .index = static_cast<int>(index)};
}

Network Lowering::run() {
  if (!lengthSymbol)
    fail(Diag::InvalidSetting, "llama.cpp runs language models, whose input has a dim `{}`",
         LengthDim);
  network.tokens = std::max<int64_t>(module.sizes.symbols()[*lengthSymbol].size.value(), 1);
  const Call &root = module.calls[RootCall];
  for (ValueId input : root.inputs)
    if (isFloating(graph.typeOf(input).dtype) && isPerToken(input))
      bind(input, add({Step::Kind::Lookup, "inp_embd", &lastOperation(root), elementsOf(input)}));
  countOperations();
  size_t next = 1;
  for (size_t index = root.begin; index < root.end;) {
    while (next < module.calls.size() && module.calls[CallId(next)].begin < index)
      ++next;
    if (next == module.calls.size() || module.calls[CallId(next)].begin > index)
      lower(index++);
    else if (const Call &call = module.calls[CallId(next++)]; lowerCall(call))
      index = call.end;
  }
  finish();
  selectOutputs(network);
  return std::move(network);
}

void Lowering::finish() {
  auto logits = llvm::find_if(module.outputs, [&](ValueId value) { return isActive(value); });
  if (logits == module.outputs.end())
    fail(Diag::Unsupported, "no output of this model follows from its tokens in a way that "
                            "llama.cpp could compute");
  network.result = operandOf(*logits).index;
  network.vocabulary = rowLengthOf(*logits);
  network.width = network.steps.front().elements / network.tokens;
  // The families whose every layer has a window are run without it.
  if (!network.isFromFile &&
      llvm::all_of(network.caches, [](const CacheLayer &cache) { return cache.window > 0; }))
    for (CacheLayer &cache : network.caches)
      cache.window = 0;

  for (const Step &step : network.steps)
    if (step.kind == Step::Kind::Lookup && !step.weights.empty())
      if (FileTensor &table = network.tensors[step.weights.front()]; table.block == Absent)
        table.part = FileTensor::Part::Input;
  for (Step &step : network.steps) {
    if (step.kind != Step::Kind::Product || step.weights.empty())
      continue;
    if (FileTensor tied = network.tensors[step.weights.front()];
        tied.part == FileTensor::Part::Input) {
      tied.part = FileTensor::Part::Output;
      tied.original = std::exchange(step.weights.front(), std::ssize(network.tensors));
      network.tensors.push_back(tied);
    }
  }
}

Lowering::Meaning Lowering::meaningOf(ValueId value) const {
  if (!value)
    return {};
  const Meaning &own = meanings[value];
  return own.is(Meaning::Kind::Constant) ? contents[graph.values[value].storage] : own;
}

int64_t Lowering::elementsOf(ValueId value) const {
  int64_t elements = 1;
  for (Size size : graph.typeOf(value).shape)
    elements = checkedMultiply(elements, size.value());
  return elements;
}

int64_t Lowering::rowLengthOf(ValueId value) const {
  const Shape &shape = graph.typeOf(value).shape;
  return shape.empty() ? 1 : std::max<int64_t>(shape.back().value(), 1);
}

bool Lowering::isPerToken(ValueId value) const {
  return llvm::any_of(graph.typeOf(value).shape, [&](Size size) {
    return lengthSymbol && module.sizes.dependsOn(size, *lengthSymbol);
  });
}

int Lowering::blockOf(const Operation &operation) const {
  return blockOfLayer[module.calls[operation.call].layer];
}

Operand Lowering::add(Step step) {
  network.steps.push_back(std::move(step));
  return {static_cast<int>(network.steps.size()) - 1};
}

void Lowering::lower(size_t index) {
  const Operation &operation = graph.operations[index];
  if (operation.results.empty() || operation.operands.empty())
    return;
  if (operation.effect == Effect::View || operation.effect == Effect::Alias) {
    std::optional<CacheAccess> access = cacheAccessAt(graph, index);
    if (!access)
      lowerView(operation);
    else if (access->isState)
      lowerStore(operation);
    else
      lowerAppend(operation, access->axis, access->window);
    return;
  }
  if (!lowerCacheUse(operation))
    lowerPlain(operation);
  if (operation.effect == Effect::Overwrite)
    contents[graph.values[operation.results.front()].storage] = meanings[operation.results.front()];
}

/// Axes that are only folded or reordered around whole rows are ggml's own layout.
void Lowering::lowerView(const Operation &operation) {
  ValueId base = operation.operands.front();
  Meaning meaning = meaningOf(base);
  // The parts are made contiguous, all in one tensor.
  if (operation.info.name == "unbind" && meaning.is(Meaning::Kind::Active))
    meaning.operand =
        add({Step::Kind::Fresh, "cont", &operation, elementsOf(base), {meaning.operand}});
  for (ValueId result : operation.results) {
    meanings[result] = meaning;
    if (meaning.is(Meaning::Kind::Active) && !meaning.operand.isView)
      meanings[result].operand.isView =
          rowLengthOf(result) != rowLengthOf(base) || elementsOf(result) != elementsOf(base);
  }
}

void Lowering::lowerAppend(const Operation &operation, int axis, int64_t window) {
  ValueId value = operation.operands.front();
  int64_t tokens = std::max<int64_t>(graph.typeOf(value).shape[axis].value(), 1);
  int64_t width = elementsOf(value) / tokens;
  if (appended.empty() || appended.size() == 2 ||
      network.caches.back().block != blockOf(operation)) {
    network.caches.push_back({&operation, blockOf(operation), window, width, rowLengthOf(value)});
    appended.clear();
    isLatent = false;
  } else {
    network.caches.back().valueWidth = width;
    network.caches.back().valueHeadSize = rowLengthOf(value);
  }
  appended.push_back(isActive(value) ? operandOf(value) : Operand());
  meanings[operation.results.front()] = {.kind = Meaning::Kind::Cached,
                                         .index = static_cast<int>(network.caches.size()) - 1};
}

void Lowering::lowerStore(const Operation &operation) {
  ValueId value = operation.operands.front();
  int state = static_cast<int>(network.states.size());
  network.states.push_back({&operation, blockOf(operation), elementsOf(value)});
  Operand stored = isActive(value) ? operandOf(value) : Operand();
  if (openScan.index != Absent) {
    stepOf(openLoad).cache = state;
    stepOf(openLoad).elementsPerSequence = stepOf(openScan).elementsPerSequence = elementsOf(value);
    stored = std::exchange(openScan, {});
  }
  if (stored.index != Absent)
    add({.kind = Step::Kind::StoreState,
         .name = "cpy",
         .source = &operation,
         .operands = {viewOf(stored)},
         .cache = state,
         .isEager = true});
  meanings[operation.results.front()] = meaningOf(value);
}

/// Whatever lies between a cache and the product with its values is attention's own business.
bool Lowering::lowerCacheUse(const Operation &operation) {
  using Kind = Meaning::Kind;
  std::array<Meaning, 5> firstOf;
  for (ValueId operand : llvm::reverse(operation.operands)) {
    Meaning meaning = meaningOf(operand);
    firstOf[static_cast<size_t>(meaning.kind)] = meaning;
  }
  const auto &[constant, weight, active, cached, scores] = firstOf;
  bool isProduct = operation.info.is(OpClass::Product);
  Meaning result;
  if (operation.info.is(OpClass::Attention) && isActive(operation.operands.front())) {
    attend(operation, active.operand, cached.index);
    return true;
  }
  if (isProduct && scores.is(Kind::Scores) && cached.is(Kind::Cached)) {
    attend(operation, scores.operand, scores.index);
    return true;
  }
  if (isProduct && active.is(Kind::Active) && cached.is(Kind::Cached))
    result = {Kind::Scores, active.operand, cached.index};
  else if (scores.is(Kind::Scores) && !(isProduct && active.is(Kind::Active)))
    result = scores;
  else if (cached.is(Kind::Cached) && !active.is(Kind::Active))
    result = cached;
  else
    return false;
  isLatent |= result.is(Kind::Cached) && isProduct && weight.is(Kind::Weight);
  for (ValueId value : operation.results)
    meanings[value] = result;
  return true;
}

void Lowering::attend(const Operation &operation, Operand queries, int cache) {
  ValueId result = operation.results.front();
  Step step{Step::Kind::Attention, "attention", &operation, elementsOf(result), {queries}};
  step.heads = std::max<int64_t>(step.elements / network.tokens / rowLengthOf(result), 1);
  step.cache = cache;
  if (cache == Absent) {
    for (ValueId operand : ArrayRef(operation.operands).slice(1, 2))
      if (isActive(operand))
        step.operands.push_back(operandOf(operand));
    return bind(result, add(step));
  }
  CacheLayer &layer = network.caches[cache];
  bool isOwner = !layer.isAttended && cache + 1 == std::ssize(network.caches);
  layer.isAttended = true;
  if (isOwner)
    for (Operand operand : std::exchange(appended, {}))
      if (operand.index != Absent)
        step.operands.push_back(operand);
  if (!isOwner || !isLatent)
    return bind(result, add(step));

  // The weight that would expand the latents is absorbed into the queries and into the result.
  int64_t rows = step.heads * network.tokens;
  int64_t rank = layer.keyWidth;
  layer.keyHeadSize = layer.keyWidth += std::exchange(layer.valueWidth, 0);
  Operand absorbed = add({Step::Kind::Product, "mul_mat", &operation, rows * rank, {queries}});
  Step keys{Step::Kind::Fresh, "concat", &operation, layer.keyWidth * network.tokens};
  keys.operands.assign(step.operands.begin() + 1, step.operands.end());
  step.operands = {
      add({Step::Kind::Fresh, "concat", &operation, rows * layer.keyWidth, {absorbed}}), add(keys)};
  int64_t elements = std::exchange(step.elements, rows * rank);
  Operand expanded = add({Step::Kind::Product, "mul_mat", &operation, elements, {add(step)}});
  bind(result, add({Step::Kind::Fresh, "cont", &operation, elements, {expanded}}));
}

void Lowering::lowerPlain(const Operation &operation) {
  const OpInfo &info = operation.info;
  ValueId result = operation.results.front();
  Meaning first = meaningOf(operation.operands.front());
  bool isCopy = info.name == "clone";
  if (info.name == "to" || (isCopy && (operation.kernel != 0 || !first.is(Meaning::Kind::Active) ||
                                       stepOf(first.operand).kind == Step::Kind::Attention))) {
    meanings[result] = first;
    return;
  }
  Step step{Step::Kind::Fresh, info.name, &operation, elementsOf(result)};
  for (ValueId operand : operation.operands) {
    Meaning meaning = meaningOf(operand);
    if (meaning.is(Meaning::Kind::Active))
      step.operands.push_back(meaning.operand);
    else if (meaning.is(Meaning::Kind::Weight))
      step.weights.push_back(meaning.index);
  }
  bool isLookup = first.is(Meaning::Kind::Weight) &&
                  (info.is(OpClass::Lookup) || info.name.starts_with("index"));
  if (step.operands.empty() ? !isPerToken(result) : isLookup) {
    // It is a weight still: scaled, or the biases of the chosen experts.
    if (!step.weights.empty())
      meanings[result] = {.kind = Meaning::Kind::Weight, .index = step.weights.front()};
    return;
  }
  if (step.operands.empty() && step.weights.empty())
    return;
  if (info.name == "topk" && first.is(Meaning::Kind::Active))
    return lowerTopK(operation);
  if (lowerGate(operation) || lowerInlineNorm(operation, step.operands))
    return;
  if (isLookup) {
    step.kind = Step::Kind::Lookup;
  } else if (info.is(OpClass::Product)) {
    step.kind = Step::Kind::Product;
    std::ranges::reverse(step.weights);
  } else if (info.name == "layer_norm") {
    lastNorm = {static_cast<int>(network.steps.size())};
    step.kind = Step::Kind::Norm;
  } else if ((info.is(OpClass::Pointwise) && !isCopy) || info.name == "softmax") {
    step.kind = Step::Kind::InPlace;
    arrangeOperands(step);
  }
  // The experts' shares are worked out before the experts, and their sum before what follows.
  step.isEager =
      isLookup || info.name == "gather" ||
      (info.name == "sum" && !step.operands.empty() && stepOf(step.operands[0]).name == "mul");
  Operand made = add(step);
  // Gemma's embeddings for each layer are scaled as soon as they are looked up, through a view.
  if (isLookup && made.index > 0 && step.elements > network.steps.front().elements)
    made = add({.kind = Step::Kind::Fresh,
                .name = "scale",
                .source = &operation,
                .elements = step.elements,
                .operands = {made},
                .isEager = true});
  for (ValueId value : operation.results)
    bind(value, value == result ? made : viewOf(made));
}

} // namespace willfit::llamacpp
