// Attention written out by its formula, which _inductor/fx_passes/fuse_attention.py replaces by
// `scaled_dot_product_attention`. Its patterns are exact, and so are these: one that is missed
// costs bytes here that PyTorch may not spend.
#pragma once

#include "Runtime/Compile/Aot/Regions.h"

namespace willfit::aot {

struct WrittenAttention {
  /// The query, the key, the value, and the mask if there is one.
  SmallVector<ValueId, 4> inputs;
  bool hasDropout = false;
};

/// By the operation that multiplies the weights by the values.
std::map<const Operation *, WrittenAttention>
findWrittenAttention(const Graph &graph, const Region &region, bool isCuda);

} // namespace willfit::aot
