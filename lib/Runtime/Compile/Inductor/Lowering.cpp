#include "Runtime/Compile/Inductor/Lowering.h"

#include <llvm/Support/xxhash.h>

namespace willfit::inductor {

Lowered lower(Source &source) { return Lowering(source).run(); }

Lowered Lowering::run() {
  for (NodeId id : source.order) {
    tensors.current = id;
    values[id] = lowerNode();
    if (node().type && !values[id].empty())
      settle(values[id].front());
  }
  Handles outputs;
  for (NodeId id : source.graph.outputs) {
    tensors.current = id;
    outputs.push_back(tensors.asArgument(valueOf(id)));
  }
  tensors.current = {};
  Lowered &lowered = tensors.lowered;
  for (size_t index = 0; index < lowered.buffers.size(); ++index)
    tensors.decideLayout(BufferId(index));
  for (const Handle &output : outputs) {
    BufferId id = tensors.boxOf(output).buffer;
    lowered.buffers[id].isOutput = true;
    lowered.outputs.push_back({id, tensors.stridesOf(output)});
  }
  return std::move(lowered);
}

Handles Lowering::lowerNode() {
  switch (node().kind) {
  case Kind::Input:
    return {tensors.wrap(tensors.addBuffer(Buffer::Home::Input, node().type->dtype, facts().shape,
                                           facts().strides))};
  case Kind::Pointwise:
    return {pointwise()};
  case Kind::Reduction:
    return reduction();
  case Kind::Scan:
    return source.isCuda && node().type ? Handles{scan()} : fallback();
  case Kind::Reshape:
  case Kind::Permute:
  case Kind::Expand:
  case Kind::Slice:
    return {view()};
  case Kind::Concat:
    return {concat()};
  case Kind::Gather:
    return {gather()};
  case Kind::Window:
    return window();
  case Kind::SliceScatter:
    return {isWrittenBack() ? scatter() : sliceScatter()};
  case Kind::Scatter:
    return {scatter()};
  case Kind::Random: {
    Expression body;
    for (NodeId seed : node().operands)
      tensors.read(body, valueOf(seed),
                   {patterns.strided(countOf(facts().shape), int64_t{0}), shift()});
    Handle noise = finish(std::move(body), 2);
    tensors.realize(noise);
    return {noise};
  }
  case Kind::Extern:
    return external();
  case Kind::Item:
    return {values[node().operands[0]][node().attributes[0].value()]};
  case Kind::Write:
    write();
    return {operand(0)};
  }
  return {};
}

SmallVector<const TensorType *, 2> Lowering::resultTypes() const {
  if (node().type)
    return {node().type};
  return {node().results.begin(), node().results.end()};
}

Handle Lowering::finish(Expression body, size_t ops) {
  body.addOps(tensors.current, ops);
  return tensors.lazy(node().type->dtype, facts().shape, std::move(body));
}

/// An output is realized, in its fake tensor's layout or channels-last.
Handle Lowering::placeOutput(Handle result) {
  bool isView = node().isView() || result.form != Handle::Form::Whole;
  if (isView || result.shape.empty())
    tensors.realize(result);
  if (result.shape.empty())
    return result;
  Dims strides = facts().strides;
  if (result.shape.size() == 4 && facts().prefersChannelsLast && !facts().isVisible &&
      areSameStrides(result.shape, strides, denseStrides(result.shape, fillOrder(strides))))
    strides = denseStrides(result.shape, channelsLastOrder(4));
  return isView ? tensors.requireOrder(result, fillOrder(strides), !facts().isVisible)
                : tensors.requireStrides(result, strides, !facts().isVisible);
}

/// The end of `run_node`: what the node's users make of it.
void Lowering::settle(Handle &result) {
  if (facts().isOutput)
    result = placeOutput(result);
  if (facts().userCount() > 1) {
    for (NodeId id : facts().users) {
      const fx::Node &user = source[id];
      bool isLibrary = user.kind == Kind::Extern && user.name != "addmm";
      if (isLibrary || (user.kind == Kind::Window && !user.name.contains("max_pool")))
        tensors.realizeHint(result);
      if (isLibrary && (user.name == "mm" || user.name.ends_with("convolution_backward") ||
                        (source.isConvolution(id) && !source.usesChannelsLast)))
        result = tensors.requireOrder(result, fillOrder(facts().strides), true);
    }
    tensors.markReuse(result);
  }
  tensors.limitSize(result);
}

Expression Lowering::readAll(ArrayRef<Handle> operands, const Dims &shape) {
  // Broadcasting can realize an operand, so all are broadcast before any is read.
  SmallVector<Handle, 3> broadcast;
  for (const Handle &each : operands)
    broadcast.push_back(tensors.broadcast(each, shape));
  Expression body;
  uint64_t value = 0;
  for (const Handle &each : broadcast) {
    tensors.read(body, each);
    value = mix(value, body.value);
  }
  body.value = operands.size() == 1 ? body.value : value;
  return body;
}

Handle Lowering::combine(ArrayRef<Handle> operands, const Dims &shape, DType dtype, size_t ops) {
  Expression body = readAll(operands, shape);
  body.addOps(tensors.current, ops);
  return tensors.lazy(dtype, shape, std::move(body));
}

/// Each Python number counts as an operation, as does each cast that promotion needs.
Handle Lowering::pointwise() {
  NodeId id = tensors.current;
  if (NodeId absorbed = absorbedProduct(id))
    return product(absorbed, node().operands[node().operands[0] == absorbed ? 1 : 0]);
  static constexpr std::array<StringRef, 14> Binary{
      "add", "sub", "mul", "div",     "eq",      "ne",        "lt",
      "le",  "gt",  "ge",  "maximum", "minimum", "clamp_min", "clamp_max"};
  StringRef name = node().name;
  size_t arity = name == "where" ? 3 : llvm::is_contained(Binary, name) ? 2 : 0;
  DType dtype = node().type->dtype;
  SmallVector<Handle, 3> operands;
  for (NodeId each : node().operands)
    operands.push_back(valueOf(each));
  Expression body = readAll(operands, facts().shape);
  if (name == "clone")
    return finish(std::move(body), 0);
  for (NodeId each : node().operands)
    if (DType own = source[each].type->dtype; arity == 2 && own != dtype && dtype != DType::Bool)
      body.add({mix(each.index, static_cast<uint64_t>(dtype) + 1), id});
  uint64_t number = mix(node().constants, static_cast<uint64_t>(dtype));
  bool isConstant = operands.empty() && name != "iota";
  if (isConstant || operands.size() < arity)
    body.add({number, id, true});
  body.value = isConstant ? number : mix(mix(body.value, number), llvm::xxHash64(name));
  if (!isConstant)
    body.add({body.value, id});
  // A cube is two products.
  if (name == "pow" && node().constants == std::bit_cast<uint64_t>(3.0))
    body.add({body.value + 1, id});
  body.isHeavy |= name == "exp" || name == "sigmoid";
  return finish(std::move(body), 0);
}

Handle Lowering::view() {
  const Handle &base = operand(0);
  if (node().kind == Kind::Expand)
    return tensors.broadcast(base, facts().shape);
  // Unlike a reshape, these keep any layout.
  bool keepsStrides = node().name.contains("squeeze");
  if (node().kind == Kind::Reshape && !keepsStrides)
    return tensors.view(base, facts().shape, nullptr);
  bool isPart = node().kind == Kind::Slice && countOf(base.shape) != countOf(facts().shape);
  return tensors.view(base, facts().shape, source.patternOfView(tensors.current),
                      isPart ? shift() : 0);
}

} // namespace willfit::inductor
