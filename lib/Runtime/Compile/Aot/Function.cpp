#include "Runtime/Compile/Aot/Function.h"

#include "Runtime/Compile/Inductor/Inductor.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit::aot {

Function::Function(Builder &builder, const Regions &regions, Region given,
                   ArrayRef<bool> needsGradient, const Setup &setup)
    : region(std::move(given)), builder(builder), setup(setup),
      joint(builder.module, setup.backend == CompiledBackend::Cuda),
      outputs(trace(joint, regions, region, needsGradient, builder.kernels, setup)) {
  simplify(joint);
  halves = partition(joint, setup.options.activationMemoryBudget);
  joint.nodes = {};
  forwardSchedule =
      inductor::schedule(builder.module, halves.forward.graph, setup.options, setup.backend);
  if (!region.isCheckpointed && region.checkpoints.empty() &&
      llvm::any_of(halves.backward.graph.nodes,
                   [](const fx::Node &node) { return node.name == "dequantize"; }))
    builder.addDoubt(
        "without `checkpoint`, the compiler may save quantized weights as it expanded them");
}

/// Under tensor parallelism, a buffer is split as the operation's tensor of its size is.
static int64_t shardsOf(const Graph &forward, const Operation *source, const TensorType &type) {
  if (source)
    for (ValueId value : llvm::concat<const ValueId>(source->results, source->operands))
      if (value && forward.storageOf(value).shards > 1 &&
          forward.typeOf(value).numel().identical(type.numel()))
        return forward.storageOf(value).shards;
  return 1;
}

/// Inductor sees whole sizes here, so a split tensor's buffer may go on to hold a whole one. It is
/// split only if every kernel that reads it has a split tensor of its size.
static IdVector<fx::BufferId, int64_t> shardsOfBuffers(const Graph &forward, const Half &half,
                                                       const fx::Schedule &schedule) {
  IdVector<fx::BufferId, int64_t> shards;
  auto typeOf = [&](fx::BufferId id) {
    const fx::Node &node = half.graph.nodes[schedule.buffers[id].node];
    return node.type ? node.type : node.results.front();
  };
  for (auto [index, buffer] : llvm::enumerate(schedule.buffers))
    shards.add(shardsOf(forward, half.sources[buffer.node], *typeOf(fx::BufferId(index))));
  for (const fx::Launch &launch : schedule.launches)
    for (fx::BufferId id : launch.reads) {
      auto isSplitAt = [&](NodeId node) {
        return shardsOf(forward, half.sources[node], *typeOf(id)) > 1;
      };
      if (shards[id] > 1 && !isSplitAt(launch.node) && llvm::none_of(launch.fused, isSplitAt))
        shards[id] = 1;
    }
  return shards;
}

void Function::emit(const Half &half, const fx::Schedule &schedule, const fx::Launch &launch,
                    IdVector<fx::BufferId, Tensor> &buffers) const {
  SmallVector<Tensor, 4> reads;
  for (fx::BufferId id : launch.reads)
    if (buffers[id])
      reads.push_back(buffers[id]);
  if (reads.empty() && launch.allocates.empty())
    return;
  const fx::Node &node = half.graph.nodes[launch.node];
  Kernel kernel = reads.empty()
                      ? Kernel(launch.name, builder)
                      : Kernel({launch.name, OpClass::Opaque, nullptr, trait::ReadsPacked}, reads);
  const Graph &forward = builder.module.forward;
  const Operation *source = half.sources[launch.node];
  kernel.scratch(launch.scratch);
  if (node.kind == Kind::Extern) {
    // The forward graph's are split already.
    int64_t shards = node.origin == source || source->results.empty()
                         ? 1
                         : forward.storageOf(source->results[0]).shards;
    kernel.scratch(launch.scratch + floorDiv(node.origin->scratch, shards))
        .workspace(node.origin->workspace ? *node.origin->workspace : LibraryWorkspace())
        .calls(node.origin->library);
  }
  SmallVector<TensorType, 2> types;
  for (fx::BufferId id : launch.allocates) {
    const TensorType *type = half.graph.nodes[schedule.buffers[id].node].type;
    types.push_back(type ? *type : TensorType(DType::U8, schedule.buffers[id].bytes));
  }
  // One that only reuses buffers is shown as an alias of what it reads.
  SmallVector<Tensor, 3> made =
      types.empty() ? kernel.aliases(reads.front().type()) : kernel.makeAll(types);
  SmallVector<SourceRange> ranges;
  for (NodeId id : launch.fused)
    if (half.sources[id] && !llvm::is_contained(ranges, half.sources[id]->range))
      ranges.push_back(half.sources[id]->range);
  builder.graph.operations.back().fusedFrom = ArrayRef(ranges).copy(builder.module.arena);
  for (auto [id, tensor] : llvm::zip(launch.allocates, made)) {
    builder.storageOf(tensor).bytes = schedule.buffers[id].bytes;
    buffers[id] = tensor;
  }
}

Function::Tensors Function::launch(const Half &half, const fx::Schedule &schedule, Tensors inputs,
                                   Observer observer) const {
  llvm::SaveAndRestore origin(builder.at);
  builder.at.region = builder.module.forward.operations[region.begin].region;
  IdVector<fx::BufferId, Tensor> buffers(schedule.buffers.size());
  for (auto [index, buffer] : llvm::enumerate(schedule.buffers))
    if (buffer.node.index < inputs.size() && buffer.bytes.identical(0))
      buffers[fx::BufferId(index)] = inputs[buffer.node.index];
  inputs.clear();

  IdVector<fx::BufferId, int64_t> shards = shardsOfBuffers(builder.module.forward, half, schedule);
  bool wasInAttention = false;
  for (const fx::Launch &each : schedule.launches) {
    if (const Operation *source = half.sources[each.node]) {
      bool isInAttention = source->info.is(OpClass::Attention);
      if (std::exchange(wasInAttention, isInAttention) || isInAttention)
        observer(source - builder.module.forward.operations.data());
      builder.at.moveTo(*source);
    }
    emit(half, schedule, each, buffers);
    for (fx::BufferId id : each.allocates)
      builder.storageOf(buffers[id]).split(shards[id]);
    for (fx::BufferId id : each.frees)
      buffers[id] = {};
  }
  Tensors results;
  llvm::DenseMap<uint32_t, Tensor> byNode;
  for (auto [node, placed] : llvm::zip(half.graph.outputs, schedule.outputs)) {
    Tensor &result = byNode[node.index];
    if (!result)
      result = Kernel({"reinterpret", OpClass::View}, buffers[placed.buffer]).alias(*placed.type);
    results.push_back(result);
  }
  return results;
}

Function::Results Function::forward(const Tensors &inputs, Observer observer) const {
  Tensors made = launch(halves.forward, forwardSchedule, inputs, observer);
  const Graph &graph = builder.module.forward;
  Results results;
  Tensor *next = made.begin();
  for (auto [value, output] : llvm::zip(region.outputs, outputs)) {
    results.outputs.push_back(
        output.input
            ? Kernel({"alias", OpClass::View}, inputs[*output.input]).alias(graph.typeOf(value))
            : *next++);
    if (Storage &storage = builder.storageOf(results.outputs.back());
        graph.storageOf(value).role == Role::Cache)
      storage.role = Role::Cache;
  }
  results.saved.append(next, made.end());
  return results;
}

Function::Tensors Function::backward(Tensors saved, ArrayRef<Tensor> grads, bool retainsGraph,
                                     Observer observer) {
  fx::Graph &graph = halves.backward.graph;
  if (!backwardSchedule) {
    for (auto [node, tensor] : llvm::zip(graph.nodes, saved)) {
      node.type = &tensor.type();
      node.isDonated &= !retainsGraph;
    }
    graph.followsChannelsLast = forwardSchedule.isChannelsLast;
    backwardSchedule = inductor::schedule(builder.module, graph, setup.options, setup.backend);
  }
  // Autograd makes zeros for an output that had no gradient, and holds them until the call returns.
  Tensors zeros;
  for (auto [index, output] : llvm::enumerate(outputs)) {
    if (!output.hasTangent)
      continue;
    const TensorType &type = *graph.nodes[NodeId(saved.size())].type;
    Tensor tangent = index < grads.size() ? grads[index] : Tensor();
    auto isLaidOutAlike = [&](int axis) {
      return type.shape[axis] == 1 || tangent.type().strides[axis] == type.strides[axis];
    };
    if (!tangent || !llvm::all_of(llvm::seq(type.rank()), isLaidOutAlike)) {
      tangent = tangent ? Kernel({"clone", OpClass::Pointwise}, tangent).make(type)
                        : zeros.emplace_back(Kernel("zeros", builder).make(type));
      builder.storageOf(tangent).split(
          builder.module.forward.storageOf(region.outputs[index]).shards);
    }
    saved.push_back(std::move(tangent));
  }
  Tensors made = launch(halves.backward, *backwardSchedule, std::move(saved), observer);
  Tensors gradients(region.inputs.size());
  for (auto [index, gradient] : llvm::zip(halves.differentiatedPrimals, made))
    gradients[index] = std::move(gradient);
  return gradients;
}

} // namespace willfit::aot
