// Libraries' kernels, whose operands must be realized, and often in a given layout.
#include "Runtime/Compile/Inductor/Lowering.h"

namespace willfit::inductor {

Handles Lowering::external() {
  NodeId id = tensors.current;
  StringRef name = node().name;
  if (source.isConvolution(id))
    return {convolution()};
  if (name != "mm" && name != "addmm" && name != "bmm" && name != "baddbmm")
    return fallback();
  if (name == "mm" && facts().userCount() == 1 && !facts().isOutput &&
      absorbedProduct(facts().users[0]) == id)
    return {};
  if (name == "bmm" && !source.isCuda && (facts().shape[1] == 1 || facts().shape[2] == 1))
    return {productByLoops()};
  if (node().operands.size() == 2)
    return {product(id)};
  // On CUDA, a bias is left for the next kernel to add, if all that follow are pointwise.
  if (name == "addmm" && source.isCuda && source.hasPointwiseUsers(id))
    return {combine({operand(0), product(id)}, facts().shape, node().type->dtype, 1)};
  return {product(id, node().operands[0])};
}

NodeId Lowering::absorbedProduct(NodeId add) const {
  const fx::Node &sum = source[add];
  if (!source.is(add, Kind::Pointwise, "add") || sum.operands.size() != 2 ||
      sum.operands[0] == sum.operands[1] ||
      source[sum.operands[0]].type->dtype != source[sum.operands[1]].type->dtype)
    return {};
  for (NodeId id : llvm::reverse(sum.operands))
    if (source.is(id, Kind::Extern, "mm") && source.facts[id].userCount() == 1 &&
        source.facts[id].shape == source.facts[add].shape &&
        !(source.isCuda && source.hasPointwiseUsers(add)))
      return id;
  return {};
}

Handle Lowering::product(NodeId id, NodeId addend) {
  const Dims &shape = source.facts[id].shape;
  Step step{Step::Form::Extern, id, {}};
  auto pass = [&](Handle handle) {
    handle = tensors.asArgument(handle);
    if (!llvm::is_contained(handle.shape, 1) && !llvm::is_contained(tensors.stridesOf(handle), 1))
      handle = tensors.copy(handle);
    step.wholes.push_back(tensors.realize(handle));
  };
  for (NodeId factor : ArrayRef(source[id].operands).take_back(2)) {
    Handle handle = valueOf(factor);
    const Dims &strides = source.facts[factor].strides;
    // The CPU's `bmm` would copy a stack whose matrices are neither row-major nor column-major.
    if (shape.size() == 3 && !source.isCuda && strides[1] != 1 && strides[2] != 1 &&
        (!tensors.hasLayout(handle) || tensors.isFlexible(handle)))
      handle = tensors.requireStrides(handle, rowMajorStrides(handle.shape));
    pass(handle);
  }
  if (addend)
    pass(tensors.broadcast(valueOf(addend), shape));
  bool isFlexible = shape.size() == 2 && !source.options.tunesFully;
  step.result =
      tensors.addBuffer(Buffer::Home::Wrapper, source[id].type->dtype, shape,
                        isFlexible ? std::nullopt : std::optional(rowMajorStrides(shape)));
  Handle result = tensors.wrap(step.result);
  tensors.addStep(std::move(step));
  return result;
}

/// On the CPU, a stack of products with vectors is a sum.
Handle Lowering::productByLoops() {
  const Dims &shape = facts().shape;
  int64_t depth = operand(0).shape[2];
  Dims domain{shape[0], shape[1], shape[2], depth};
  Expression body;
  tensors.read(body, operand(0), {patterns.strided(domain, {shape[1] * depth, depth, 0, 1})});
  tensors.read(body, operand(1), {patterns.strided(domain, {depth * shape[2], 0, 1, shape[2]})});
  body.addOps(tensors.current, 1);
  return reduce(std::move(body), shape, {depth}, node().type->dtype).front();
}

Handle Lowering::convolution() {
  const Dims &shape = facts().shape;
  tensors.realize(operand(0));
  tensors.realize(operand(1));
  bool isLast = source.usesChannelsLast && shape.size() == 4;
  for (size_t index : {0, 1})
    isLast |= tensors.hasLayout(operand(index)) &&
              isChannelsLast(operand(index).shape, tensors.stridesOf(operand(index)));
  Axes order = isLast ? channelsLastOrder(shape.size()) : rowMajorOrder(shape.size());
  Step step{Step::Form::Extern, tensors.current, {}};
  for (size_t index : {0, 1})
    step.wholes.push_back(tensors.realize(tensors.requireOrder(operand(index), order)));
  bool hasBias = node().operands.size() > 2 && node().operands[2];
  if (hasBias && !source.isCuda)
    step.wholes.push_back(tensors.realize(operand(2)));
  step.result = tensors.addBuffer(Buffer::Home::Kernel, node().type->dtype, shape,
                                  denseStrides(shape, order));
  Handle result = tensors.wrap(step.result);
  tensors.addStep(std::move(step));
  if (!hasBias || !source.isCuda)
    return result;
  Dims column(shape.size() - 1, 1);
  column[0] = shape[1];
  return combine({result, tensors.view(operand(2), column, nullptr)}, shape, node().type->dtype, 1);
}

/// An operand of a fallback, in the layout that the kernel asks for.
Handle Lowering::constrain(NodeId id) {
  Handle handle = valueOf(id);
  Axes order = fillOrder(source.facts[id].strides);
  if (node().name.ends_with("convolution_backward"))
    return tensors.requireOrder(handle, order);
  if (!node().origin->info.is(OpClass::Attention) && !node().name.contains("attention"))
    return handle;
  if (source.isCuda && handle.shape.size() < 3)
    return handle;
  if (source.isCuda && tensors.hasLayout(handle)) {
    Dims strides = tensors.stridesOf(handle);
    if (strides.pop_back_val() <= 1 &&
        llvm::all_of(strides, [](int64_t stride) { return stride % 8 == 0; }))
      return handle;
  }
  // A mask that is broadcast stays so on CUDA.
  if (source.isCuda && handle.view && handle.view->reach() < countOf(handle.shape) &&
      node().operands.size() > 3 && llvm::is_contained(ArrayRef(node().operands).drop_front(3), id))
    return handle;
  if (!order.empty() && order[0] + 1 != static_cast<int>(order.size()))
    order = rowMajorOrder(order.size());
  return tensors.requireOrder(handle, order);
}

Handles Lowering::fallback() {
  Handles arguments;
  for (NodeId id : node().operands)
    if (id)
      arguments.push_back(constrain(id));
  Step call{Step::Form::Extern, tensors.current, {}};
  bool hasChannelsLast = false;
  bool isUnaligned = false;
  for (Handle &each : arguments) {
    each = tensors.asArgument(each);
    tensors.decideLayout(call.wholes.emplace_back(tensors.realize(each)));
    hasChannelsLast |= isChannelsLast(each.shape, tensors.stridesOf(each));
    const Buffer &buffer = tensors.bufferOf(each);
    isUnaligned |= buffer.isUnaligned || (buffer.home == Buffer::Home::Input && !source.isCuda);
  }
  BufferId tuple = call.result = tensors.addBuffer(Buffer::Home::Tuple, DType::U8, {}, Dims());
  tensors.addStep(std::move(call));
  Handles results;
  for (const TensorType *type : resultTypes()) {
    if (!type) {
      results.emplace_back();
      continue;
    }
    BufferId item = tensors.addBuffer(Buffer::Home::Kernel, type->dtype, extentsOf(type->shape),
                                      resultStrides(node(), *type, hasChannelsLast));
    tensors.addStep(
        {.form = Step::Form::Item, .node = tensors.current, .result = item, .wholes = {tuple}});
    tensors.lowered.buffers[item].isUnaligned = isUnaligned;
    results.push_back(tensors.wrap(item));
  }
  return results;
}

} // namespace willfit::inductor
