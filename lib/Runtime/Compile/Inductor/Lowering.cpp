#include "Runtime/Compile/Inductor/Lowering.h"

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

Handle Lowering::combine(ArrayRef<Handle> operands, const Dims &shape, DType dtype, size_t ops,
                         ArrayRef<uint64_t> constants) {
  // Broadcasting can realize an operand, so all are broadcast before any is read.
  SmallVector<Handle, 3> broadcast;
  for (const Handle &each : operands)
    broadcast.push_back(tensors.broadcast(each, shape));
  Expression body;
  for (const Handle &each : broadcast)
    tensors.read(body, each);
  body.addOps(tensors.current, ops);
  for (uint64_t hash : constants)
    body.add({hash, tensors.current, true});
  body.isHeavy |= node().name == "exp" || node().name == "sigmoid";
  return tensors.lazy(dtype, shape, std::move(body));
}

Handle Lowering::pointwise() {
  if (NodeId absorbed = absorbedProduct(tensors.current))
    return product(absorbed, node().operands[node().operands[0] == absorbed ? 1 : 0]);
  static constexpr std::array<StringRef, 14> Binary{
      "add", "sub", "mul", "div",     "eq",      "ne",        "lt",
      "le",  "gt",  "ge",  "maximum", "minimum", "clamp_min", "clamp_max"};
  size_t arity = node().name == "where" ? 3 : llvm::is_contained(Binary, node().name) ? 2 : 0;
  // Each Python number is an operation, as is each cast that promotion needs. The numbers' values
  // are not known here. Those that are added are most often 1, and those that are compared with, 0.
  StringRef name = node().name;
  bool isConstant = node().operands.empty() && name != "iota" && name != "arange";
  SmallVector<uint64_t, 2> constants;
  if (isConstant || node().operands.size() < arity) {
    uint64_t value = name == "add" || name == "sub"                             ? 1
                     : name == "clamp_min" || node().type->dtype == DType::Bool ? 0
                                                                                : shift(arity);
    constants.push_back(mix(value, static_cast<uint64_t>(node().type->dtype) + 1000));
  }
  size_t ops = name == "clone" || isConstant ? 0 : 1;
  SmallVector<Handle, 3> operands;
  for (NodeId id : node().operands) {
    operands.push_back(valueOf(id));
    DType dtype = source[id].type->dtype;
    if (arity == 2 && dtype != node().type->dtype && node().type->dtype != DType::Bool)
      ++ops;
  }
  return combine(operands, facts().shape, node().type->dtype, ops, constants);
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
