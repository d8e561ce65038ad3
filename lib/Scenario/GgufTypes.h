// The value of `quantize = GGUF(...)`.
#pragma once

#include "Scenario/ScaleSettings.h"
#include "Support/GgmlTypes.h"

#include <llvm/ADT/StringMap.h>

namespace willfit {

/// One of llama-quantize's recipes.
struct GgufMix {
  StringRef name;
  /// The type of a matrix for which it has no rule.
  StringRef usualType;
  /// Most repositories have a file of it.
  bool isCommon = false;
  /// llama-quantize will not make it without an importance matrix.
  bool needsImatrix = false;
};

/// The largest first.
ArrayRef<GgufMix> ggufMixes();
/// Null if there is none. Case does not matter.
const GgufMix *findGgufMix(StringRef name);

struct GgufTypes {
  /// If it is null, a weight that is not listed is f32.
  const GgufMix *mix = nullptr;
  bool hasImatrix = false;
  /// By a weight's path, in which `*` may stand for its block's number. A list repeats over the
  /// blocks, and a null item lists nothing for that block.
  llvm::StringMap<std::vector<const GgmlType *>> listed;
};

/// As `GGUF(mix)` gives it. `mix` must name one.
QuantizeSettings ggufQuantize(StringRef mix);

} // namespace willfit
