// Gathers the types of a model's weights, as the `types` of `GGUF(...)`.
#pragma once

#include "Support/GgmlTypes.h"

#include <map>

namespace willfit::gguf {

class TypeTable {
public:
  explicit TypeTable(size_t blocks) : blocks(blocks) {}

  /// In `path`, `*` stands for `block`.
  void add(const std::string &path, size_t block, const GgmlType &type);
  std::string code() const;

private:
  static constexpr size_t MostNamesInBlocks = 256;

  size_t blocks;
  size_t namesInBlocks = 0;
  /// Null for a block that has no such weight.
  std::map<std::string, std::vector<const GgmlType *>> types;
};

} // namespace willfit::gguf
