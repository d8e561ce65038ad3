#include "Serve/LlamaCpp/Buffers.h"

#include <cmath>

namespace willfit::llamacpp {

void forEachResident(const Plan &plan, function_ref<void(const Resident &)> visit) {
  const Network &network = plan.network;
  const Placement &placement = plan.placement;
  SplitMode mode = plan.options.splitMode;
  auto offer = [&](Resident resident, bool isShared) {
    if (!isShared || resident.device == placement.host)
      return visit(resident);
    auto whole = static_cast<double>(resident.bytes);
    for (auto [gpu, share] : llvm::enumerate(plan.options.shares)) {
      resident.device = static_cast<int>(gpu);
      resident.bytes = std::llround(whole * share);
      visit(resident);
    }
  };
  for (auto [tensor, device] : llvm::zip(network.tensors, placement.tensors)) {
    if (device == Absent ||
        (tensor.original != Absent && placement.tensors[tensor.original] == device &&
         !network.habits.loadsTiedHeadTwice))
      continue;
    bool isProjector = tensor.part == FileTensor::Part::Projector;
    bool isMatrix = tensor.elements > tensor.rowLength && !isProjector;
    offer({device, bytesOn(tensor, device != placement.host),
           isProjector ? &DeviceBuffers::projector : &DeviceBuffers::model, tensor.weight},
          isMatrix &&
              (mode == SplitMode::Tensor || (mode == SplitMode::Row && tensor.expertRole.empty())));
  }
  for (const CacheLayer &cache : network.caches)
    offer({plan.cacheDevice(cache.block),
           checkedAdd(plan.keyBytes(cache), plan.valueBytes(cache)),
           cache.window > 0 ? &DeviceBuffers::windowedCaches : &DeviceBuffers::fullCaches,
           {},
           cache.source},
          mode == SplitMode::Tensor);
  for (const RecurrentState &state : network.states)
    offer({plan.cacheDevice(state.block),
           plan.bytesOf(state),
           &DeviceBuffers::states,
           {},
           state.source},
          mode == SplitMode::Tensor);
}

Buffers sizeBuffers(const Plan &plan) {
  int host = plan.placement.host;
  Buffers buffers{buildGraph(plan), std::vector<DeviceBuffers>(host + 1)};
  forEachResident(plan, [&](const Resident &resident) {
    int64_t &sum = buffers.devices[resident.device].*resident.buffer;
    sum = checkedAdd(sum, resident.bytes);
  });
  buffers.devices[host].output = 4 * plan.network.vocabulary * plan.options.sequences;
  schedule(plan, buffers.graph);
  for (auto [device, size] : llvm::zip(buffers.devices, allocate(buffers.graph, host))) {
    device.compute = size.bytes;
    device.moreCompute = size.mostBytes - size.bytes;
  }
  for (int index : buffers.graph.order)
    if (const Node &node = buffers.graph.nodes[index]; node.device != host) {
      DeviceBuffers &device = buffers.devices[node.device];
      device.scratch = std::max(device.scratch, node.scratchBytes);
      device.mostScratch = std::max(device.mostScratch, node.mostScratchBytes);
    }
  return buffers;
}

} // namespace willfit::llamacpp
