#include "Serve/LlamaCpp/Ggml.h"

namespace willfit::llamacpp {
namespace {

/// Best fit among the holes, the last of equals; failing that, the end.
class ComputeBuffer {
public:
  explicit ComputeBuffer(int64_t alignment) : alignment(alignment) {}

  int64_t take(int64_t wanted) {
    int64_t bytes = padded(wanted, alignment);
    size.mostBytes = checkedAdd(size.bytes, bytes);
    Hole *best = nullptr;
    for (Hole &hole : holes)
      if (hole.bytes >= bytes && (!best || hole.bytes <= best->bytes))
        best = &hole;
    if (!best) {
      end = checkedAdd(end, bytes);
      size.bytes = std::max(size.bytes, end);
      return end - bytes;
    }
    int64_t offset = best->offset;
    best->offset += bytes;
    best->bytes -= bytes;
    if (best->bytes == 0)
      holes.erase(best);
    return offset;
  }

  void give(int64_t offset, int64_t wanted) {
    Hole freed{offset, padded(wanted, alignment)};
    Hole *next = llvm::partition_point(holes, [&](Hole hole) { return hole.offset < offset; });
    if (next != holes.end() && next->offset == offset + freed.bytes) {
      freed.bytes += next->bytes;
      next = holes.erase(next);
    }
    if (next != holes.begin() && next[-1].offset + next[-1].bytes == offset) {
      freed = {next[-1].offset, next[-1].bytes + freed.bytes};
      next = holes.erase(next - 1);
    }
    if (freed.offset + freed.bytes == end)
      end = freed.offset;
    else
      holes.insert(next, freed);
  }

  ComputeSize size;

private:
  struct Hole {
    int64_t offset;
    int64_t bytes;
  };

  int64_t alignment;
  SmallVector<Hole, 16> holes;
  int64_t end = 0;
};

} // namespace

std::vector<ComputeSize> allocate(GgmlGraph &graph, int host) {
  std::vector<ComputeBuffer> buffers(host, ComputeBuffer(128));
  buffers.emplace_back(32);
  std::vector<int64_t> offsets(graph.nodes.size());
  std::vector<int> readers(graph.nodes.size());
  for (int index : graph.order)
    for (Operand source : graph.nodes[index].sources)
      ++readers[source.index];
  auto take = [&](int index) {
    if (const Node &node = graph.nodes[index]; node.bytes > 0)
      offsets[index] = buffers[node.device].take(node.bytes);
  };
  auto isReleasable = [](const Node &node) { return node.isInComputeBuffer() && !node.isOutput; };

  llvm::for_each(graph.inputs, take);
  for (int index : graph.order) {
    Node &node = graph.nodes[index];
    for (Operand source : node.sources)
      if (const Node &parent = graph.nodes[source.index];
          node.canBeInPlace && node.replaces == Absent && !source.isView && isReleasable(parent) &&
          parent.bytes == node.bytes && readers[source.index] == 1)
        node.replaces = source.index;
    if (node.replaces != Absent)
      offsets[index] = offsets[node.replaces];
    else if (node.kind == Node::Kind::Computed)
      take(index);
    for (Operand source : node.sources) {
      Node &parent = graph.nodes[source.index];
      if (--readers[source.index] > 0 || source.index == node.replaces || !isReleasable(parent) ||
          parent.bytes == 0)
        continue;
      parent.freedAfter = index;
      buffers[parent.device].give(offsets[source.index], parent.bytes);
    }
  }
  std::vector<ComputeSize> sizes;
  llvm::transform(buffers, std::back_inserter(sizes), std::mem_fn(&ComputeBuffer::size));
  return sizes;
}

} // namespace willfit::llamacpp
