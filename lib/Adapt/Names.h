// The ways in which peft's and transformers' configs name layers.
#pragma once

#include "Support/Regex.h"

namespace willfit {

/// peft's rule: the path is the name, or ends with a dot and the name.
bool endsWithName(StringRef path, StringRef name);

/// Whether `text` has the parts of `pattern` that `*` separates, in their order.
bool containsPattern(StringRef text, StringRef pattern);

/// As a quantization config lists layers. A name, or a part of a path in which `*` stands for any
/// text, covers all inside it; after `re:` comes a regular expression for the start of a path.
class LayerList {
public:
  /// `weights` are the paths of the model's weights. Fails if a pattern cannot be read.
  LayerList(ArrayRef<std::string> names, ArrayRef<std::string> weights);

  bool covers(size_t weight) const { return isCovered[weight]; }
  /// The names that cover nothing.
  std::vector<StringRef> unmatched;

private:
  std::vector<bool> isCovered;
};

} // namespace willfit
