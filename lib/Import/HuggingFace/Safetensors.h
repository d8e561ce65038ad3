// What the headers of a folder's safetensors files say.
#pragma once

#include "Import/HuggingFace/Folder.h"

namespace willfit::huggingface {

struct StoredTensor {
  std::string name;
  /// As safetensors spells it: `BF16`. Empty if only the index names the tensor.
  std::string dtype = {};
  int64_t bytes = 0;
  /// Empty where the file has only its header.
  StringRef contents = {};
};

struct StoredWeights {
  /// By name.
  std::vector<StoredTensor> tensors;
  /// Set if a shard is absent, so that the tensors have only their names: the index's total.
  std::optional<int64_t> totalBytes;
  std::vector<std::unique_ptr<llvm::MemoryBuffer>> files;
};

/// Of `model.safetensors`, or of the shards that its index lists. Nothing if there is neither.
/// Throws ImportError if one is damaged.
std::optional<StoredWeights> readStoredWeights(const Folder &folder);

} // namespace willfit::huggingface
