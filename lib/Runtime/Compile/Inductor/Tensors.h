// Inductor's lazy tensors (ir.py). A pointwise result is only an expression, which each user copies
// into its own, until something realizes it. Its buffer's layout then stays open for as long as it
// can.
#pragma once

#include "Runtime/Compile/Inductor/Loops.h"

namespace willfit::inductor {

struct Box {
  NodeId node;
  DType dtype;
  Dims shape;
  Expression body = {};
  /// Set once it is realized.
  BufferId buffer = {};
};

struct Handle {
  enum class Form : uint8_t {
    Whole,
    /// A view by strides, of a buffer whose layout is decided.
    Strided,
    /// Any other view.
    Indexed,
  };

  Id<Box> box;
  Dims shape;
  /// To the box's elements. Null if they are all there, in order.
  const Pattern *view = nullptr;
  uint64_t shift = 0;
  Form form = Form::Whole;
};

/// How a loop's positions map to those of a tensor that it reads.
struct Access {
  const Pattern *pattern = nullptr;
  uint64_t shift = 0;
  bool isIndirect = false;
};

class Tensors {
public:
  explicit Tensors(Source &source) : source(source), patterns(source.patterns) {
    size_t nodes = source.graph.nodes.size();
    boxes.reserve(nodes + (nodes / 4));
    lowered.buffers.reserve(nodes);
    lowered.steps.reserve(nodes);
  }

  Handle lazy(DType dtype, Dims shape, Expression body);
  Handle wrap(BufferId buffer);
  /// With no strides, its layout is open.
  BufferId addBuffer(Buffer::Home home, DType dtype, const Dims &shape,
                     std::optional<Dims> strides = {});
  void addStep(Step step);
  /// A later state of the handle's buffer, which `step` writes. The handle then stands for that.
  void overwrite(const Handle &handle, Step step);

  /// Copies its expression into `body`, or a load if it is realized. The body then has its value.
  void read(Expression &body, const Handle &handle, Access access = {});
  /// With no pattern, a reshape.
  Handle view(Handle handle, Dims shape, const Pattern *pattern, uint64_t shift = 0);
  Handle broadcast(const Handle &handle, const Dims &shape);

  BufferId realize(const Handle &handle);
  /// Realizes it if it reads more than one tensor.
  void realizeHint(const Handle &handle);
  /// Realizes it if it is too dear to compute for each of several users.
  void markReuse(const Handle &handle);
  /// Realizes it if it has grown too large.
  void limitSize(const Handle &handle);
  Handle copy(const Handle &handle);

  /// Something that an extern kernel can be given: a buffer, or a strided view of one.
  Handle asArgument(Handle handle);
  Handle requireOrder(Handle handle, const Axes &order, bool mayPad = false);
  Handle requireStrides(Handle handle, const Dims &strides, bool mayPad = false);
  void decideLayout(BufferId id);
  void setStrides(BufferId id, Dims strides);
  /// On CUDA, long rows are padded to 128 bytes.
  Dims padded(Dims strides, const Dims &shape, DType dtype) const;

  bool hasLayout(const Handle &handle) const {
    return boxes[handle.box].buffer && handle.form != Handle::Form::Indexed;
  }
  bool isFlexible(const Handle &handle) const {
    return hasLayout(handle) && bufferOf(handle).isFlexible;
  }
  /// These two are for a handle that has a layout.
  Dims stridesOf(const Handle &handle);
  const Buffer &bufferOf(const Handle &handle) const {
    return lowered.buffers[boxes[handle.box].buffer];
  }
  const Box &boxOf(const Handle &handle) const { return boxes[handle.box]; }
  /// The strides with which a load moves through memory, as things stand.
  Dims strideHints(const Load &load, ArrayRef<int64_t> shape);

  Lowered lowered;
  /// The node being lowered.
  NodeId current;

private:
  bool makeStrided(Handle &handle);
  void freeze(BufferId id, Dims strides, bool mayPad);

  Source &source;
  Patterns &patterns;
  IdVector<Id<Box>, Box> boxes;
};

} // namespace willfit::inductor
