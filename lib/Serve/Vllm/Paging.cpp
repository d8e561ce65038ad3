// The rules are those of `kv_cache_utils.py` and `kv_cache_interface.py`.
#include "Serve/Vllm/Paging.h"

#include "Serve/ServingRuntime.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Support/MathExtras.h>

#include <numeric>

namespace willfit::vllm {

using Span = CacheKind::Span;
using llvm::divideCeilSigned;

/// What one GPU keeps of each token.
static int64_t tokenBytes(const Outline &outline, const Options &options,
                          const CacheAccess &access) {
  const TensorType &type = outline.graph.typeOf(access.value);
  int64_t elements = type.numel().value() / std::max<int64_t>(type.shape[access.axis].value(), 1);
  if (type.rank() == 4 && (access.axis == 1 || access.axis == 2)) {
    int64_t heads = std::max<int64_t>(type.shape[3 - access.axis].value(), 1);
    elements = elements / heads * divideCeilSigned(heads, options.layout.tensor);
  } else {
    elements = divideCeilSigned(elements, outline.graph.storageOf(access.value).shards);
  }
  if (!isFloating(type.dtype))
    return divideCeilSigned(elements * info(type.dtype).bits, 8);
  if (options.cacheFormat == CacheFormat::Model)
    return elements * info(options.dtype).bits / 8;
  if (options.cacheFormat == CacheFormat::Fp8 && !outline.family.isSparse)
    return elements;
  // The latent vector has an f32 scale for each 128 features, and the rotary part stays in bf16.
  constexpr int64_t Tile = 128;
  return elements >= Tile ? elements + (4 * (elements / Tile)) : 2 * elements;
}

static int64_t stateBytes(const Outline &outline, const Options &options,
                          const CacheAccess &access) {
  const TensorType &type = outline.graph.typeOf(access.value);
  CallId call = outline.graph.operations[access.operation].call;
  const Layer *mixer = outline.separableAround(call);
  int64_t elements = type.numel().value();
  DType dtype = type.dtype;
  if (outline.layerOf(call).type == "ConvolutionState") {
    // The newest input needs no keeping.
    elements -= elements / type.shape.back().value();
    dtype = options.convolutionDType.value_or(options.dtype);
  } else if (mixer) {
    dtype = options.stateDType.value_or(
        outline.family.hasF32State ? DType::F32 : options.convolutionDType.value_or(options.dtype));
  }
  int64_t shards = mixer ? options.layout.tensor : outline.graph.storageOf(access.value).shards;
  return divideCeilSigned(checkedMultiply(elements, info(dtype).bits), 8 * shards);
}

/// Keys and values that one call appends are one layer, and so are the states of one block.
static std::vector<CacheKind> findKinds(const Outline &outline, const Options &options) {
  using Key = std::tuple<bool, uint32_t, int64_t>;
  llvm::MapVector<Key, CacheKind, std::map<Key, unsigned>> layers;
  for (const CacheAccess &access : cacheAccesses(outline.graph)) {
    uint32_t call = outline.graph.operations[access.operation].call.index;
    uint32_t owner =
        access.isState && outline.blocks > 0 ? outline.blockAt[access.operation] : call;
    CacheKind &layer = layers[{access.isState, owner, access.window}];
    layer.span = access.isState             ? Span::State
                 : access.window == 0       ? Span::Full
                 : outline.family.hasChunks ? Span::Chunk
                                            : Span::Window;
    layer.window = access.window;
    layer.bytes = checkedAdd(layer.bytes, access.isState ? stateBytes(outline, options, access)
                                                         : tokenBytes(outline, options, access));
    layer.layers.resize(1, access.operation);
  }
  bool hasFull =
      llvm::any_of(layers, [](const auto &each) { return each.second.span == Span::Full; });
  bool ignoresWindows = options.keepsWholeWindows || (hasFull && !options.release.groupsLayers());
  std::vector<CacheKind> kinds;
  for (CacheKind &layer : llvm::make_second_range(layers)) {
    layer.bytes = std::max<int64_t>(layer.bytes, 1);
    if (ignoresWindows && layer.span != Span::State) {
      layer.span = Span::Full;
      layer.window = 0;
    }
    auto same = llvm::find_if(kinds, [&](const CacheKind &kind) {
      return kind.span == layer.span && kind.window == layer.window && kind.bytes == layer.bytes;
    });
    if (same == kinds.end())
      kinds.push_back(layer);
    else
      same->layers.push_back(layer.layers.front());
  }
  return kinds;
}

Paging::Paging(const Outline &outline, const Pipeline &pipeline, const Options &options)
    : kinds(findKinds(outline, options)), blockBytes(pipeline.size()),
      blockTokens(options.blockTokens.value_or(outline.family.isSparse ? 64 : 16)),
      options(options) {
  if (llvm::any_of(kinds, [&](const CacheKind &kind) {
        return kind.span != kinds.front().span || kind.window != kinds.front().window;
      })) {
    unifyPages();
    formGroups(pipeline);
    return;
  }
  // Layers that keep the same tokens are one group, whatever their sizes.
  for (CacheKind &kind : kinds) {
    kind.blockTokens = blockTokens;
    kind.groups = &kind == &kinds.front() ? 1 : 0;
    int64_t page = checkedMultiply(kind.bytes, kind.span == Span::State ? 1 : blockTokens);
    for (size_t layer : kind.layers)
      blockBytes[pipeline.stageAt(layer)] = checkedAdd(blockBytes[pipeline.stageAt(layer)], page);
  }
}

/// A block grows until its page holds a state, and a narrower layer's until its page is as large.
void Paging::unifyPages() {
  constexpr int64_t ScanChunk = 256;
  int64_t widest = 1;
  int64_t state = 0;
  for (const CacheKind &kind : kinds) {
    int64_t &largest = kind.span == Span::State ? state : widest;
    largest = std::max(largest, kind.bytes);
  }
  int64_t unit = state > 0 && options.stateMode == StateMode::All ? std::lcm(blockTokens, ScanChunk)
                                                                  : blockTokens;
  blockTokens = unit * std::max<int64_t>(divideCeilSigned(state, checkedMultiply(unit, widest)), 1);
  pageBytes = checkedMultiply(blockTokens, widest);
  for (CacheKind &kind : kinds) {
    bool isState = kind.span == Span::State;
    kind.blockTokens = isState ? blockTokens : pageBytes / kind.bytes;
    hasUnevenPages |= !isState && widest % kind.bytes != 0;
  }
}

void Paging::formGroups(const Pipeline &pipeline) {
  auto [rarest, commonest] = std::ranges::minmax(llvm::to_vector(
      llvm::map_range(kinds, [](const CacheKind &kind) { return std::ssize(kind.layers); })));
  bool isClose =
      static_cast<double>(commonest) < static_cast<double>(rarest) * options.release.paddingRatio();
  int64_t size = isClose ? commonest : rarest;
  for (CacheKind &kind : kinds) {
    kind.groups = divideCeilSigned(std::ssize(kind.layers), size);
    paddingLayers += (kind.groups * size) - std::ssize(kind.layers);
    // Layers are dealt to the groups in turn, and a stage's pool is as deep as its largest group.
    std::vector<int64_t> counts(pipeline.size());
    for (size_t layer : kind.layers)
      ++counts[pipeline.stageAt(layer)];
    for (auto [bytes, count] : llvm::zip(blockBytes, counts))
      bytes = std::max(bytes, checkedMultiply(divideCeilSigned(count, kind.groups), pageBytes));
  }
}

bool Paging::has(Span span) const {
  return llvm::any_of(kinds, [&](const CacheKind &kind) { return kind.span == span; });
}

int64_t Paging::groups() const {
  return llvm::sum_of(llvm::map_range(kinds, std::mem_fn(&CacheKind::groups)), int64_t{0});
}

int64_t Paging::blocksFor(int64_t length) const {
  int64_t inFlight = options.tokens * (options.release.hasSecondRunner() ? 2 : 1);
  int64_t blocks = 0;
  for (const CacheKind &kind : kinds) {
    auto covering = [&](int64_t tokens) {
      return divideCeilSigned(std::min(tokens, length), kind.blockTokens);
    };
    int64_t window = std::min(kind.window, length + 1);
    int64_t each = 0;
    switch (kind.span) {
    case Span::Full:
      each = covering(divideCeilSigned(length, options.layout.context));
      break;
    case Span::Window:
      // A window need not start where a block does.
      each = covering(window - 1 + inFlight) + 1;
      break;
    case Span::Chunk:
      each = covering(window + inFlight);
      break;
    case Span::State:
      each = options.stateMode == StateMode::None ? 1 : 2;
      if (options.stateMode == StateMode::All)
        each = divideCeilSigned(length, std::max<int64_t>(kind.blockTokens, 256));
      break;
    }
    blocks += each * kind.groups;
  }
  return std::max<int64_t>(blocks, 1);
}

} // namespace willfit::vllm
