// The paged cache. A page is one block of one layer. Layers that keep the same tokens form groups
// of one size, and all groups draw their blocks from one pool.
#pragma once

#include "Serve/Vllm/Options.h"
#include "Serve/Vllm/Outline.h"

namespace willfit::vllm {

/// Layers that vLLM gives the same `KVCacheSpec`.
struct CacheKind {
  enum class Span : uint8_t { Full, Window, Chunk, State };

  Span span = Span::Full;
  int64_t window = 0;
  /// Of one token, or of a whole state.
  int64_t bytes = 0;
  int64_t blockTokens = 0;
  int64_t groups = 1;
  /// The operation that first uses each layer's cache.
  std::vector<size_t> layers = {};
};

class Paging {
public:
  Paging(const Outline &outline, const Pipeline &pipeline, const Options &options);

  std::vector<CacheKind> kinds;
  /// By stage: what one block of the pool takes.
  std::vector<int64_t> blockBytes;
  int64_t blockTokens = 0;
  int64_t paddingLayers = 0;
  /// Pages had to be padded where vLLM may refuse to.
  bool hasUnevenPages = false;

  bool has(CacheKind::Span span) const;
  int64_t groups() const;
  /// What one request of this length can come to hold.
  int64_t blocksFor(int64_t length) const;

private:
  void unifyPages();
  void formGroups(const Pipeline &pipeline);

  const Options &options;
  int64_t pageBytes = 0;
};

} // namespace willfit::vllm
