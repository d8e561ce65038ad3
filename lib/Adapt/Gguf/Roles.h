// What llama-quantize would take each weight for, once the model is converted. It goes by the names
// of a GGUF file; here those of transformers do too, and a weight's shape stands in for any other.
#pragma once

#include "IR/Module.h"

namespace willfit::gguf {

enum class WeightRole : uint8_t {
  /// Norms, biases, routers and convolutions, which stay f32.
  Exact,
  /// Matrices that are converted and not quantized, as those of a vision tower are.
  Half,
  Embedding,
  Output,
  Query,
  Key,
  /// Also a matrix that makes the queries and keys with them.
  Value,
  AttentionOutput,
  Up,
  Down,
  Other,
};

struct RoledWeight {
  std::string path;
  WeightRole role;
  /// -1 outside the blocks.
  int64_t block;
  /// The inputs of a matrix: what must be whole blocks of its type.
  int64_t rowLength;
  int64_t rows;
  bool isExpert;
};

struct RoledModel {
  /// Its parameters, by block and then by path, as a file is quantized.
  std::vector<RoledWeight> weights;
  int64_t blocks = 0;
  int64_t experts = 0;
  /// The query heads that share a key head.
  int64_t groupSize = 1;
  bool isFalcon = false;
  /// As gpt-oss is, it is converted with its experts in MXFP4, and they stay so.
  bool hasPackedExperts = false;
};

RoledModel assignRoles(const Module &module);

} // namespace willfit::gguf
