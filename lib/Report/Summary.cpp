#include "Report/Summary.h"

#include "Analysis/Floors.h"
#include "Report/Owners.h"

#include <cmath>

namespace willfit {

/// Totals that are only shown stop at the largest integer, rather than failing the analysis.
static void add(int64_t &total, int64_t amount) {
  if (__builtin_add_overflow(total, amount, &total))
    total = INT64_MAX;
}

StringRef kindOf(Role role, bool isTraining) {
  switch (role) {
  case Role::Parameter:
  case Role::Reference:
    return "parameters";
  case Role::Buffer:
    return "buffers";
  case Role::Input:
    return "inputs";
  case Role::Saved:
    return "saved_activations";
  case Role::Gradient:
    return "gradients";
  case Role::OptimizerState:
    return "optimizer_state";
  case Role::Average:
    return "averaged_weights";
  case Role::Cache:
    return "kv_cache";
  case Role::Communication:
    return "communication_buffers";
  case Role::WeightCast:
    return isTraining ? "temporaries" : "autocast_weights";
  default:
    return isTraining ? "temporaries" : "activations";
  }
}

/// By operation: whether it is in a time round a step's loop that a later one stands for.
static std::vector<bool> findRepeated(const Graph &graph) {
  std::vector<bool> isRepeated(graph.operations.size() + 1);
  SmallVector<bool> open;
  bool isFollowed = false;
  for (size_t index = graph.operations.size(); index-- > 0;) {
    Effect effect = graph.operations[index].effect;
    if (effect == Effect::EndIteration)
      open.push_back(isFollowed);
    isRepeated[index] = llvm::is_contained(open, true);
    if (effect == Effect::BeginIteration)
      open.pop_back();
    isFollowed = effect == Effect::BeginIteration && index > 0 &&
                 graph.operations[index - 1].range == graph.operations[index].range;
  }
  return isRepeated;
}

namespace {

class RowBuilder {
public:
  RowBuilder(const Analysis &analysis, size_t maxDepth)
      : module(analysis.module()), maxDepth(maxDepth), work(module.calls.size()),
        saved(module.calls.size()), firstCall(module.layers.size()),
        isRepeated(findRepeated(module.forward)) {
    for (auto [index, operation] : llvm::enumerate(module.forward.operations))
      if (operation.call && !isRepeated[index])
        add(work[operation.call], module.forward.multiplyAdds(operation));
    for (StorageId id : analysis.worst().memory.liveAfterForward)
      if (const Storage &storage = analysis.worst().graph().storages[id]; storage.savedBy)
        add(saved[storage.savedBy], storage.bytes.value());
    // A call comes after its caller.
    for (size_t index = module.calls.size(); index-- > 1;) {
      CallId id(index);
      if (CallId caller = module.calls[id].caller) {
        add(work[caller], work[id]);
        add(saved[caller], saved[id]);
      }
      for (LayerId layer = module.calls[id].layer; layer; layer = module.layers[layer].parent)
        firstCall[layer] = id;
    }
  }

  void addChildren(LayerId parent, size_t depth, std::vector<LayerRow> &rows) const {
    std::vector<LayerId> children = module.layers[parent].children;
    llvm::stable_sort(
        children, [&](LayerId a, LayerId b) { return firstCall[a].index < firstCall[b].index; });
    for (LayerId id : children) {
      rows.push_back(rowOf(id, depth));
      if (depth < maxDepth)
        addChildren(id, depth + 1, rows);
    }
  }

  int64_t totalWork() const { return work[RootCall]; }

private:
  /// A container that is only looped over has no calls of its own.
  void addCosts(const Layer &layer, LayerRow &row) const {
    for (CallId call : layer.calls) {
      add(row.multiplyAdds, work[call]);
      add(row.savedBytes, saved[call]);
    }
    if (layer.calls.empty())
      for (LayerId child : layer.children)
        addCosts(module.layers[child], row);
  }

  LayerRow rowOf(LayerId id, size_t depth) const {
    const Layer &layer = module.layers[id];
    LayerRow row{&layer, depth};
    for (WeightId weight : module.weightsUnder(id))
      if (!module.weights[weight].isBuffer)
        add(row.parameters, module.forward.typeOf(module.weights[weight].value).numel().value());
    row.call = layer.calls.empty() ? nullptr : &module.calls[layer.calls.front()];
    for (CallId call : layer.calls) {
      if (isRepeated[std::min(module.calls[call].begin, isRepeated.size() - 1)])
        continue;
      ++row.calls;
      for (ValueId output : module.calls[call].outputs)
        add(row.outputBytes, module.forward.typeOf(output).bytes().value());
    }
    addCosts(layer, row);
    return row;
  }

  const Module &module;
  size_t maxDepth;
  IdVector<CallId, int64_t> work;
  IdVector<CallId, int64_t> saved;
  IdVector<LayerId, CallId> firstCall;
  std::vector<bool> isRepeated;
};

} // namespace

static int64_t residentBytes(const Graph &graph, Role role) {
  int64_t bytes = 0;
  for (ValueId resident : graph.residents)
    if (const Storage &storage = graph.storageOf(resident); storage.role == role)
      add(bytes, storage.bytes.value());
  return bytes;
}

static std::vector<RankRow> describeRanks(const Analysis &analysis) {
  std::vector<RankRow> rows;
  for (const Rank *rank : llvm::make_pointer_range(analysis.ranks)) {
    int64_t parameterBytes = residentBytes(rank->graph(), Role::Parameter);
    for (int64_t distance = 0; distance <= rank->followers; ++distance) {
      auto [peak, phase] = distance == 0 ? std::pair(rank->memory.peakBytes, rank->memory.peakPhase)
                                         : rank->peakOfFollower(distance);
      int64_t stage = rank->stage + distance;
      if (!rows.empty() && rows.back().peakBytes == peak && rows.back().blocks == rank->blocks &&
          rows.back().parameterBytes == parameterBytes)
        rows.back().lastStage = stage;
      else
        rows.push_back({stage, stage, rank->blocks, parameterBytes, peak, phase,
                        rank == &analysis.worst() && distance == 0});
    }
  }
  return rows;
}

static void countWeights(Summary &summary, const Module &module) {
  long double idle = 0;
  for (const Weight &weight : module.weights) {
    const TensorType &type = module.forward.typeOf(weight.value);
    int64_t elements = type.numel().value();
    add(weight.isBuffer ? summary.bufferElements : summary.parameters, elements);
    if (const Layer *experts = weight.isBuffer ? nullptr : module.expertsOf(weight))
      idle += static_cast<long double>(elements) * (experts->experts - experts->chosenExperts) /
              experts->experts;
    add(summary.weights, elements);
    add(summary.trainableParameters, weight.isTrainable ? elements : 0);
    add(summary.unusedParameters,
        !weight.isBuffer && module.layers[weight.owner].isUnused ? elements : 0);
  }
  summary.activeParameters = summary.parameters - std::llround(idle);
  summary.parameterBytes = residentBytes(summary.analysis.worst().graph(), Role::Parameter);
  summary.bufferBytes = residentBytes(summary.analysis.worst().graph(), Role::Buffer);
}

static void describePeak(Summary &summary) {
  constexpr size_t MostListed = 5;
  const Analysis &analysis = summary.analysis;
  const Module &module = analysis.module();
  bool isTraining = analysis.settings.isTraining();
  for (Role role : {Role::Parameter, Role::Buffer, Role::Input, Role::Saved, Role::Gradient,
                    Role::OptimizerState, Role::Average, Role::Cache, Role::Communication,
                    Role::WeightCast, Role::Activation})
    if (StringRef key = kindOf(role, isTraining);
        summary.atPeak.empty() || summary.atPeak.back().key != key)
      summary.atPeak.push_back({key});
  IdVector<StorageId, Owner> owners = findOwners(analysis);
  for (StorageId id : analysis.worst().memory.liveAtPeak) {
    const Storage &storage = analysis.worst().graph().storages[id];
    StringRef key = kindOf(storage.role, isTraining);
    llvm::find_if(summary.atPeak, [&](const MemoryKind &kind) { return kind.key == key; })->bytes +=
        storage.bytes.value();
    if (summary.largest.size() == MostListed)
      continue;
    std::string owner = layerName(module, owners[id].layer).str();
    if (storage.role == Role::Input)
      owner = storage.name.str();
    else if (storage.role < Role::Input)
      owner = owners[id].layer == RootLayer ? storage.name.str()
                                            : fmt::format("{}.{}", owner, storage.name);
    summary.largest.push_back(
        {&storage, &analysis.worst().graph().typeOf(storage.firstValue), key, owner});
  }
}

static void estimateClassically(Summary &summary) {
  const Module &module = summary.analysis.module();
  IdVector<CallId, char> hasInnerCalls(module.calls.size());
  for (const Call &call : module.calls)
    if (call.caller)
      hasInnerCalls[call.caller] = true;
  summary.layerSumBytes = summary.parameterBytes + summary.bufferBytes + summary.inputBytes;
  for (auto [call, isContainer] : llvm::zip(module.calls, hasInnerCalls))
    if (call.caller && !isContainer)
      for (ValueId output : call.outputs)
        add(summary.layerSumBytes, module.forward.typeOf(output).bytes().value());
  summary.opSumLowBytes = summary.opSumHighBytes = summary.opSumBytes =
      summary.analysis.worst().memory.allocatedBytes;
  add(summary.opSumLowBytes, summary.opSumBytes / 20);
  add(summary.opSumHighBytes, summary.opSumBytes / 10);
}

std::optional<int64_t> eagerPeakOf(const Program &program, const Analysis &analysis) {
  if (!analysis.settings.compiles())
    return std::nullopt;
  Settings settings = analysis.settings;
  settings.compile.reset();
  settings.isCompileSet = true;
  Diagnostics ignored;
  std::unique_ptr<Analysis> eager = analyze(program, std::move(settings), ignored);
  return eager->isComplete ? std::optional(eager->worst().memory.peakBytes) : std::nullopt;
}

Summary::Summary(const Program &program, const Analysis &analysis, size_t depth)
    : analysis(analysis), formula(peakFormula(program, analysis)), fit(judge(analysis)) {
  RowBuilder builder(analysis, depth);
  if (depth > 0)
    builder.addChildren(RootLayer, 1, rows);
  multiplyAdds = builder.totalWork();
  countWeights(*this, analysis.module());
  const Graph &graph = analysis.worst().graph();
  for (StorageId id : analysis.worst().memory.liveAfterForward) {
    const Storage &storage = graph.storages[id];
    inputBytes += storage.role == Role::Input ? storage.bytes.value() : 0;
    optimizerBytes += storage.role == Role::OptimizerState ? storage.bytes.value() : 0;
    emaBytes += storage.role == Role::Average ? storage.bytes.value() : 0;
  }
  gradientBytes = willfit::gradientBytes(analysis);
  ranks = describeRanks(analysis);
  describePeak(*this);
  estimateClassically(*this);
}

} // namespace willfit
