#include "Serve/Vllm/Outline.h"

#include "IR/Structure.h"
#include "Serve/ServingRuntime.h"
#include "Support/Diagnostic.h"
#include "Support/Text.h"

namespace willfit::vllm {

Outline::Outline(const Module &module, const Settings &asked)
    : module(module), graph(module.forward), family(familyOf(module)),
      ownLength(asked.contextLength > 0 ? asked.contextLength : family.usualLength),
      head(graph.operations.size()), origins(graph.storages.size()),
      isEncoder(module.layers.size()) {
  if (std::optional<size_t> symbol = module.sizes.findSymbol(LengthDim))
    rows = module.sizes.symbols()[*symbol].size.value();
  if (const Operation *product = findHead(module)) {
    head = product - graph.operations.data();
    vocabulary = graph.typeOf(product->results[0]).shape.back().value();
  }
  for (const CacheAccess &access : cacheAccesses(graph))
    if (access.window > 0)
      window = window > 0 ? std::min(window, access.window) : access.window;
  followData();
  findBlocks();
}

void Outline::followData() {
  for (auto [storage, origin] : llvm::zip(graph.storages, origins))
    if (storage.role == Role::Input && storage.name == "pixel_values")
      origin = Origin::Image;
  for (ValueId input : module.calls[RootCall].inputs) {
    const TensorType &type = graph.typeOf(input);
    origins[graph.values[input].storage] = isInexact(type.dtype) ? Origin::Text : Origin::TokenIds;
    if (isInexact(type.dtype) && type.rank() > 0)
      width = type.shape.back().value();
  }
  for (const Operation &operation : graph.operations) {
    if (operation.effect != Effect::Allocate && operation.effect != Effect::Overwrite)
      continue;
    Origin origin = Origin::Constant;
    for (ValueId operand : operation.operands)
      origin = std::max(origin, originOf(operand));
    if (origin == Origin::TokenIds && operation.info.is(OpClass::Lookup)) {
      origin = Origin::Text;
      lookup = lookup ? lookup : &operation;
    }
    for (ValueId result : operation.results)
      origins[graph.values[result].storage] = origin;
    if (origin == Origin::Image && operation.call) {
      hasEncoder = true;
      isEncoder[module.calls[operation.call].layer] = 1;
    }
  }
  if (lookup)
    width = graph.typeOf(lookup->results[0]).shape.back().value();
}

void Outline::findBlocks() {
  IdVector<LayerId, char> isBlock(module.layers.size());
  for (LayerId block : repeatedBlocks(module))
    isBlock[block] = 1;
  std::vector<size_t> starts;
  for (const Call &call : module.calls) {
    CallId id(isInBlock.size());
    bool isNested = call.caller && isInBlock[call.caller];
    isInBlock.add(static_cast<char>(isNested || isBlock[call.layer]));
    CallId outer = call.caller ? expertsAround[call.caller] : CallId();
    expertsAround.add(outer || module.layers[call.layer].experts == 0 ? outer : id);
    if (isBlock[call.layer] && !isNested &&
        llvm::any_of(call.inputs, [&](ValueId input) { return originOf(input) == Origin::Text; }))
      starts.push_back(call.begin);
  }
  blocks = std::ssize(starts);
  int32_t begun = 0;
  for (size_t index = 0; index < graph.operations.size(); ++index) {
    while (begun < blocks && starts[begun] <= index)
      ++begun;
    blockAt.push_back(std::max(begun - 1, 0));
  }
}

ValueId Outline::weightOf(const Operation &operation) const {
  if (operation.effect != Effect::Allocate || operation.info.is(OpClass::Attention) ||
      !(operation.info.is(OpClass::Product) || operation.info.cost) ||
      !isData(operation.results[0]))
    return {};
  for (ValueId operand :
       ArrayRef(operation.operands).drop_front(operation.info.has(trait::AddsFirst) ? 1 : 0))
    if (operand && !isData(operand) && graph.typeOf(operand).rank() > 1 &&
        isInexact(graph.typeOf(operand).dtype))
      return operand;
  return {};
}

const Layer *Outline::separableAround(CallId call) const {
  for (; call; call = module.calls[call].caller)
    if (layerOf(call).separateGroups > 0)
      return &layerOf(call);
  return nullptr;
}

Pipeline::Pipeline(const Outline &outline, int64_t stages)
    : outline(outline), blocks(stages, outline.blocks / stages) {
  if (stages > std::max<int64_t>(outline.blocks, 1))
    fail(Diag::NotDivisible, "{} cannot be divided among {} stages",
         counted(outline.blocks, "repeated block"), stages);
  // The last stage has the head, so what is left over goes to those before it.
  for (int64_t extra = 0; extra < outline.blocks % stages; ++extra)
    ++blocks[stages - 2 - extra];
  for (auto [stage, count] : llvm::enumerate(blocks))
    stageOfBlock.insert(stageOfBlock.end(), std::max<int64_t>(count, 1), stage);
}

} // namespace willfit::vllm
