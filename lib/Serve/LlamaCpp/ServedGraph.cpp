// One device's part of ggml's graph, in the typed IR, for the reports and the timeline.
#include "Serve/LlamaCpp/Buffers.h"

#include <map>

namespace willfit::llamacpp {
namespace {

class GraphWriter {
public:
  GraphWriter(Module &module, const GgmlGraph &ggml, int device)
      : module(module), ggml(ggml), device(device), values(ggml.nodes.size()) {}

  void addResident(const Resident &resident) {
    if (resident.cache) {
      graph.residents.push_back(
          addStorage(resident.bytes, Role::Cache, *resident.cache,
                     resident.buffer == &DeviceBuffers::states ? "state" : "kv_cache"));
      return;
    }
    ValueId original = module.weights[resident.weight].value;
    Storage storage = module.forward.storageOf(original);
    storage.bytes = resident.bytes;
    graph.residents.push_back(addValue(storage, module.forward.values[original].type));
  }

  Graph finish(const DeviceBuffers &buffers) {
    const Call &root = module.calls[RootCall];
    Operation start{
        .effect = Effect::Phase, .call = RootCall, .range = root.range, .info = {phase::Prefill}};
    graph.operations.reserve(2 * ggml.order.size());
    graph.operations.push_back(start);
    for (int index : ggml.inputs)
      if (ggml.nodes[index].device == device)
        write(index);
    for (int index : ggml.order) {
      const Node &node = ggml.nodes[index];
      if (node.device == device && node.kind == Node::Kind::Computed && node.bytes > 0)
        write(index);
      for (Operand source : node.sources)
        if (const Node &parent = ggml.nodes[source.index];
            parent.freedAfter == index && values[source.index]) {
          graph.operations.push_back(
              releaseAfter(*node.source, std::exchange(values[source.index], {})));
          liveBytes -= parent.bytes;
        }
    }
    // The buffers are held whole, so what no tensor ever fills counts too.
    for (auto [bytes, name] : {std::pair(buffers.compute - peakBytes, "holes"),
                               std::pair(buffers.output, "output_buffer")})
      if (bytes > 0)
        graph.residents.push_back(addStorage(bytes, Role::Temporary, start, name));
    return std::move(graph);
  }

private:
  ValueId addValue(Storage storage, const TensorType *type) {
    storage.firstValue = ValueId(graph.values.size());
    return graph.values.add({type, graph.storages.add(storage)});
  }

  ValueId addStorage(int64_t bytes, Role role, const Operation &source, StringRef name,
                     int64_t rows = 0, DType dtype = DType::U8) {
    const TensorType *&type = types[{bytes, rows, static_cast<int>(dtype)}];
    if (int64_t column = rows * info(dtype).bits / 8; !type)
      type = rows > 0 && bytes % column == 0
                 ? &module.types.emplace_back(dtype, Shape{rows, bytes / column})
                 : &module.types.emplace_back(DType::U8, Size(bytes));
    return addValue({bytes, role, {}, source.range, source.call, name}, type);
  }

  void write(int index) {
    const Node &node = ggml.nodes[index];
    Operation operation{.effect = Effect::Allocate,
                        .call = node.source->call,
                        .range = node.source->range,
                        .info = {node.name}};
    if (node.replaces != Absent) {
      ValueId old = values[node.replaces];
      operation.effect = Effect::Overwrite;
      operation.operands.push_back(old);
      values[index] = graph.values.add(Value(graph.values[old]));
    } else {
      values[index] =
          addStorage(node.bytes, node.kind == Node::Kind::Input ? Role::Input : Role::Activation,
                     *node.source, node.name, node.rows, node.dtype);
      liveBytes += node.bytes;
      peakBytes = std::max(peakBytes, liveBytes);
    }
    for (Operand source : node.sources)
      if (source.index != node.replaces && values[source.index])
        operation.operands.push_back(values[source.index]);
    operation.results.push_back(values[index]);
    graph.operations.push_back(std::move(operation));
  }

  Module &module;
  const GgmlGraph &ggml;
  int device;
  Graph graph;
  std::vector<ValueId> values;
  std::map<std::tuple<int64_t, int64_t, int>, const TensorType *> types;
  int64_t liveBytes = 0;
  int64_t peakBytes = 0;
};

} // namespace

ServedGpu describeDevice(Module &module, const Plan &plan, const Buffers &buffers, int device) {
  GraphWriter writer(module, buffers.graph, device);
  forEachResident(plan, [&](const Resident &resident) {
    if (resident.device == device)
      writer.addResident(resident);
  });
  const DeviceBuffers &own = buffers.devices[device];
  bool areWindowsFull = llvm::all_of(plan.network.caches, [&](const CacheLayer &cache) {
    return cache.window == 0 || plan.cellsOf(cache) < plan.sequenceContext;
  });
  return {.graph = writer.finish(own),
          .stage = device,
          .blocks = llvm::count(ArrayRef(plan.placement.units).drop_back(), device),
          .cacheBytes = own.caches(),
          .fixedCacheBytes = own.states + (areWindowsFull ? own.windowedCaches : 0)};
}

} // namespace willfit::llamacpp
