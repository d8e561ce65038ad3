#include "Serve/Vllm/Weights.h"

#include "IR/Structure.h"
#include "Serve/ServingRuntime.h"
#include "Support/Diagnostic.h"

#include <llvm/Support/MathExtras.h>

namespace willfit::vllm {

bool expandsLatent(const Outline &outline, const Operation &operation) {
  const Call &call = outline.module.calls[operation.call];
  if (!call.caller || call.inputs.empty() || !isDense(outline.layerOf(operation.call)))
    return false;
  // A latent vector has one head, and is cached by the caller just before.
  const TensorType &input = outline.graph.typeOf(call.inputs[0]);
  if (input.rank() != 4 || input.shape[1].value() != 1)
    return false;
  for (size_t index = outline.module.calls[call.caller].begin; index < call.begin; ++index)
    if (cacheAccessAt(outline.graph, index) &&
        outline.graph.operations[index].results[0] == call.inputs[0])
      return true;
  return false;
}

namespace {

/// By transformers' names, for the layers that no image's data reaches.
bool isOfImages(const Layer &layer) {
  StringRef path = layer.path;
  return path.contains("vision") || path.contains("visual") || path.contains("multi_modal");
}

struct WeightUse {
  /// The first and the last operation that reads it.
  std::optional<std::pair<size_t, size_t>> span;
  const Operation *product = nullptr;
};

struct Matrix {
  size_t stage;
  ValueId value;
  StorageId input;
  int64_t bytes = 0;
};

class WeightLoader {
public:
  WeightLoader(const Outline &outline, const Pipeline &pipeline, const Options &options)
      : outline(outline), module(outline.module), graph(outline.graph), pipeline(pipeline),
        options(options), uses(graph.storages.size()), stages(pipeline.size()) {}

  std::vector<StageWeights> load() {
    findUses();
    for (const Weight &weight : module.weights)
      if (weight.name.ends_with("inv_freq"))
        addRotaryTable(weight);
      else
        addWeight(weight);
    addRounding();
    return std::move(stages);
  }

private:
  void findUses() {
    for (auto [index, operation] : llvm::enumerate(graph.operations)) {
      for (ValueId operand : operation.operands)
        if (operand && operation.effect != Effect::Release) {
          auto &span = uses[graph.values[operand].storage].span;
          span = {span ? span->first : index, index};
        }
      if (ValueId weight = outline.weightOf(operation))
        uses[graph.values[weight].storage].product = &operation;
    }
  }

  void hold(size_t stage, HeldWeight weight) {
    stages[stage].bytes = checkedAdd(stages[stage].bytes, weight.bytes);
    stages[stage].held.push_back(weight);
  }

  void holdEverywhere(const HeldWeight &weight) {
    for (size_t stage = 0; stage < stages.size(); ++stage)
      hold(stage, weight);
  }

  /// The cosines and sines of every position, which layers with the same angles share.
  void addRotaryTable(const Weight &weight) {
    const Layer &owner = module.layers[weight.owner];
    int64_t angles = graph.typeOf(weight.value).numel().value();
    StringRef kind = StringRef(owner.path).rsplit('.').second;
    if (weight.name.contains("original") || isOfImages(owner) || owner.isUnused ||
        !rotaryTables.emplace(kind, weight.name, angles).second)
      return;
    const Family &family = outline.family;
    int64_t positions = std::max(outline.ownLength, options.length);
    bool isStretched = kind == "full_attention" && outline.ownLength >= family.usualLength;
    int64_t stretch = family.rotaryStretch * (isStretched ? family.globalStretch : 1);
    holdEverywhere({weight.value,
                    checkedMultiply(checkedMultiply(positions, stretch), 2 * angles * itemBytes()),
                    "cos_sin_cache", Role::Buffer});
  }

  int64_t itemBytes() const { return info(options.dtype).bits / 8; }

  void addWeight(const Weight &weight) {
    const WeightUse &use = uses[graph.values[weight.value].storage];
    HeldWeight held{weight.value, bytesOf(weight, use), {}, graph.storageOf(weight.value).role};
    if (outline.isEncoder[weight.owner])
      return holdEverywhere(held);
    if (!use.span)
      return addUnread(weight, held);
    size_t first = pipeline.stageAt(use.span->first);
    size_t last = pipeline.stageAt(use.span->second);
    CallId reader = graph.operations[use.span->first].call;
    bool isInBlock = reader && outline.isInBlock[reader];
    bool isOffloaded =
        isInBlock && !weight.isBuffer && stages[first].hostBytes < options.offloadedBytes;
    if (isOffloaded)
      stages[first].hostBytes += held.bytes;
    else
      hold(first, held);
    if (last != first)
      hold(last, held);
    if (!use.product || !isInBlock)
      return;
    if (!isOffloaded)
      noteMatrix(first, held, *use.product);
    if (options.adapterSlots > 0)
      hold(first, {weight.value, adapterBytes(weight, *use.product), "lora_slots"});
    // Decoding multiplies by its two halves apart, in the model's dtype.
    if (expandsLatent(outline, *use.product))
      hold(first, {weight.value, unpackedBytes(weight), "absorbed_projections", Role::Buffer});
  }

  /// Layers that follow each other and read one input are one matrix, as `qkv_proj` is.
  void noteMatrix(size_t stage, const HeldWeight &held, const Operation &product) {
    // Scales are tensors of their own.
    int64_t payload = graph.storageOf(held.value).isQuantized() ? 0 : held.bytes;
    if (hasByteCodes(held.value))
      payload = graph.typeOf(held.value).numel().value() / graph.storageOf(held.value).shards;
    const Call &call = module.calls[product.call];
    bool merges = isDense(module.layers[call.layer]) && !call.inputs.empty();
    StorageId input = merges ? graph.values[call.inputs[0]].storage : StorageId();
    if (!input || matrices.empty() || matrices.back().input != input)
      matrices.push_back({stage, held.value, input});
    matrices.back().bytes += payload;
  }

  /// PyTorch gives a large tensor a multiple of 2 MiB, and leaves it a small remainder. The second
  /// runner loads under `max_split_size_mb=20`, which leaves it any.
  void addRounding() {
    for (const Matrix &matrix : matrices) {
      auto rest = static_cast<int64_t>(llvm::alignTo(matrix.bytes, 2 * MiB)) - matrix.bytes;
      bool staysWhole = (matrix.bytes >= 10 * MiB && rest <= MiB) ||
                        (matrix.bytes >= 20 * MiB && options.release.hasSecondRunner());
      if (rest > 0 && staysWhole)
        hold(matrix.stage, {matrix.value, rest, "allocator_rounding", Role::Buffer});
    }
  }

  /// It lives with the nearest layer around it that runs. A tower that takes no input is not built.
  void addUnread(const Weight &weight, const HeldWeight &held) {
    LayerId layer = weight.owner;
    while (module.layers[layer].calls.empty() && module.layers[layer].parent)
      layer = module.layers[layer].parent;
    CallId call = module.layers[layer].calls.front();
    if (outline.isInBlock[call])
      return hold(pipeline.stageAt(std::min(module.calls[call].begin, outline.head - 1)), held);
    if (options.images > 0 || !isOfImages(module.layers[weight.owner]) ||
        options.release.minor < 11)
      holdEverywhere(held);
  }

  int64_t unpackedBytes(const Weight &weight) const {
    return checkedMultiply(graph.typeOf(weight.value).numel().value(), itemBytes()) /
           graph.storageOf(weight.value).shards;
  }

  bool hasByteCodes(ValueId weight) const {
    const Storage &storage = graph.storageOf(weight);
    return storage.isQuantized() &&
           storage.bytes.value() >= graph.typeOf(weight).numel().value() / storage.shards;
  }

  int64_t bytesOf(const Weight &weight, const WeightUse &use) const {
    const Storage &storage = graph.storageOf(weight.value);
    Size bytes = storage.bytes;
    // A table of positions may be as long as `seq`.
    if (std::optional<size_t> length =
            bytes.isConstant() ? std::nullopt : module.sizes.findSymbol(LengthDim))
      bytes = module.sizes.substitute(bytes, *length, options.length);
    // Two bytes for each 128 weights.
    if (options.repeatsScales && hasByteCodes(weight.value))
      bytes += bytes.value() / 64;
    if (outline.isEncoder[weight.owner]) {
      int64_t own =
          options.quantizesOnLoad && storage.isQuantized() ? unpackedBytes(weight) : bytes.value();
      return options.copiesEncoder ? own * storage.shards : own;
    }
    const Layer *experts = module.expertsOf(weight);
    if (!experts || !use.product)
      return bytes.value();
    int64_t whole = checkedMultiply(bytes.value(), storage.shards);
    int64_t shards = options.layout.expertShards();
    double share = options.layout.splitsByExpert
                       ? static_cast<double>(llvm::divideCeilSigned(experts->experts, shards)) /
                             static_cast<double>(experts->experts)
                       : 1 / static_cast<double>(shards);
    return std::llround(static_cast<double>(whole) * share * paddingOf(weight, *use.product));
  }

  /// The inputs and the outputs of one of the weight's matrices.
  std::pair<int64_t, int64_t> sidesOf(const Weight &weight, const Operation &product) const {
    const Shape &shape = graph.typeOf(weight.value).shape;
    int64_t outputs = std::max<int64_t>(graph.typeOf(product.results[0]).shape.back().value(), 1);
    int64_t elements = willfit::product(ArrayRef(shape).take_back(2)).value();
    return {elements / outputs, outputs};
  }

  /// MXFP4's kernels want whole tiles, of a size that depends on the card.
  double paddingOf(const Weight &weight, const Operation &product) const {
    const Storage &storage = graph.storageOf(weight.value);
    int64_t elements = graph.typeOf(weight.value).numel().value();
    // Four bits, and a byte for each 32.
    if (!storage.isQuantized() || storage.bytes.value() * storage.shards != elements / 32 * 17)
      return 1;
    auto [inputs, outputs] = sidesOf(weight, product);
    const Layer &owner = module.layers[weight.owner];
    bool isUp = &module.weights[owner.weights.front()] == &weight;
    int64_t shards = options.layout.splitsByExpert ? 1 : options.layout.expertShards();
    (isUp ? outputs : inputs) = std::max<int64_t>((isUp ? outputs : inputs) / shards, 1);
    int capability = options.card.capability;
    bool isBlackwell = capability >= 100 && capability < 120;
    auto grown = [](int64_t size, int64_t tile) {
      return static_cast<double>(llvm::alignTo(size, tile)) / static_cast<double>(size);
    };
    if (capability == 90)
      return grown(inputs, 128) * grown(outputs, 256);
    int64_t hiddenTile = isBlackwell ? 256 : 128;
    return isUp ? grown(inputs, 256) * grown(outputs, 2 * hiddenTile)
                : grown(inputs, hiddenTile) * grown(outputs, 256);
  }

  /// Each slot has both factors for every linear layer, whichever an adapter uses.
  int64_t adapterBytes(const Weight &weight, const Operation &product) const {
    const TensorType &type = graph.typeOf(weight.value);
    const Layer *experts = module.expertsOf(weight);
    if (!experts && !isDense(module.layers[weight.owner]))
      return 0;
    auto [inputs, outputs] = sidesOf(weight, product);
    int64_t shards = graph.storageOf(weight.value).shards;
    bool isByColumns = graph.storageOf(product.results[0]).shards > 1;
    int64_t features = options.shardsAdapters ? (inputs + outputs) / shards
                       : isByColumns          ? inputs + (outputs / shards)
                                              : (inputs / shards) + outputs;
    int64_t stacked = type.rank() == 3 ? type.shape[0].value() : 1;
    // A stack of gates and up-projections is two layers.
    if (type.rank() == 3 && weight.name.starts_with("gate_up"))
      features += options.shardsAdapters ? inputs / shards : inputs;
    return checkedMultiply(checkedMultiply(features, stacked),
                           options.adapterSlots * options.adapterRank * itemBytes());
  }

  const Outline &outline;
  const Module &module;
  const Graph &graph;
  const Pipeline &pipeline;
  const Options &options;
  IdVector<StorageId, WeightUse> uses;
  std::vector<StageWeights> stages;
  std::vector<Matrix> matrices;
  std::set<std::tuple<StringRef, StringRef, int64_t>> rotaryTables;
};

} // namespace

std::vector<StageWeights> loadWeights(const Outline &outline, const Pipeline &pipeline,
                                      const Options &options) {
  return WeightLoader(outline, pipeline, options).load();
}

} // namespace willfit::vllm
