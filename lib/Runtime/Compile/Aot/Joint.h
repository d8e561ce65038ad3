// The joint graph of a region's forward and backward passes, and the terms that it is written with.
#pragma once

#include "Runtime/Compile/Fx.h"

namespace willfit::aot {

using fx::Kind;
using fx::NodeId;

struct JointNode : fx::Node {
  /// The operation of the forward graph that it is part of, or part of the gradient of.
  const Operation *source = nullptr;
  /// Not zero inside a checkpoint. Later ones have larger numbers.
  uint32_t checkpoint = 0;
  bool isTangent = false;
  /// Set for a quantized weight and its views.
  const PackedFormat *packed = nullptr;

  /// A Python number, which only `where` takes as an operand.
  bool isNumber() const { return name == "scalar"; }
  bool isUniform() const { return name == "full"; }
  /// Of its elements, as the partitioner counts them.
  int64_t bytes() const;
};

class Joint;

/// A node, while the graph is being written. A default one is an absent tensor.
struct Term {
  Joint *joint = nullptr;
  NodeId id = {};

  explicit operator bool() const { return joint != nullptr; }
  inline JointNode &node() const;
  const TensorType &type() const { return *node().type; }
  DType dtype() const { return type().dtype; }
  const Shape &shape() const { return type().shape; }
  int rank() const { return type().rank(); }
};

using Terms = SmallVector<Term, 3>;

class Joint {
public:
  Joint(Module &module, bool isCuda) : module(module), isCuda(isCuda) {}

  Module &module;
  const bool isCuda;
  IdVector<NodeId, JointNode> nodes;
  std::vector<NodeId> primals;
  std::vector<NodeId> tangents;
  std::vector<NodeId> outputs;
  /// One for each primal; invalid where there is none.
  std::vector<NodeId> gradients;
  /// The operations that derivatives emitted, which nodes have as their origin.
  std::deque<Operation> derived;

  // What new nodes are given.
  const Operation *origin = nullptr;
  const Operation *source = nullptr;
  uint32_t checkpoint = 0;
  /// The operation whose gradient is being written; null in the forward pass.
  const Operation *differentiated = nullptr;

  const TensorType *keep(TensorType type) { return &module.types.emplace_back(std::move(type)); }
  Term add(Kind kind, StringRef name, const TensorType *type, ArrayRef<Term> operands = {},
           ArrayRef<Size> attributes = {}, uint64_t constants = 0);
  /// A term for each of the results, which are items if there are several.
  Terms addAll(Kind kind, StringRef name, ArrayRef<const TensorType *> types,
               ArrayRef<Term> operands, ArrayRef<Size> attributes = {}, uint64_t constants = 0);
  Term full(DType dtype, ArrayRef<Size> shape = {}, double value = 0);
  Term iota(Size length);
  Term random(const TensorType &type);
  /// A value for `constants` that no other node has.
  uint64_t unique() { return ++uniqueCount; }
  /// The node whose memory this one is a view of, or itself.
  NodeId baseOf(NodeId id) const;

private:
  uint64_t uniqueCount = 0;
  Term seeds;
};

JointNode &Term::node() const { return joint->nodes[id]; }

/// Its type is worked out as PyTorch does, unless `dtype` is given.
Term pointwise(StringRef name, ArrayRef<Term> operands, double constant = 0,
               std::optional<DType> dtype = std::nullopt);
inline Term comparison(StringRef name, ArrayRef<Term> operands, double constant = 0) {
  return pointwise(name, operands, constant, DType::Bool);
}
inline Term operator+(Term a, Term b) { return pointwise("add", {a, b}); }
inline Term operator-(Term a, Term b) { return pointwise("sub", {a, b}); }
inline Term operator*(Term a, Term b) { return pointwise("mul", {a, b}); }
inline Term operator/(Term a, Term b) { return pointwise("div", {a, b}); }
inline Term operator-(Term a) { return pointwise("neg", a); }
inline Term operator+(Term a, double b) { return pointwise("add", a, b); }
inline Term operator-(double a, Term b) { return pointwise("sub", b, a); }
inline Term operator*(Term a, double b) { return pointwise("mul", a, b); }
inline Term operator/(Term a, double b) { return pointwise("div", a, b); }
Term choose(Term condition, Term a, Term b);
inline Term zeroWhere(Term condition, Term value) {
  return choose(condition, value.joint->full(value.dtype()), value);
}
inline Term keepWhere(Term condition, Term value) {
  return choose(condition, value, value.joint->full(value.dtype()));
}

Term converted(Term input, DType dtype);
/// In the type that kernels compute in. An absent term stays so.
inline Term widened(Term input) {
  return input ? converted(input, mathType(input.dtype())) : input;
}
/// A copy, unless it is contiguous.
Term packed(Term input);

Term reshaped(Term input, ArrayRef<Size> shape);
Term permuted(Term input, ArrayRef<Size> order);
Term expanded(Term input, ArrayRef<Size> shape);
Term unsqueezed(Term input, int axis);
/// Some slice of that length, which is like no other.
Term sliced(Term input, int axis, Size length);

Shape axisRange(int begin, int end);
Shape shapeWithout(ArrayRef<Size> shape, ArrayRef<Size> axes, bool keepsAxes);
Term reduced(StringRef name, Term input, ArrayRef<Size> axes, bool keepsAxes = false);
inline Term summed(Term input, ArrayRef<Size> axes, bool keepsAxes = false) {
  return reduced("sum", input, axes, keepsAxes);
}
/// A gradient, summed and cast to fit its tensor as autograd's engine does.
Term fitted(Term gradient, const TensorType &type);

/// Inductor's passes over the joint graph, then the partitioner's removal of dead and repeated
/// nodes.
void simplify(Joint &joint);

} // namespace willfit::aot
