#include "Runtime/Compile/Inductor/Inductor.h"

#include "Runtime/Compile/Inductor/Scheduler.h"

namespace willfit::inductor {

/// Each node is a kernel, and each result is freed after its last use.
static fx::Schedule scheduleUnfused(const fx::Graph &graph) {
  fx::Schedule schedule;
  IdVector<NodeId, SmallVector<fx::BufferId, 1>> memories(graph.nodes.size());
  IdVector<fx::BufferId, std::optional<size_t>> lastUses;
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    NodeId id(index);
    auto allocate = [&](Size bytes) {
      lastUses.add({});
      return memories[id].emplace_back(schedule.buffers.add({id, bytes}));
    };
    if (node.kind == Kind::Input) {
      allocate(0);
      continue;
    }
    if (node.isView() || node.kind == Kind::Item || node.kind == Kind::Write)
      memories[id] = {
          memories[node.operands[0]][node.kind == Kind::Item ? node.attributes[0].value() : 0]};
    if (node.isView() || node.kind == Kind::Item)
      continue;
    fx::Launch launch{id, node.name};
    if (node.kind != Kind::Write)
      for (const TensorType *type : node.type ? ArrayRef(node.type) : ArrayRef(node.results))
        launch.allocates.push_back(allocate(type ? type->bytes() : 0));
    for (NodeId operand : node.operands)
      if (operand)
        launch.reads.append(memories[operand]);
    for (fx::BufferId used : llvm::concat<fx::BufferId>(launch.allocates, launch.reads))
      lastUses[used] = schedule.launches.size();
    schedule.launches.push_back(std::move(launch));
  }
  for (NodeId output : graph.outputs) {
    schedule.outputs.push_back({memories[output].front(), graph.nodes[output].type});
    lastUses[memories[output].front()].reset();
  }
  for (auto [index, launch] : llvm::enumerate(lastUses))
    if (launch)
      schedule.launches[*launch].frees.emplace_back(index);
  return schedule;
}

/// Far beyond any card, where Inductor's sums of sizes could overflow.
static bool hasVastTensor(const fx::Graph &graph) {
  constexpr double MostElements = 1e13;
  return llvm::any_of(graph.nodes, [](const fx::Node &node) {
    double count = 1;
    for (Size size : node.type ? ArrayRef(node.type->shape) : ArrayRef<Size>())
      count *= static_cast<double>(std::max<int64_t>(size.value(), 1));
    return count > MostElements;
  });
}

fx::Schedule schedule(Module &module, const fx::Graph &graph, const CompileOptions &options,
                      CompiledBackend backend) {
  if (!options.usesInductor)
    return scheduleUnfused(graph);
  // Nearly every choice compares sizes, and PyTorch makes them all again for other sizes.
  for (const Symbol &symbol : module.sizes.symbols())
    symbol.size.pin();
  if (hasVastTensor(graph))
    return scheduleUnfused(graph);
  Source source(graph, options, backend, module.target);
  Lowered lowered = lower(source);
  Scheduler scheduler(source, lowered);
  fuse(scheduler);
  std::vector<int64_t> estimate = reorderForPeakMemory(scheduler);
  return writeWrapper(module, scheduler, estimate);
}

} // namespace willfit::inductor
