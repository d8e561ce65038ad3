// The element types of GGUF files and of llama.cpp's caches.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

struct GgmlType {
  /// As a file has it.
  uint32_t id;
  StringRef name;
  /// Elements are stored in blocks of this many, and a row holds whole blocks.
  int64_t blockElements;
  int64_t blockBytes;

  bool isQuantized() const { return blockElements > 1; }
  int64_t bytesOf(int64_t elements) const {
    return (elements + blockElements - 1) / blockElements * blockBytes;
  }
};

ArrayRef<GgmlType> ggmlTypes();
/// Null if there is none. Case does not matter.
const GgmlType *findGgmlType(StringRef name);
const GgmlType *findGgmlType(uint32_t id);

} // namespace willfit
