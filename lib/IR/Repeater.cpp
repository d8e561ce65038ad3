#include "IR/Repeater.h"

#include "Support/Limits.h"
#include "Support/Steps.h"

#include <llvm/ADT/Sequence.h>

namespace willfit {

void Counterparts::add(const Stretch &stretch, const Extent &start) {
  auto addMade = [&]<typename IdType>(Renumbering<IdType> &ids, uint32_t Extent::*list) {
    if (uint32_t count = stretch.end.*list - stretch.begin.*list; count > 0)
      ids.add(IdType(stretch.begin.*list), IdType(start.*list), count);
  };
  addMade(values, &Extent::values);
  addMade(storages, &Extent::storages);
  addMade(calls, &Extent::calls);
  addMade(layers, &Extent::layers);
  addMade(weights, &Extent::weights);
}

static auto indicesIn(const Stretch &stretch, uint32_t Extent::*list) {
  return llvm::seq(stretch.begin.*list, stretch.end.*list);
}

Extent Repeater::extent() const {
  auto countOf = [](const auto &list) { return static_cast<uint32_t>(list.size()); };
  const Graph &graph = builder.graph;
  return {countOf(graph.operations),   countOf(graph.values), countOf(graph.storages),
          countOf(graph.residents),    countOf(module.calls), countOf(module.layers),
          countOf(module.weights),     module.kernelCount,    countOf(module.compiledSpans),
          countOf(module.graphBreaks), builder.operatorCount, builder.handleCount};
}

bool Repeater::hasRoomFor(const Stretch &stretch) const {
  Extent now = extent();
  auto after = [&](auto list) { return now.*list + (stretch.end.*list - stretch.begin.*list); };
  return after(&Extent::operators) < builder.operatorLimit &&
         after(&Extent::layers) < limits::Instances && after(&Extent::weights) < limits::Weights;
}

void Repeater::expect(const Stretch &stretch, size_t times) {
  Extent now = extent();
  auto reserve = [&](auto &items, uint32_t Extent::*list) {
    size_t added = std::min(times * (stretch.end.*list - stretch.begin.*list), limits::Operators);
    // A second kind of block would otherwise have them copied for a little more room.
    if (now.*list + added > items.capacity())
      items.reserve((now.*list + added) * 5 / 4);
  };
  reserve(builder.graph.operations, &Extent::operations);
  reserve(builder.graph.storages, &Extent::storages);
  reserve(module.calls, &Extent::calls);
  reserve(module.layers, &Extent::layers);
}

bool Repeater::isCovered(const Stretch &stretch, const Counterparts &of) const {
  const Graph &graph = builder.graph;
  auto areKnown = [&](ArrayRef<ValueId> values) {
    return llvm::all_of(values, [&](ValueId value) { return !value || of.values(value); });
  };
  auto isKnownOperation = [&](uint32_t index) {
    const Operation &operation = graph.operations[index];
    return areKnown(operation.operands) && of.calls(operation.call);
  };
  auto isKnownValue = [&](uint32_t index) {
    return static_cast<bool>(of.storages(graph.values[ValueId(index)].storage));
  };
  auto isKnownCall = [&](uint32_t index) {
    const Call &call = module.calls[CallId(index)];
    return of.layers(call.layer) && areKnown(call.inputs) && areKnown(call.outputs);
  };
  return llvm::all_of(indicesIn(stretch, &Extent::operations), isKnownOperation) &&
         llvm::all_of(indicesIn(stretch, &Extent::values), isKnownValue) &&
         llvm::all_of(indicesIn(stretch, &Extent::calls), isKnownCall);
}

void Repeater::repeat(const Stretch &stretch, const Counterparts &of) {
  Graph &graph = builder.graph;
  const Extent now = extent();
  const uint32_t later = now.operations - stretch.begin.operations;
  const uint32_t operations = stretch.end.operations - stretch.begin.operations;
  StepBudget::spend(operations + (stretch.end.layers - stretch.begin.layers));
  auto renumber = [&](llvm::MutableArrayRef<ValueId> values) {
    for (ValueId &value : values)
      value = value ? of.values(value) : value;
  };

  for (uint32_t index : indicesIn(stretch, &Extent::values)) {
    Value value = graph.values[ValueId(index)];
    graph.values.add({value.type, of.storages(value.storage)});
  }
  for (uint32_t index : indicesIn(stretch, &Extent::storages)) {
    Storage &storage = graph.storages[graph.storages.add(graph.storages[StorageId(index)])];
    storage.firstValue = of.values(storage.firstValue);
    storage.call = of.calls(storage.call);
    builder.storageUsers.add(0);
  }
  for (uint32_t index : indicesIn(stretch, &Extent::residents)) {
    ValueId resident = graph.residents.emplace_back(of.values(graph.residents[index]));
    ++builder.storageUsers[graph.values[resident].storage];
    ++builder.handleCount;
  }
  builder.makeRoom(operations);
  for (uint32_t index : indicesIn(stretch, &Extent::operations)) {
    Operation &operation = graph.operations.emplace_back(graph.operations[index]);
    operation.call = of.calls(operation.call);
    operation.kernel += operation.kernel != 0 ? now.kernels - stretch.begin.kernels : 0;
    renumber(operation.operands);
    renumber(operation.results);
  }
  builder.operatorCount += stretch.end.operators - stretch.begin.operators;
  module.kernelCount += stretch.end.kernels - stretch.begin.kernels;

  for (uint32_t index = stretch.begin.layers; index < stretch.end.layers; ++index)
    module.layers.add({});
  for (uint32_t index : indicesIn(stretch, &Extent::weights)) {
    Weight &weight = module.weights[module.weights.add(module.weights[WeightId(index)])];
    weight.owner = of.layers(weight.owner);
    weight.value = of.values(weight.value);
  }
  for (uint32_t index : indicesIn(stretch, &Extent::calls)) {
    Call &call = module.calls[module.calls.add(module.calls[CallId(index)])];
    call.layer = of.layers(call.layer);
    call.caller = of.calls(call.caller);
    renumber(call.inputs);
    renumber(call.outputs);
    call.begin += later;
    call.end += later;
  }
  for (uint32_t index : indicesIn(stretch, &Extent::compiledSpans)) {
    CompiledSpan span = module.compiledSpans[index];
    module.compiledSpans.push_back({span.begin + later, span.end + later, span.isEnabled});
  }
  for (uint32_t index : indicesIn(stretch, &Extent::graphBreaks)) {
    auto [operation, range] = module.graphBreaks[index];
    module.graphBreaks.emplace_back(operation + later, range);
  }
}

Tensor Repeater::makeHandle(TensorState state) {
  builder.makeRoom();
  ++builder.storageUsers[builder.graph.values[state.value].storage];
  ++builder.handleCount;
  state.references = 1;
  return Tensor(new (builder.states) TensorState(std::move(state)));
}

} // namespace willfit
