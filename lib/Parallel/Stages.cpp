#include "Parallel/Stages.h"

#include "IR/Structure.h"
#include "Support/Text.h"

namespace willfit {

/// Blocks left over go to the middle stages, since the first and last hold the embedding and the
/// head, and to later ones first, since they have fewer micro-batches in flight.
static void dealBlocks(std::vector<Stage> &stages, int64_t blocks) {
  int64_t count = std::ssize(stages);
  for (Stage &stage : stages) {
    int64_t turn = stage.index == 0 ? count - 1
                   : stage.isLast() ? count - 2
                                    : count - 2 - stage.index;
    stage.blocks = (blocks / count) + (turn < blocks % count);
  }
}

static std::vector<int64_t> stageOfEachOperation(const Module &module, ArrayRef<LayerId> blocks,
                                                 ArrayRef<Stage> stages) {
  constexpr int64_t Between = -1;
  IdVector<LayerId, int64_t> ofLayer(module.layers.size(), Between);
  for (const Stage &stage : stages) {
    for (LayerId block : blocks.take_front(stage.blocks))
      ofLayer[block] = stage.index;
    blocks = blocks.drop_front(stage.blocks);
  }
  IdVector<CallId, int64_t> ofCall;
  for (const Call &call : module.calls)
    ofCall.add(call.caller && ofCall[call.caller] != Between ? ofCall[call.caller]
                                                             : ofLayer[call.layer]);
  std::vector<int64_t> ofOperation;
  int64_t current = 0;
  for (const Operation &operation : module.forward.operations) {
    if (operation.effect == Effect::Phase)
      current = 0;
    else if (operation.call && ofCall[operation.call] != Between)
      current = ofCall[operation.call];
    ofOperation.push_back(current);
  }
  return ofOperation;
}

static void findCrossings(const Module &module, ArrayRef<int64_t> stageOf,
                          std::vector<Stage> &stages) {
  const Graph &graph = module.forward;
  std::vector<int64_t> madeBy(graph.values.size(), -1);
  llvm::BitVector isRead(graph.storages.size());
  for (auto [index, operation] : llvm::enumerate(graph.operations)) {
    Stage &stage = stages[stageOf[index]];
    stage.operations.set(index);
    for (ValueId value : operation.operands) {
      if (!value || operation.effect == Effect::Release)
        continue;
      stage.residents.set(graph.values[value].storage.index);
      isRead.set(graph.values[value].storage.index);
      int64_t maker = madeBy[value.index];
      if (maker < 0 || stageOf[maker] == stage.index)
        continue;
      stage.received.set(value.index);
      if (graph.operations[maker].isTracked && operation.isTracked)
        stages[stageOf[maker]].sent.set(value.index);
    }
    for (ValueId result : operation.results)
      madeBy[result.index] = static_cast<int64_t>(index);
  }
  // A weight that nothing reads lives with its layer, or else on the first stage.
  for (ValueId resident : graph.residents)
    if (StorageId id = graph.values[resident].storage; !isRead[id.index]) {
      CallId call = graph.storages[id].call;
      size_t at = call ? std::min(module.calls[call].begin, stageOf.size() - 1) : 0;
      stages[stageOf[at]].residents.set(id.index);
    }
}

bool areAlike(const Module &module, const Stage &a, const Stage &b,
              ArrayRef<LayerId> checkpointed) {
  if (a.operations.count() != b.operations.count() || a.received.count() != b.received.count() ||
      a.sent.count() != b.sent.count() || a.residents.count() != b.residents.count())
    return false;
  const Graph &graph = module.forward;
  llvm::BitVector beginsCheckpoint(graph.operations.size() + 1);
  for (LayerId layer : checkpointed)
    for (CallId call : module.layers[layer].calls)
      beginsCheckpoint.set(module.calls[call].begin);
  auto isSameSize = [&](ValueId x, ValueId y) {
    return x && y ? graph.storageOf(x).bytes.identical(graph.storageOf(y).bytes) : !x && !y;
  };
  for (auto [i, j] : llvm::zip(a.operations.set_bits(), b.operations.set_bits())) {
    const Operation &x = graph.operations[i];
    const Operation &y = graph.operations[j];
    if (x.info != y.info || x.isTracked != y.isTracked ||
        beginsCheckpoint[i] != beginsCheckpoint[j] ||
        !std::ranges::equal(x.operands, y.operands, isSameSize) ||
        !std::ranges::equal(x.results, y.results, isSameSize))
      return false;
  }
  return true;
}

std::vector<Stage> planStages(const Module &module, const Settings &settings,
                              Diagnostics &diagnostics) {
  if (!settings.parallel || settings.parallel->stages == 1)
    return {Stage()};
  int64_t count = settings.parallel->stages;
  std::vector<LayerId> blocks = repeatedBlocks(module);
  llvm::erase_if(blocks, [&](LayerId id) { return module.layers[id].calls.empty(); });
  llvm::stable_sort(blocks, [&](LayerId a, LayerId b) {
    return module.layers[a].calls.front().index < module.layers[b].calls.front().index;
  });
  std::string problem = fmt::format("{} cannot be divided {}among {} stages",
                                    counted(std::ssize(blocks), "repeated block"),
                                    std::ssize(blocks) < count ? "" : "evenly ", count);
  if (std::ssize(blocks) < count) {
    diagnostics.report(Diag::NotDivisible, settings.parallel->range, problem);
    return {};
  }
  if (std::ssize(blocks) % count != 0)
    diagnostics.report(Diag::UnevenStages, settings.parallel->range, problem);
  const Graph &graph = module.forward;
  std::vector<Stage> stages;
  stages.reserve(count);
  for (int64_t index = 0; index < count; ++index)
    stages.push_back({index, count, 0, llvm::BitVector(graph.operations.size()),
                      llvm::BitVector(graph.values.size()), llvm::BitVector(graph.values.size()),
                      llvm::BitVector(graph.storages.size())});
  dealBlocks(stages, std::ssize(blocks));
  findCrossings(module, stageOfEachOperation(module, blocks, stages), stages);
  return stages;
}

} // namespace willfit
