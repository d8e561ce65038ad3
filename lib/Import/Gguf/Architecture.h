// A model's hyperparameters: what its file says, and what llama.cpp knows by the architecture's
// name.
#pragma once

#include "Import/Gguf/Header.h"

namespace willfit::gguf {

class Architecture {
public:
  /// Refuses a header that names no architecture, or no blocks.
  explicit Architecture(const Header &header);

  StringRef name;
  /// Those that run. Any after them predict further tokens.
  int64_t blocks;
  /// Blocks from this one on read the keys and values of an earlier one.
  int64_t firstSharingBlock;
  /// Whether llama.cpp's graph for it is one that the importer writes.
  bool isKnown;

  /// A key of the architecture's own, as `ssm.state_size`; 0 if it is absent.
  int64_t size(StringRef key, int64_t block = 0) const;
  bool has(StringRef key) const { return header.keys.contains(qualified(key)); }
  bool isCausal() const { return header.integer(qualified("attention.causal")) != 0; }
  int64_t layerEmbeddingSize() const { return size("embedding_length_per_layer_input"); }
  bool usesLayerNorm() const;
  bool loadsPredictionBlocks() const;

  int64_t heads(int64_t block) const { return size("attention.head_count", block); }
  int64_t kvHeads(int64_t block) const;
  /// Of one head. `side` is `key` or `value`.
  int64_t headSize(StringRef side, int64_t block) const;
  /// 0 if the block attends to every token.
  int64_t window(int64_t block) const;
  bool isRotary(int64_t block) const;

private:
  std::string qualified(StringRef key) const { return fmt::format("{}.{}", name, key); }

  const Header &header;
};

} // namespace willfit::gguf
