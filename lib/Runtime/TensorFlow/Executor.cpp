// The executor runs a kernel when its operands are ready, and hands it the buffer of one that has
// no other reader left.
#include "Runtime/TensorFlow/Passes.h"

namespace willfit::tensorflow {

static bool makesState(const Graph &graph, const Operation &operation) {
  return operation.effect == Effect::Allocate && operation.operands.empty() &&
         !operation.results.empty() &&
         graph.storageOf(operation.results.front()).role == Role::OptimizerState;
}

/// Calls `visit` with the storage of each tensor that the operation reads or writes.
static void forEachTouched(const Graph &graph, const Operation &operation,
                           function_ref<void(StorageId)> visit) {
  if (operation.effect != Effect::Release)
    for (ValueId value : llvm::concat<const ValueId>(operation.operands, operation.results))
      if (value)
        visit(graph.values[value].storage);
}

/// The two are kernels of their own, and only the input's has successors. So the filter's holds its
/// operands and its scratch on another thread, until the next convolution or product is due.
void overlapFilterGradients(Module &module, Graph &step) {
  std::vector<Operation> operations;
  operations.reserve(step.operations.size());
  SmallVector<Operation, 2> ending;
  for (Operation &operation : step.operations) {
    bool isConvolution = forwardName(operation).ends_with("convolution");
    if (isConvolution || operation.info.is(OpClass::Product) ||
        (!operation.isBackward && operation.effect != Effect::Release))
      llvm::append_range(operations, std::exchange(ending, {}));
    if (isConvolution && operation.results.size() > 1 &&
        step.typeOf(operation.results[1]).rank() > 1) {
      const TensorType &type = module.types.emplace_back(DType::U8, operation.scratch);
      ValueId patches =
          step.values.add({&type, step.storages.add({operation.scratch, Role::Temporary,
                                                     ValueId(step.values.size()), operation.range,
                                                     operation.call, "patches"})});
      Operation filter{.effect = Effect::Allocate,
                       .isBackward = true,
                       .kernel = ++module.kernelCount,
                       .call = operation.call,
                       .range = operation.range,
                       .info = {"filter_gradient"},
                       .results = {patches}};
      operations.push_back(filter);
      filter.results.clear();
      filter.operands = {operation.operands[0], operation.operands[1], operation.results[1],
                         patches};
      ending = {filter, releaseAfter(filter, patches)};
      operation.scratch = 0;
    }
    operations.push_back(std::move(operation));
  }
  llvm::append_range(operations, ending);
  step.operations = std::move(operations);
}

void scheduleUpdates(Graph &step) {
  // Each operation goes behind the one that has this number, counted from 1.
  std::vector<std::pair<size_t, size_t>> places;
  IdVector<StorageId, size_t> lastTouch(step.storages.size(), 0);
  size_t stepStart = 0;
  for (auto [index, operation] : llvm::enumerate(step.operations)) {
    size_t place = makesState(step, operation) ? 0 : index + 1;
    if (operation.phase() == phase::Step)
      stepStart = place;
    if (isUpdate(operation)) {
      place = stepStart;
      forEachTouched(step, operation,
                     [&](StorageId id) { place = std::max(place, lastTouch[id]); });
      // Keras's rules are chains of elementwise kernels. Those with state need one buffer beside
      // the gradient's.
      if (llvm::any_of(llvm::drop_begin(operation.operands, 3),
                       [&](ValueId state) { return step.typeOf(state).rank() > 0; }))
        operation.scratch = step.storageOf(operation.operands.front()).bytes;
    }
    forEachTouched(step, operation, [&](StorageId id) { lastTouch[id] = place; });
    places.emplace_back(place, index);
  }
  llvm::sort(places);
  std::vector<Operation> ordered;
  ordered.reserve(places.size());
  for (auto [place, index] : places)
    ordered.push_back(std::move(step.operations[index]));
  step.operations = std::move(ordered);
}

namespace {

class Forwarding {
public:
  explicit Forwarding(Graph &graph)
      : graph(graph), lastTouch(graph.storages.size(), nullptr), holders(graph.storages.size(), 0),
        buffers(graph.storages.size(), StorageId()) {
    for (ValueId resident : graph.residents)
      holders[graph.values[resident].storage] = INT32_MAX;
    for (const Operation &operation : graph.operations) {
      forEachTouched(graph, operation, [&](StorageId id) { lastTouch[id] = &operation; });
      if (operation.effect == Effect::Release)
        --holders[graph.values[operation.operands.front()].storage];
      else if (operation.effect != Effect::Overwrite)
        for (ValueId result : operation.results)
          ++holders[graph.values[result].storage];
      if (operation.info.is(OpClass::Pointwise) || operation.info.is(OpClass::Normalization))
        elementwise.insert(operation.info.name);
    }
    // The cross-entropy leaves its gradient where the logits were.
    elementwise.insert("nll_loss");
  }

  void run() {
    std::vector<Operation> operations;
    operations.reserve(graph.operations.size());
    for (const Operation &operation : graph.operations) {
      const ValueId *donor = findDonor(operation);
      operations.push_back(operation);
      if (!donor)
        continue;
      if (operation.results.size() > 1) {
        operations.back().results.erase(operations.back().results.begin());
        operations.back().scratch = 0;
        operations.push_back(operation);
        operations.back().results.truncate(1);
      }
      Operation &writer = operations.back();
      writer.effect = Effect::Alias;
      std::swap(writer.operands.front(), writer.operands[donor - operation.operands.begin()]);
      handOver(graph.values[*donor].storage, graph.values[writer.results.front()].storage);
    }
    graph.operations = std::move(operations);
    for (Value &value : graph.values)
      value.storage = bufferOf(value.storage);
  }

private:
  StorageId bufferOf(StorageId id) const { return buffers[id] ? buffers[id] : id; }

  bool mayForward(const Operation &operation) const {
    if (operation.effect != Effect::Allocate || operation.results.empty())
      return false;
    // A copy stands for a transposition, but for one that only lays a gradient out as PyTorch
    // would.
    if (operation.info.name == "clone")
      return graph.storageOf(operation.results.front()).role == Role::Gradient;
    return elementwise.contains(operation.info.name) ||
           elementwise.contains(forwardName(operation));
  }

  const ValueId *findDonor(const Operation &operation) const {
    if (!mayForward(operation))
      return nullptr;
    ValueId result = operation.results.front();
    Size bytes = graph.storageOf(result).bytes;
    for (const ValueId &operand : operation.operands) {
      StorageId id = operand ? graph.values[operand].storage : StorageId();
      if (id && lastTouch[id] == &operation && holders[id] == 0 &&
          graph.storages[id].role != Role::Scalar && graph.storages[id].bytes.identical(bytes) &&
          graph.typeOf(operand).dtype == graph.typeOf(result).dtype &&
          graph.typeOf(operand).numel().identical(graph.typeOf(result).numel()))
        return &operand;
    }
    return nullptr;
  }

  /// A buffer is reported as what it ends up holding.
  void handOver(StorageId from, StorageId to) {
    Storage &buffer = graph.storages[buffers[to] = bufferOf(from)];
    if (const Storage &last = graph.storages[to];
        last.role == Role::Saved || last.role == Role::Gradient) {
      buffer.role = last.role;
      buffer.savedBy = last.savedBy;
    }
  }

  Graph &graph;
  IdVector<StorageId, const Operation *> lastTouch;
  /// How many of its values outlive the step.
  IdVector<StorageId, int64_t> holders;
  /// The storage that each was written over, if any.
  IdVector<StorageId, StorageId> buffers;
  llvm::StringSet<> elementwise;
};

} // namespace

void forwardBuffers(Graph &step) { Forwarding(step).run(); }

} // namespace willfit::tensorflow
