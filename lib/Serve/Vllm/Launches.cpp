// A model's file spells out each norm, rotation and softmax, but vLLM runs those inside a few
// kernels. So only some tensors get a buffer:
//
//     residual -> [norm] -> normed -> [product] -> gate, up -> [silu, mul] -> hidden -> [product]
//
// - the result of a product with a weight, of attention, of a lookup, and of a layer of experts;
// - what such a product reads;
// - the residual stream: a sum of buffers, as wide as the model, that is read more than once.
//
// Every other tensor is only a list of the buffers that it follows from, and to read it is to read
// those. A buffer lasts until the layer that last reads it returns, as Python's variables do. One
// walk, linear in the graph.
#include "Serve/Vllm/Launches.h"

#include "IR/Structure.h"
#include "Serve/ServingRuntime.h"
#include "Serve/Vllm/Weights.h"

namespace willfit::vllm {
namespace {

struct Fused {
  /// Indices of launches.
  SmallVector<uint32_t, 2> sources;
  bool hasBuffer = false;
  int32_t readers = 0;
};

class LaunchPlanner {
public:
  LaunchPlanner(const Outline &outline, const Options &options)
      : outline(outline), module(outline.module), graph(outline.graph), options(options),
        tensors(graph.storages.size()) {}

  Launches plan() {
    for (const Operation &operation : graph.operations)
      for (ValueId operand :
           computes(operation) ? ArrayRef(operation.operands) : ArrayRef<ValueId>())
        if (operand)
          ++fused(operand).readers;
    for (auto [storage, origin] : llvm::zip(graph.storages, outline.origins))
      if (storage.role == Role::Input && origin == Origin::Image)
        launches.pixelBytes += bytesOf(storage.firstValue);
    for (now = 0; now < outline.head; ++now)
      visit(graph.operations[now]);
    if (outline.vocabulary > 0)
      for (ValueId operand : graph.operations[outline.head].operands)
        if (outline.isData(operand))
          keep(operand, "hidden_states");
    return std::move(launches);
  }

private:
  static bool computes(const Operation &operation) {
    return operation.effect == Effect::Allocate || operation.effect == Effect::Overwrite;
  }
  Fused &fused(ValueId value) { return tensors[graph.values[value].storage]; }
  int64_t itemBytes() const { return info(options.dtype).bits / 8; }

  /// Kernels compute in f32, but write in the model's dtype.
  int64_t bytesOf(ValueId value) const {
    const Storage &storage = graph.storageOf(value);
    int64_t own = std::max(info(graph.typeOf(storage.firstValue).dtype).bits / 8, 1);
    bool isWhole = options.copiesEncoder && outline.originOf(value) == Origin::Image;
    return storage.bytes.value() / own * std::min(own, itemBytes()) *
           (isWhole ? storage.shards : 1);
  }

  /// Where the layer that runs this operation returns, unless that is the whole model.
  size_t endOfScope(const Operation &operation) const {
    CallId call = operation.call;
    if (call && (!outline.layerOf(call).isModel || outline.layerOf(call).children.empty()))
      call = module.calls[call].caller;
    return call && outline.isInBlock[call] ? module.calls[call].end : now + 1;
  }

  void read(ValueId value, size_t until) {
    for (uint32_t source : value ? ArrayRef(fused(value).sources) : ArrayRef<uint32_t>())
      launches.all[source].death = std::max(launches.all[source].death, until);
  }

  Launch &write(ValueId value, StringRef name, size_t until) {
    fused(value).sources = {static_cast<uint32_t>(launches.all.size())};
    fused(value).hasBuffer = true;
    return launches.all.emplace_back(
        Launch{now, until, name, bytesOf(value), outline.originOf(value) == Origin::Image});
  }

  void materialize(ValueId value, StringRef name, size_t until) {
    if (!outline.isData(value) || fused(value).hasBuffer ||
        graph.storageOf(value).role == Role::Input)
      return;
    read(value, until);
    write(value, name, until);
  }

  void keep(ValueId value, StringRef name) {
    materialize(value, name, now + 1);
    for (uint32_t source : fused(value).sources)
      launches.all[source].isKept = true;
  }

  void visit(const Operation &operation) {
    CallId experts = operation.call ? outline.expertsAround[operation.call] : CallId();
    if (experts)
      return visitExperts(operation, experts);
    if (std::optional<CacheAccess> access = cacheAccessAt(graph, now); access && access->isState)
      noteScan(*access);
    if (!computes(operation) || !outline.isData(operation.results[0]))
      return;
    if (ValueId weight = outline.weightOf(operation))
      return visitProduct(operation, weight);
    if (operation.info.is(OpClass::Attention))
      return visitAttention(operation);
    if (operation.info.is(OpClass::Lookup) && !outline.isData(operation.operands[0]))
      write(operation.results[0], operation.info.name, now + 1);
    else
      fuse(operation);
  }

  void visitProduct(const Operation &operation, ValueId weight) {
    size_t end = endOfScope(operation);
    for (ValueId operand : operation.operands) {
      materialize(operand, "fused_pointwise", end);
      read(operand, end);
    }
    Launch &launch = write(operation.results[0], operation.info.name, end);
    const Storage &packed = graph.storageOf(weight);
    // Of the formats, only bitsandbytes' and GGUF's are expanded before a product.
    if (packed.format && (packed.format->expandsFromRows <= 2 || packed.format->ggml))
      launch.scratchBytes = graph.typeOf(weight).numel().value() / packed.shards * itemBytes();
    if (expandsLatent(outline, operation)) {
      // A prefill expands the cached context too, a chunk at a time.
      constexpr int64_t MostContext = 65'536;
      int64_t context = std::max(8 * options.length, options.sequences * 4 * 16);
      launch.scratchBytes += launch.bytes / outline.rows * std::min(context, MostContext);
    }
  }

  void visitAttention(const Operation &operation) {
    size_t end = endOfScope(operation);
    for (ValueId operand : operation.operands)
      read(operand, end);
    bool isText = outline.originOf(operation.results[0]) == Origin::Text;
    // The graph is compiled in pieces from one attention to the next, and each holds its input.
    if (options.compiles && isText && lastAttention)
      launches.all[*lastAttention].death = std::max(launches.all[*lastAttention].death, now);
    if (isText)
      lastAttention = launches.all.size();
    write(operation.results[0], "attention", end);
  }

  void fuse(const Operation &operation) {
    constexpr size_t MostSources = 16;
    ValueId result = operation.results[0];
    SmallVector<uint32_t, 2> sources;
    for (ValueId operand : operation.operands) {
      if (!outline.isData(operand))
        continue;
      if (outline.originOf(operand) != outline.originOf(result)) {
        takeFeatures(operand);
        continue;
      }
      for (uint32_t source : fused(operand).sources)
        if (!llvm::is_contained(sources, source) && sources.size() < MostSources)
          sources.push_back(source);
    }
    for (ValueId each : operation.results)
      fused(each).sources = sources;
    if (sources.size() > 1 && isResidual(operation))
      materialize(result, "residual", now + 1);
  }

  bool isResidual(const Operation &operation) {
    ValueId result = operation.results[0];
    const Shape &shape = graph.typeOf(result).shape;
    if (fused(result).readers < 2 || shape.empty() || !shape.back().isConstant() ||
        outline.separableAround(operation.call))
      return false;
    if (outline.originOf(result) == Origin::Text)
      return shape.back().value() == outline.width;
    // An encoder's width is that of its block's input.
    const Call &call = module.calls[operation.call];
    return !call.inputs.empty() && identical(graph.typeOf(call.inputs[0]).shape, shape);
  }

  void takeFeatures(ValueId features) {
    keep(features, "encoder_cache");
    if (launches.imageTokens == 0)
      launches.imageTokens =
          graph.typeOf(features).numel().value() / std::max<int64_t>(outline.width, 1);
  }

  /// All of a layer of experts is one kernel, with two workspaces: for the first product's result,
  /// and for the gated activations. The second product writes to either.
  void visitExperts(const Operation &operation, CallId id) {
    const Call &call = module.calls[id];
    if (ValueId weight = outline.weightOf(operation); weight && expertWorkspace == 0) {
      const Layout &layout = options.layout;
      int64_t outputs = graph.typeOf(operation.results[0]).shape.back().value();
      int64_t inputs = product(ArrayRef(graph.typeOf(weight).shape).take_back(2)).value() /
                       std::max<int64_t>(outputs, 1);
      outputs /= layout.splitsByExpert ? 1 : layout.expertShards();
      expertWorkspace = outline.layerOf(id).chosenExperts * itemBytes() *
                        (std::max(outputs, inputs) + std::max(outputs / 2, inputs));
    }
    if (now + 1 != call.end)
      return;
    size_t end =
        call.caller && outline.isInBlock[call.caller] ? module.calls[call.caller].end : now + 1;
    for (ValueId input : call.inputs)
      read(input, end);
    for (ValueId output : call.outputs) {
      const Shape &shape = graph.typeOf(output).shape;
      Launch &launch = write(output, "fused_experts", end);
      launch.bytes = outline.rows * (shape.empty() ? 1 : shape.back().value()) * itemBytes();
      launch.workspaceBytes = std::exchange(expertWorkspace, 0);
    }
  }

  /// A chunked scan writes the state after each 64 tokens, and about as much again beside it.
  void noteScan(const CacheAccess &access) {
    constexpr int64_t Chunk = 64;
    int64_t elements = graph.typeOf(access.value).numel().value() / options.layout.tensor;
    launches.scanBytes = std::max(launches.scanBytes, 2 * elements * 4 / Chunk);
  }

  const Outline &outline;
  const Module &module;
  const Graph &graph;
  const Options &options;
  IdVector<StorageId, Fused> tensors;
  Launches launches;
  size_t now = 0;
  std::optional<size_t> lastAttention;
  int64_t expertWorkspace = 0;
};

} // namespace

Launches planLaunches(const Outline &outline, const Options &options) {
  return LaunchPlanner(outline, options).plan();
}

} // namespace willfit::vllm
