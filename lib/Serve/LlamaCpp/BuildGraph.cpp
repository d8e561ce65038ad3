#include "Serve/LlamaCpp/Ggml.h"

#include <map>

namespace willfit::llamacpp {
namespace {

constexpr int64_t F16Bytes = 2;
constexpr int64_t F32Bytes = 4;
constexpr int64_t I64Bytes = 8;
/// The side of the Hadamard matrix for values. That for keys is as large as their heads allow.
constexpr int64_t ValueTurnSize = 64;

class GraphBuilder {
public:
  explicit GraphBuilder(const Plan &plan)
      : plan(plan), network(plan.network), options(plan.options), placement(plan.placement),
        weightNodes(network.tensors.size(), Absent) {}

  GgmlGraph run() {
    graph.nodes.reserve(2 * (network.steps.size() + network.tensors.size()));
    for (const Step &each : network.steps) {
      step = &each;
      nodeOfStep.push_back(build());
      graph.nodes[nodeOfStep.back()].isOutput |= each.isOutput;
      if (each.isEager)
        expand(nodeOfStep.back());
    }
    expand(nodeOfStep[network.result]);
    return std::move(graph);
  }

private:
  /// What the layers with one window share.
  struct AttentionInputs {
    int keyCells = Absent;
    int valueCells = Absent;
    int mask = Absent;
    int keyTurn = Absent;
    int valueTurn = Absent;
  };

  int64_t rows() const { return step->isSelected ? plan.outputs : plan.tokens; }
  int64_t bytesOf(const Step &of) const {
    int64_t elements = checkedAdd(checkedMultiply(of.elements, rows()) / network.tokens,
                                  checkedMultiply(of.elementsPerSequence, options.sequences));
    return checkedMultiply(elements, F32Bytes);
  }
  Operand operand(size_t index) const {
    return {nodeOfStep[step->operands[index].index], step->operands[index].isView};
  }
  int64_t operandBytes(size_t index) const { return graph.nodes[operand(index).index].bytes; }

  int compute(StringRef name, int64_t bytes, ArrayRef<Operand> sources, bool canBeInPlace = false) {
    constexpr int64_t LeastOffloadedRows = 32;
    return graph.add({.name = name,
                      .source = step->source,
                      .bytes = bytes,
                      .sources = SmallVector<Operand, 4>(sources),
                      .rows = rows(),
                      .canBeInPlace = canBeInPlace,
                      .isWorthOffloading = rows() >= LeastOffloadedRows});
  }
  Operand input(int &node, StringRef name, int64_t bytes) {
    if (node == Absent)
      node = graph.add({Node::Kind::Input, name, step->source, bytes, {}, placement.host});
    return {node};
  }
  Operand weight(int tensor) {
    if (weightNodes[tensor] == Absent)
      weightNodes[tensor] = graph.add(
          {Node::Kind::Weight,
           "weight",
           step->source,
           bytesOn(network.tensors[tensor], true),
           {},
           placement.tensors[tensor] == Absent ? placement.host : placement.tensors[tensor]});
    return {weightNodes[tensor]};
  }
  int placed(int node, int device) {
    graph.nodes[node].device = device;
    return node;
  }

  /// Appends whatever `root` needs that is not yet in the order.
  void expand(int root) {
    isReached.resize(graph.nodes.capacity());
    SmallVector<std::pair<int, size_t>, 32> path;
    auto visit = [&](int node) {
      if (!std::exchange(isReached[node], 1))
        path.emplace_back(node, 0);
    };
    for (visit(root); !path.empty();) {
      auto &[index, next] = path.back();
      const Node &node = graph.nodes[index];
      if (next < node.sources.size()) {
        visit(node.sources[next++].index);
        continue;
      }
      if (node.kind == Node::Kind::Computed)
        graph.order.push_back(index);
      else if (node.kind == Node::Kind::Input)
        graph.inputs.push_back(index);
      path.pop_back();
    }
  }

  int build() {
    using Kind = Step::Kind;
    if (step->kind == Kind::Attention)
      return attend();
    ArrayRef<int> weights = step->weights;
    SmallVector<Operand, 4> sources;
    bool readsWeight = (step->kind == Kind::Lookup || step->kind == Kind::Product ||
                        (step->kind == Kind::Fresh && step->name != "glu")) &&
                       !weights.empty();
    if (readsWeight)
      sources.push_back(weight(weights.consume_front()));
    for (size_t index = 0; index < step->operands.size(); ++index)
      sources.push_back(operand(index));
    if (step->kind == Kind::Lookup)
      sources.push_back(input(tokens, "inp_tokens", F32Bytes * plan.tokens));
    else if (step->kind == Kind::Rotation)
      sources.push_back(input(positions, "inp_pos", F32Bytes * plan.tokens));
    else if (step->kind == Kind::SelectOutputs)
      sources.push_back(input(outputRows, "inp_out_ids", F32Bytes * plan.outputs));
    else if (step->kind == Kind::LoadState)
      sources.push_back(input(stateRows, "inp_s_copy", F32Bytes * options.sequences));

    int64_t bytes = bytesOf(*step);
    int node = compute(step->name, bytes, sources,
                       step->kind == Kind::InPlace || step->kind == Kind::Rotation ||
                           step->name == "rms_norm");
    if (step->kind == Kind::Lookup)
      finishLookup(node);
    else if (step->kind == Kind::Product && readsWeight && !step->operands.empty())
      borrowForProduct(graph.nodes[node], network.tensors[step->weights.front()]);
    else if ((step->kind == Kind::LoadState || step->kind == Kind::StoreState) &&
             step->cache != Absent)
      placed(node, plan.cacheDevice(network.states[step->cache].block));
    else if (step->kind == Kind::Norm && !weights.empty() && placement.isWhollyOffloaded())
      placed(node, placement.deviceOfBlock(network.tensors[weights.front()].block));
    for (int tensor : weights)
      node = compute(step->name, bytes, {{node}, weight(tensor)}, true);
    return node;
  }

  void finishLookup(int node) {
    graph.nodes[node].isWorthOffloading = false;
    if (step->weights.empty())
      placed(node, placement.host);
    if (embeddings != Absent || !options.release.hasEmbeddingInput)
      return;
    expand(node);
    expand(input(embeddings, "inp_embd", graph.nodes[node].bytes).index);
  }

  /// CUDA quantizes the activations for a quantized weight, and converts both sides for cuBLAS.
  void borrowForProduct(Node &node, const FileTensor &matrix) const {
    // Whatever is reserved, a server asks for one row of logits for each sequence.
    int64_t unusedFactor = step->isSelected && !options.givesEmbeddings
                               ? std::max<int64_t>(rows() / options.sequences, 1)
                               : 1;
    bool isStack = step->name == "mul_mat_id";
    int64_t read = isStack ? std::max(operandBytes(0), node.bytes) : operandBytes(0);
    int64_t converted = (read + node.bytes) / (isStack ? 1 : 2);
    const GgmlType &type = *matrix.type;
    node.scratchBytes = (type.isQuantized() ? read * 9 / 32 : converted) / unusedFactor;
    node.mostScratchBytes = converted;
    // The one quantized type that has no integer kernel.
    if (type.name.equals_insensitive("iq1_m") && !isStack) {
      node.mostScratchBytes += F16Bytes * matrix.elements;
      node.scratchBytes = node.mostScratchBytes / unusedFactor;
    }
  }

  /// `tensor` may be a part of a fused projection.
  Operand contiguous(Operand tensor, int64_t width) {
    int64_t bytes = F32Bytes * width * plan.tokens;
    return graph.nodes[tensor.index].bytes > bytes ? Operand{compute("cont", bytes, tensor)}
                                                   : tensor;
  }
  Operand turned(Operand tensor, int64_t width, int &matrix, int64_t size) {
    Operand whole = contiguous(tensor, width);
    return {compute("hadamard", graph.nodes[whole.index].bytes,
                    {input(matrix, "inp_rot", F32Bytes * size * size), whole})};
  }
  bool isTurned(const GgmlType &type, const CacheLayer &cache, int64_t headSize) const {
    return options.release.turnsQuantizedCaches && type.isQuantized() && cache.valueWidth > 0 &&
           headSize % ValueTurnSize == 0;
  }

  /// Writes the new keys and values to their cells, and gives the queries.
  Operand store(const CacheLayer &cache, AttentionInputs &shared) {
    SmallVector<Operand, 3> parts;
    for (size_t index = 0; index < step->operands.size(); ++index)
      parts.push_back(operand(index));
    if (isTurned(*options.keyType, cache, cache.keyHeadSize))
      for (auto [part, width] :
           llvm::zip(parts, std::array{step->heads * cache.keyHeadSize, cache.keyWidth}))
        part = turned(part, width, shared.keyTurn, cache.keyHeadSize & -cache.keyHeadSize);
    if (parts.size() > 2 && isTurned(*options.valueType, cache, cache.valueHeadSize))
      parts[2] = turned(parts[2], cache.valueWidth, shared.valueTurn, ValueTurnSize);
    expand(parts[0].index);
    if (parts.size() > 2 && !network.hasWindows())
      expand(parts[2].index);
    for (Operand part : parts)
      expand(part.index);

    auto write = [&](Operand part, int &cells, int64_t cellsPerToken) {
      Operand where = input(cells, "inp_idxs", I64Bytes * plan.tokens * cellsPerToken);
      expand(placed(compute("set_rows", 0, {part, where}), plan.cacheDevice(cache.block)));
    };
    if (parts.size() > 1)
      write(parts[1], shared.keyCells, 1);
    if (parts.size() > 2) {
      // Transposed values are written an element at a time, from a contiguous tensor.
      if (!plan.usesFlashAttention)
        parts[2] = contiguous(parts[2], cache.valueWidth);
      write(parts[2], shared.valueCells, std::max<int64_t>(plan.widestValues, 1));
    }
    return parts[0];
  }

  Operand maskOf(AttentionInputs &shared, int64_t cells) {
    if (shared.mask != Absent)
      return {shared.mask};
    int64_t elements = checkedMultiply(cells, plan.tokens);
    bool isHalf = plan.usesFlashAttention && options.release.isLean;
    Operand mask =
        input(shared.mask, "inp_kq_mask", checkedMultiply(elements, isHalf ? F16Bytes : F32Bytes));
    graph.nodes[mask.index].rows = plan.tokens;
    if (plan.usesFlashAttention && !isHalf)
      shared.mask = compute("kq_mask_f16", F16Bytes * elements, mask);
    if (plan.usesFlashAttention)
      graph.nodes[shared.mask].dtype = DType::F16;
    return {shared.mask};
  }

  int attend() {
    if (step->cache == Absent)
      return attendWithoutCache();
    const CacheLayer &cache = network.caches[step->cache];
    AttentionInputs &shared = attentionInputs[cache.window];
    Operand queries = store(cache, shared);
    int device = plan.cacheDevice(cache.block);
    auto read = [&](int64_t bytes) {
      return Operand{graph.add({Node::Kind::Cache, "cache", step->source, bytes, {}, device})};
    };
    int64_t cells = plan.cellsOf(cache);
    int64_t halfBytes = checkedMultiply(F16Bytes * cells, options.streams());
    int64_t halfKeys = checkedMultiply(halfBytes, cache.keyWidth);
    int64_t halfValues = checkedMultiply(halfBytes, cache.valueWidth);
    Operand keys = read(plan.keyBytes(cache));
    Operand values = cache.valueWidth > 0 ? read(plan.valueBytes(cache)) : keys;
    int node = Absent;
    if (plan.usesFlashAttention) {
      node =
          compute("flash_attn_ext", bytesOf(*step), {queries, keys, values, maskOf(shared, cells)});
      auto isHalf = [](const GgmlType *type) { return type->name.equals_insensitive("f16"); };
      int64_t copies =
          (isHalf(options.keyType) ? 0 : halfKeys) + (isHalf(options.valueType) ? 0 : halfValues);
      Node &kernel = graph.nodes[node];
      if (!plan.hasFlashKernel && options.flashAttention)
        kernel.device = placement.host;
      else if (options.release.isLean && placement.host > 0)
        kernel.bytes += copies;
      else
        kernel.scratchBytes = copies;
      kernel.mostScratchBytes = kernel.scratchBytes + bytesOf(*step);
    } else {
      if (cache.valueWidth == 0)
        values = {compute("cont", transposedLatentBytes(cache), keys)};
      node = attendByProducts(queries, keys, values, maskOf(shared, cells), cells);
      if (cache.valueWidth > 0)
        node = compute("cont", bytesOf(*step), Operand{node});
      if (!options.offloadsCaches)
        placed(node, placement.host);
    }
    expand(node);
    if (isTurned(*options.valueType, cache, cache.valueHeadSize))
      node = compute(
          "hadamard", bytesOf(*step),
          {input(shared.valueTurn, "inp_rot", F32Bytes * ValueTurnSize * ValueTurnSize), {node}});
    return node;
  }

  int64_t transposedLatentBytes(const CacheLayer &cache) const {
    int64_t rank = step->elements / network.tokens / step->heads;
    return checkedMultiply(options.keyType->bytesOf(rank), plan.cellsOf(cache) * options.streams());
  }

  int attendByProducts(Operand queries, Operand keys, Operand values, Operand mask, int64_t cells) {
    int64_t bytes = checkedMultiply(checkedMultiply(cells, plan.tokens), F32Bytes * step->heads);
    int scores = compute("kq", bytes, {keys, queries});
    scores = compute("kq_soft_max", bytes, {{scores}, mask}, true);
    int node = compute("kqv", bytesOf(*step), {values, {scores}});
    // cuBLAS is given the scores in f16.
    graph.nodes[node].scratchBytes = graph.nodes[node].mostScratchBytes =
        (bytes + bytesOf(*step)) / 2;
    return node;
  }

  int attendWithoutCache() {
    size_t last = step->operands.size() - 1;
    Operand keys = operand(std::min<size_t>(1, last));
    Operand values = operand(last);
    for (size_t index = 0; index <= last; ++index)
      expand(operand(index).index);
    Operand mask = maskOf(attentionInputs[Absent], plan.tokens);
    if (!plan.usesFlashAttention) {
      values = {compute("cont", bytesOf(*step), values)};
      return compute("cont", bytesOf(*step),
                     Operand{attendByProducts(operand(0), keys, values, mask, plan.tokens)});
    }
    for (Operand *part : {&keys, &values})
      *part = {compute("cast", bytesOf(*step) / 2, *part)};
    return compute("flash_attn_ext", bytesOf(*step), {operand(0), keys, values, mask});
  }

  const Plan &plan;
  const Network &network;
  const Options &options;
  const Placement &placement;
  GgmlGraph graph;
  const Step *step = nullptr;
  std::vector<int> nodeOfStep;
  std::vector<int> weightNodes;
  std::vector<char> isReached;
  std::map<int64_t, AttentionInputs> attentionInputs;
  int tokens = Absent;
  int embeddings = Absent;
  int positions = Absent;
  int outputRows = Absent;
  int stateRows = Absent;
};

} // namespace

GgmlGraph buildGraph(const Plan &plan) { return GraphBuilder(plan).run(); }

} // namespace willfit::llamacpp
