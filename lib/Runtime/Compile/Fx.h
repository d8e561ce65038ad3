// The functional graphs that AOTAutograd hands to Inductor, and the schedule that comes back.
//
// As in FX, a node is one value. An operation with several results is a node with no type, and an
// `Item` for each result that is used.
#pragma once

#include "IR/Module.h"

namespace willfit::fx {

using NodeId = Id<struct Node>;

/// The comments give the operands, and then the attributes.
enum class Kind : uint8_t {
  Input,
  /// Its operands broadcast. With none, it is a constant or a range. Python numbers are left out.
  Pointwise,
  /// Source; the reduced axes, which its type keeps with size 1 or drops. `var_mean` and `max` have
  /// two items. `prepare_softmax_online` is not made here: softmax is `amax`, `exp` and `sum`.
  Reduction,
  /// Source; the axis. Keeps its shape, as `cumsum` does.
  Scan,
  /// Source. The same elements in the same order, as in `view`, `squeeze` and `alias`.
  Reshape,
  /// Source; for each axis of the result, the source's.
  Permute,
  /// Source.
  Expand,
  /// Source. Any other view: a slice, a piece of a split, or `select`, which drops an axis.
  Slice,
  /// The parts; the axis.
  Concat,
  /// Source, then any indices. Pointwise in its result, but reads its source at other places:
  /// `embedding`, `gather`, `index`, `constant_pad_nd`, `flip`, `repeat`, upsampling.
  Gather,
  /// Source, then any indices; the window's size on each axis. Pooling, and its gradient.
  Window,
  /// Base, part. The base with a slice of it replaced: `slice_scatter`, `select_scatter`.
  SliceScatter,
  /// Base, then indices and values. A copy of the base that is then written to at computed places:
  /// `index_put`, `scatter`, `scatter_add`.
  Scatter,
  /// Noise of its own shape, from `inductor_random`. Its operand is the seed.
  Random,
  /// A library's kernel, which reads and writes whole buffers. See `Node::origin`.
  Extern,
  /// A node with several results; which of them.
  Item,
  /// An input, then its new value: the `copy_` at the graph's end.
  Write,
};

struct Node {
  Kind kind;
  /// ATen's name, without namespace or overload: `add`, `convert_element_type`, `convolution`.
  StringRef name;
  /// With the strides of its fake tensor, which are eager PyTorch's. Null if it has items.
  const TensorType *type = nullptr;
  /// An extern's absent operand is an invalid id.
  SmallVector<NodeId, 3> operands = {};
  SmallVector<Size, 2> attributes = {};
  /// The eager operation that it stands for, or is part of: its range, call and class, and for an
  /// extern its attributes, scratch and workspace. Null only for an input.
  const Operation *origin = nullptr;
  /// If it has items, the types of all its results, used or not.
  SmallVector<const TensorType *, 0> results = {};

  /// Stands for its Python numbers: the bits of the double, where that is known.
  uint64_t constants = 0;

  // These are for inputs.
  /// A weight, a buffer or a saved tensor, whose address and strides are the same in every call.
  bool isStatic = false;
  /// A saved tensor that is neither an input nor an output of the forward graph: it may be reused.
  bool isDonated = false;
  /// Nothing else holds it, so its memory goes when the graph drops it.
  bool isOwned = false;

  bool isView() const { return kind >= Kind::Reshape && kind <= Kind::Slice; }
};

struct Graph {
  enum class Purpose : uint8_t { Inference, Forward, Backward };

  Purpose purpose = Purpose::Inference;
  /// Each after its operands, and none dead but inputs. Their order is the one Inductor starts
  /// from.
  IdVector<NodeId, Node> nodes;
  /// May repeat, and may be inputs or views.
  std::vector<NodeId> outputs;
  /// The first so many keep their strides. The rest are saved for the backward graph, in any
  /// layout.
  size_t visibleOutputs = 0;
  /// Of a backward graph: whether Inductor laid out its forward graph channels-last.
  bool followsChannelsLast = false;
};

using BufferId = Id<struct Buffer>;

/// One allocation, which later kernels may reuse, or an input.
struct Buffer {
  /// The input, or the first node that is stored in it.
  NodeId node;
  /// Zero for an input.
  Size bytes;
};

/// One kernel of the generated code. Its buffers are allocated before it and freed after it.
struct Launch {
  /// The node to blame. If that is an extern, its origin's scratch and workspace apply.
  NodeId node;
  /// For people to read, as `fused_add_relu`. Saved in `Module::strings`.
  StringRef name;
  SmallVector<BufferId, 2> allocates = {};
  SmallVector<BufferId, 4> reads = {};
  /// With the inputs that it is the last to use.
  SmallVector<BufferId, 2> frees = {};
  /// What it allocates and frees again, beyond an extern's own.
  Size scratch = 0;
  /// The nodes that a generated kernel computes. Empty for an extern.
  SmallVector<NodeId, 0> fused = {};
};

struct Placed {
  BufferId buffer;
  /// With the strides that Inductor chose.
  const TensorType *type;
};

struct Schedule {
  IdVector<BufferId, Buffer> buffers;
  /// What is neither freed nor an output goes after the last.
  std::vector<Launch> launches;
  /// One for each of the graph's.
  std::vector<Placed> outputs;
  bool isChannelsLast = false;
};

/// One line for each node.
std::string print(const Graph &graph);

} // namespace willfit::fx
