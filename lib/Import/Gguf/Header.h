// The header of a GGUF file: its keys and its table of tensors. Nothing after it is touched.
#pragma once

#include "Support/GgmlTypes.h"

#include <llvm/ADT/StringMap.h>

#include <variant>

namespace willfit::gguf {

constexpr uint64_t MostTensors = 65'536;

struct StoredTensor {
  std::string name;
  /// In PyTorch's order, which is the reverse of the file's.
  SmallVector<int64_t, 4> shape;
  const GgmlType *type;

  int64_t elements() const;
  int64_t bytes() const { return type->bytesOf(elements()); }
};

/// As much of a key's value as can bear on a size.
struct Entry {
  /// An integer or a flag is one item. An array longer than any list of layers has none.
  std::vector<int64_t> integers;
  std::string text;
  bool isArray = false;
};

enum class Kind : uint8_t { Model, Projector, Adapter, Imatrix, Vocabulary };

struct Header {
  /// Up to the end of the table of tensors.
  size_t length = 0;
  llvm::StringMap<Entry> keys;
  std::vector<StoredTensor> tensors;

  /// Empty if the key is absent, or not a string.
  StringRef text(StringRef key) const;
  /// Of an array, its item at `index`.
  std::optional<int64_t> integer(StringRef key, size_t index = 0) const;
  int64_t tensorBytes() const;
  int64_t partCount() const { return std::max<int64_t>(integer("split.count").value_or(1), 1); }
  Kind kind() const;
};

/// The bytes end inside the header.
struct Truncated {
  /// The header is at least this long.
  uint64_t leastBytes;
};

bool isGguf(StringRef bytes);
/// `prefix` is the start of a file. Throws ImportError if no more of it could make it sound.
std::variant<Header, Truncated> readHeader(StringRef prefix);
/// For `x-00002-of-00003.gguf`, all three parts in order; for any other name, just `path`.
std::vector<std::string> partPaths(StringRef path);

} // namespace willfit::gguf
