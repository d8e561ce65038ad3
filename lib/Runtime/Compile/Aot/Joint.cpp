#include "Runtime/Compile/Aot/Joint.h"

namespace willfit::aot {

int64_t JointNode::bytes() const {
  double total = 0;
  for (const TensorType *each : type ? ArrayRef(type) : ArrayRef(results)) {
    double elements = info(each->dtype).bits / 8.0;
    for (Size size : each->shape)
      elements *= static_cast<double>(size.value());
    total += elements;
  }
  constexpr double Most = 0x1p56;
  return static_cast<int64_t>(std::min(total, Most));
}

Term Joint::add(Kind kind, StringRef name, const TensorType *type, ArrayRef<Term> operands,
                ArrayRef<Size> attributes, uint64_t constants) {
  JointNode node{
      {.kind = kind, .name = name, .type = type, .origin = origin, .constants = constants},
      source,
      checkpoint};
  node.attributes.assign(attributes.begin(), attributes.end());
  for (Term operand : operands)
    if (operand || kind == Kind::Extern)
      node.operands.push_back(operand.id);
  if (node.isView())
    node.packed = operands.front().node().packed;
  return {this, nodes.add(std::move(node))};
}

Terms Joint::addAll(Kind kind, StringRef name, ArrayRef<const TensorType *> types,
                    ArrayRef<Term> operands, ArrayRef<Size> attributes, uint64_t constants) {
  if (types.size() == 1)
    return {add(kind, name, types.front(), operands, attributes, constants)};
  Term whole = add(kind, name, nullptr, operands, attributes, constants);
  whole.node().results.assign(types.begin(), types.end());
  Terms items;
  for (auto [index, type] : llvm::enumerate(types))
    items.push_back(add(Kind::Item, "getitem", type, whole, {static_cast<int64_t>(index)}));
  return items;
}

Term Joint::full(DType dtype, ArrayRef<Size> shape, double value) {
  return add(Kind::Pointwise, "full", keep({dtype, shape}), {}, {}, std::bit_cast<uint64_t>(value));
}

Term Joint::iota(Size length) { return add(Kind::Pointwise, "iota", keep({DType::I64, length})); }

Term Joint::random(const TensorType &type) {
  if (!seeds) {
    seeds = add(Kind::Extern, "inductor_seeds", keep({DType::I64, Size(0)}));
    seeds.node().checkpoint = 0;
  }
  seeds.node().type = keep({DType::I64, seeds.shape().front() + 1});
  Term seed =
      add(Kind::Slice, "inductor_lookup_seed", keep({DType::I64, {}}), seeds, {Size(0)}, unique());
  return add(Kind::Random, "inductor_random", keep({type.dtype, type.shape}), seed);
}

NodeId Joint::baseOf(NodeId id) const {
  while (nodes[id].isView())
    id = nodes[id].operands.front();
  return id;
}

/// A tensor with no axes counts only if it is of a higher category than those with some.
static DType promotedType(ArrayRef<Term> operands) {
  std::array<std::optional<DType>, 2> byRank;
  for (Term operand : operands) {
    std::optional<DType> &slot = byRank[operand.rank() > 0];
    slot = promote(slot.value_or(operand.dtype()), operand.dtype());
  }
  if (byRank[0] && byRank[1] && categoryOf(*byRank[0]) > categoryOf(*byRank[1]))
    return *byRank[0];
  return byRank[1].value_or(byRank[0].value_or(DType::F32));
}

/// The operations that these stand for were checked, so this needs no guard.
static Shape commonShape(ArrayRef<Term> operands) {
  Shape shape = operands.front().shape();
  for (Term operand : operands.drop_front()) {
    if (operand.shape().size() > shape.size())
      shape.insert(shape.begin(), operand.shape().size() - shape.size(), 1);
    for (auto [size, other] : llvm::zip(llvm::reverse(shape), llvm::reverse(operand.shape())))
      if (size.identical(1) || (size.value() == 1 && other.value() != 1))
        size = other;
  }
  return shape;
}

Term pointwise(StringRef name, ArrayRef<Term> operands, double constant,
               std::optional<DType> dtype) {
  Joint &joint = *operands.front().joint;
  DType result = dtype ? *dtype : promotedType(operands);
  Shape shape = commonShape(operands);
  const JointNode &first = operands.front().node();
  const TensorType *type = first.type;
  bool isLikeFirst = first.kind != Kind::Input && !first.isView() && identical(shape, type->shape);
  if (!isLikeFirst) {
    SmallVector<const TensorType *, 3> types;
    for (Term operand : operands)
      types.push_back(&operand.type());
    type = joint.keep(elementwiseType(result, shape, types));
  } else if (type->dtype != result) {
    type = joint.keep({result, shape, type->strides});
  }
  return joint.add(Kind::Pointwise, name, type, operands, {}, std::bit_cast<uint64_t>(constant));
}

Term choose(Term condition, Term a, Term b) {
  return pointwise("where", {condition, a, b}, 0, promotedType({a, b}));
}

Term converted(Term input, DType dtype) {
  return input.dtype() == dtype ? input : pointwise("convert_element_type", input, 0, dtype);
}

Term packed(Term input) {
  if (input.type().isContiguous())
    return input;
  return input.joint->add(Kind::Pointwise, "clone",
                          input.joint->keep({input.dtype(), input.shape()}), input);
}

Term reshaped(Term input, ArrayRef<Size> shape) {
  if (identical(input.shape(), shape))
    return input;
  TensorType type(input.dtype(), shape);
  if (std::optional<Shape> strides = input.type().viewStrides(shape))
    type.strides = *strides;
  else
    input = packed(input);
  return input.joint->add(Kind::Reshape, "view", input.joint->keep(std::move(type)), input);
}

Term permuted(Term input, ArrayRef<Size> order) {
  TensorType type = input.type();
  for (auto [axis, from] : llvm::enumerate(order)) {
    type.shape[axis] = input.shape()[from.value()];
    type.strides[axis] = input.type().strides[from.value()];
  }
  return input.joint->add(Kind::Permute, "permute", input.joint->keep(type), input, order);
}

Term expanded(Term input, ArrayRef<Size> shape) {
  if (identical(input.shape(), shape))
    return input;
  TensorType type(input.dtype(), shape, Shape(shape.size(), 0));
  size_t added = shape.size() - input.shape().size();
  for (auto [axis, size] : llvm::enumerate(input.shape()))
    if (size == shape[added + axis])
      type.strides[added + axis] = input.type().strides[axis];
  return input.joint->add(Kind::Expand, "expand", input.joint->keep(type), input);
}

Term unsqueezed(Term input, int axis) {
  TensorType type = input.type();
  type.strides.insert(type.strides.begin() + axis,
                      axis == type.rank() ? 1 : type.shape[axis] * type.strides[axis]);
  type.shape.insert(type.shape.begin() + axis, 1);
  return input.joint->add(Kind::Reshape, "unsqueeze", input.joint->keep(type), input);
}

Term sliced(Term input, int axis, Size length) {
  TensorType type = input.type();
  type.shape[axis] = length;
  Joint &joint = *input.joint;
  return joint.add(Kind::Slice, "slice", joint.keep(type), input, {axis, 1}, joint.unique());
}

Shape axisRange(int begin, int end) {
  Shape axes;
  for (int axis = begin; axis < end; ++axis)
    axes.emplace_back(axis);
  return axes;
}

Shape shapeWithout(ArrayRef<Size> shape, ArrayRef<Size> axes, bool keepsAxes) {
  Shape result;
  for (auto [axis, size] : llvm::enumerate(shape))
    if (!llvm::is_contained(axes, Size(static_cast<int64_t>(axis))))
      result.push_back(size);
    else if (keepsAxes)
      result.emplace_back(1);
  return result;
}

Term reduced(StringRef name, Term input, ArrayRef<Size> axes, bool keepsAxes) {
  DType dtype = name == "sum" && !isInexact(input.dtype()) ? DType::I64 : input.dtype();
  return input.joint->add(Kind::Reduction, name,
                          input.joint->keep({dtype, shapeWithout(input.shape(), axes, keepsAxes)}),
                          input, axes);
}

Term fitted(Term gradient, const TensorType &type) {
  if (gradient.shape() != type.shape) {
    int leading = gradient.rank() - type.rank();
    Shape axes;
    for (int axis = 0; leading >= 0 && axis < gradient.rank(); ++axis)
      if (axis < leading || gradient.shape()[axis] != type.shape[axis - leading])
        axes.emplace_back(axis);
    gradient =
        reshaped(axes.empty() ? gradient : summed(gradient, axes, type.rank() > 0), type.shape);
  }
  return converted(gradient, type.dtype);
}

} // namespace willfit::aot
