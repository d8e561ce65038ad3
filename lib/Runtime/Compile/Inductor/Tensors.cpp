#include "Runtime/Compile/Inductor/Tensors.h"

namespace willfit::inductor {

// From config.py and `run_node`.
constexpr size_t MostReusedReads = 4;
constexpr size_t MostReads = 8;
constexpr size_t MostOps = 30;
constexpr size_t MostOpsOfOneRead = 100;
constexpr int64_t LongestUnpaddedStride = 1024;
constexpr int64_t PaddingBits = 1024;

void Expression::add(const Load &load) {
  if (!llvm::is_contained(loads, load))
    loads.push_back(load);
}

void Expression::add(ScalarOp op) {
  auto *place = llvm::partition_point(ops, [&](ScalarOp each) { return each.hash < op.hash; });
  if (place == ops.end() || place->hash != op.hash)
    ops.insert(place, op);
}

void Expression::addOps(NodeId node, size_t count) {
  for (size_t index = 0; index < count; ++index)
    add({value = mix(node.index, index), node});
}

int64_t Buffer::span() const {
  int64_t last = 0;
  for (auto [size, stride] : llvm::zip(shape, strides))
    last += (size - 1) * stride;
  return last + 1;
}

Handle Tensors::lazy(DType dtype, Dims shape, Expression body) {
  return {boxes.add({current, dtype, shape, std::move(body)}), std::move(shape)};
}

Handle Tensors::wrap(BufferId buffer) {
  const Buffer &held = lowered.buffers[buffer];
  return {boxes.add({held.node, held.dtype, held.shape, {}, buffer}), held.shape};
}

BufferId Tensors::addBuffer(Buffer::Home home, DType dtype, const Dims &shape,
                            std::optional<Dims> strides) {
  BufferId id = lowered.buffers.add({home, current, dtype, shape});
  setStrides(id, strides ? *strides : rowMajorStrides(shape));
  lowered.buffers[id].isFlexible = !strides;
  return id;
}

void Tensors::addStep(Step step) {
  BufferId result = step.result;
  lowered.buffers[result].writer = lowered.steps.add(std::move(step));
}

void Tensors::overwrite(const Handle &handle, Step step) {
  BufferId before = realize(handle);
  decideLayout(before);
  Buffer old = lowered.buffers[before];
  step.overwrites = before;
  step.result = addBuffer(Buffer::Home::Version, old.dtype, old.shape, old.strides);
  lowered.buffers[step.result].owner = before;
  boxes[handle.box].buffer = step.result;
  addStep(std::move(step));
}

void Tensors::read(Expression &body, const Handle &handle, Access access) {
  const Box &box = boxes[handle.box];
  const Pattern *map = handle.view && access.pattern ? patterns.compose(handle.view, access.pattern)
                       : handle.view                 ? handle.view
                                                     : access.pattern;
  uint64_t shift = handle.shift + access.shift;
  const Expression *inlined = &box.body;
  if (box.buffer) {
    // What reads nothing is computed again, even once it has a buffer.
    const Buffer &buffer = lowered.buffers[box.buffer];
    const Step *writer = buffer.writer ? &lowered.steps[buffer.writer] : nullptr;
    if (!writer || writer->form != Step::Form::Loops || writer->overwrites ||
        !writer->reduced.empty() || !writer->body.loads.empty() ||
        writer->body.ops.size() > MostOpsOfOneRead) {
      map = map ? map : patterns.identity(countOf(box.shape));
      body.add({box.buffer, map, shift, access.isIndirect});
      body.value = mix(~box.buffer.index, map->hash + shift);
      return;
    }
    inlined = &writer->body;
  }
  for (Load load : inlined->loads) {
    if (load.pattern->reach() > 1) {
      load.shift += shift;
      load.isIndirect |= access.isIndirect;
    }
    load.pattern = map ? patterns.compose(load.pattern, map) : load.pattern;
    body.add(load);
  }
  uint64_t moved = shift + (map ? map->hash : 0);
  bool isConstant =
      inlined->loads.empty() && inlined->ops.size() == 1 && inlined->ops[0].isConstant;
  body.value = inlined->value + (isConstant ? 0 : moved);
  if (moved == 0 && body.ops.empty())
    body.ops = inlined->ops;
  else
    for (ScalarOp op : inlined->ops)
      body.add(op.isConstant ? op : ScalarOp{op.hash + moved, op.node});
  body.isHeavy |= inlined->isHeavy;
}

Handle Tensors::view(Handle handle, Dims shape, const Pattern *pattern, uint64_t shift) {
  if (!pattern && shape == handle.shape)
    return handle;
  bool isStrided = hasLayout(handle);
  if (isStrided && pattern) {
    decideLayout(boxes[handle.box].buffer);
  } else if (isStrided) {
    Dims rowMajor = rowMajorStrides(handle.shape);
    Dims strides = isFlexible(handle) ? padded(rowMajor, handle.shape, boxes[handle.box].dtype)
                                      : stridesOf(handle);
    isStrided = areSameStrides(handle.shape, strides, rowMajor);
    if (isStrided)
      freeze(boxes[handle.box].buffer, rowMajor, false);
  }
  if (pattern)
    handle.view = handle.view ? patterns.compose(handle.view, pattern) : pattern;
  if (pattern && handle.view == patterns.identity(countOf(boxes[handle.box].shape)))
    handle.view = nullptr;
  handle.shape = std::move(shape);
  handle.shift += shift;
  handle.form = isStrided ? Handle::Form::Strided : Handle::Form::Indexed;
  return handle;
}

Handle Tensors::broadcast(const Handle &handle, const Dims &shape) {
  if (handle.shape == shape)
    return handle;
  if (countOf(shape) > countOf(handle.shape))
    markReuse(handle);
  Dims strides = broadcastStrides(handle.shape, rowMajorStrides(handle.shape), shape.size());
  return view(handle, shape, patterns.strided(shape, strides));
}

BufferId Tensors::realize(const Handle &handle) {
  Box &box = boxes[handle.box];
  if (!box.buffer) {
    box.buffer = addBuffer(Buffer::Home::Wrapper, box.dtype, box.shape);
    lowered.buffers[box.buffer].node = box.node;
    addStep({Step::Form::Loops, box.node, box.buffer, box.shape, {}, std::move(box.body)});
  }
  return box.buffer;
}

void Tensors::realizeHint(const Handle &handle) {
  const Box &box = boxes[handle.box];
  auto moves = [](const Load &load) { return load.isIndirect || load.pattern->reach() > 1; };
  if (!box.buffer && llvm::count_if(box.body.loads, moves) > 1)
    realize(handle);
}

void Tensors::markReuse(const Handle &handle) {
  const Box &box = boxes[handle.box];
  if (!box.buffer && ((box.body.isHeavy && !source.isCuda) ||
                      box.body.loads.size() > MostReusedReads || box.body.opCount() > MostOps))
    realize(handle);
}

void Tensors::limitSize(const Handle &handle) {
  const Box &box = boxes[handle.box];
  if (!box.buffer && (box.body.loads.size() > MostReads || box.body.opCount() > MostOps))
    realizeHint(handle);
  if (!box.buffer && box.body.opCount() > MostOpsOfOneRead)
    realize(handle);
}

Handle Tensors::copy(const Handle &handle) {
  Expression body;
  read(body, handle);
  Handle copied = lazy(boxes[handle.box].dtype, handle.shape, std::move(body));
  // A copy is put down to the value that it holds, not to what asked for it.
  if (NodeId node = boxes[handle.box].node; source[node].kind != Kind::Input)
    boxes[copied.box].node = node;
  realize(copied);
  return copied;
}

Dims Tensors::padded(Dims strides, const Dims &shape, DType dtype) const {
  if (!source.isCuda || source.options.isDynamic || shape.size() < 2 ||
      (current && source.facts[current].dislikesPadding) || isChannelsLast(shape, strides))
    return strides;
  int64_t multiple = PaddingBits / info(dtype).bits;
  Dims result(shape.size());
  bool isPadded = false;
  int64_t step = 1;
  for (int axis : fillOrder(strides)) {
    if (step > LongestUnpaddedStride && step % multiple != 0) {
      step += multiple - (step % multiple);
      isPadded = true;
    }
    result[axis] = std::exchange(step, step * shape[axis]);
  }
  return isPadded ? result : strides;
}

void Tensors::setStrides(BufferId id, Dims strides) {
  Buffer &buffer = lowered.buffers[id];
  buffer.layout = patterns.strided(buffer.shape, strides);
  buffer.strides = std::move(strides);
  buffer.isFlexible = false;
}

void Tensors::freeze(BufferId id, Dims strides, bool mayPad) {
  if (const Buffer &buffer = lowered.buffers[id]; buffer.isFlexible)
    setStrides(id, mayPad ? padded(std::move(strides), buffer.shape, buffer.dtype) : strides);
}

Dims Tensors::strideHints(const Load &load, ArrayRef<int64_t> shape) {
  return patterns.compose(lowered.buffers[load.buffer].layout, load.pattern)->strideHints(shape);
}

/// A buffer is laid out as most of what it reads is.
void Tensors::decideLayout(BufferId id) {
  const Buffer &buffer = lowered.buffers[id];
  if (!buffer.isFlexible)
    return;
  const Step &step = lowered.steps[buffer.writer];
  Dims domain = step.ranges;
  domain.append(step.reduced);
  SmallVector<Dims, 6> accesses;
  if (buffer.shape.size() > 1)
    for (const Load &load : step.body.loads)
      accesses.push_back(strideHints(load, domain));
  freeze(id,
         accesses.empty() ? buffer.strides
                          : denseStrides(buffer.shape, pickLoopOrder(accesses, buffer.shape)),
         true);
}

Dims Tensors::stridesOf(const Handle &handle) {
  const Buffer &buffer = bufferOf(handle);
  if (handle.form == Handle::Form::Whole)
    return buffer.strides;
  return (handle.view ? patterns.compose(buffer.layout, handle.view) : buffer.layout)
      ->strideHints(handle.shape);
}

/// `convert_to_reinterpret_view`, for a view of what is realized.
bool Tensors::makeStrided(Handle &handle) {
  BufferId id = boxes[handle.box].buffer;
  const Buffer &buffer = lowered.buffers[id];
  const Facts &fake = source.facts[buffer.node];
  if (fake.shape == buffer.shape && isChannelsLast(fake.shape, fake.strides))
    freeze(id, denseStrides(buffer.shape, channelsLastOrder(buffer.shape.size())), true);
  freeze(id, buffer.strides, true);
  const Pattern *place = handle.view ? patterns.compose(buffer.layout, handle.view) : buffer.layout;
  if (!patterns.stridesOf(place, handle.shape))
    return false;
  handle.form = Handle::Form::Strided;
  return true;
}

Handle Tensors::asArgument(Handle handle) {
  realize(handle);
  return hasLayout(handle) || makeStrided(handle) ? handle : copy(handle);
}

Handle Tensors::requireOrder(Handle handle, const Axes &order, bool mayPad) {
  if (countOf(handle.shape) == 1)
    return handle;
  if (BufferId id = boxes[handle.box].buffer; id && !hasLayout(handle)) {
    // A view of a convolution's result is always copied.
    if (!source.isConvolution(lowered.buffers[id].node) ||
        lowered.buffers[id].home != Buffer::Home::Kernel)
      makeStrided(handle);
  }
  if (!hasLayout(handle) ||
      (!isFlexible(handle) && !isOrdered(handle.shape, stridesOf(handle), order)))
    handle = copy(handle);
  if (isFlexible(handle))
    freeze(boxes[handle.box].buffer, denseStrides(handle.shape, order), mayPad);
  return handle;
}

Handle Tensors::requireStrides(Handle handle, const Dims &strides, bool mayPad) {
  if (boxes[handle.box].buffer && !hasLayout(handle))
    makeStrided(handle);
  if (!hasLayout(handle) ||
      (!isFlexible(handle) && !areSameStrides(handle.shape, stridesOf(handle), strides)))
    handle = copy(handle);
  if (isFlexible(handle))
    freeze(boxes[handle.box].buffer, strides, mayPad);
  return handle;
}

} // namespace willfit::inductor
