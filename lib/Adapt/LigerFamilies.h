// What Liger 0.8 patches in each family of transformers, by default.
#pragma once

#include "IR/Module.h"

namespace willfit {

namespace patch {
constexpr unsigned Rope = 1 << 0;
constexpr unsigned RmsNorm = 1 << 1;
constexpr unsigned Glu = 1 << 2;
constexpr unsigned Experts = 1 << 3;
constexpr unsigned LayerNorm = 1 << 4;
/// With the head. Without it, the loss alone is Liger's.
constexpr unsigned Head = 1 << 5;
/// The norms of queries and keys, even in a model that is made already.
constexpr unsigned AttentionNorms = 1 << 6;
/// A norm's gradient gets a tensor of its own, since the residual stream reads the incoming one.
constexpr unsigned NormsApart = 1 << 7;
} // namespace patch

/// `Qwen2` for `Qwen2ForCausalLM`. Empty for a model that is not one of transformers'.
StringRef transformersFamily(const Module &module, const SourceFile &rootFile);

/// A mask of `patch`; 0 for a family that Liger leaves alone. With no family, any layer may be
/// Liger's.
unsigned ligerPatches(StringRef family);

} // namespace willfit
