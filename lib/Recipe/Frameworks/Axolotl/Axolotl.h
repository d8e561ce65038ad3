// The parts of the reader of axolotl's config, in the order in which they are called.
#pragma once

#include "Recipe/Frameworks/Trainer.h"

namespace willfit::recipe::axolotl {

inline bool usesFsdp(const Key &top) { return top["fsdp"].isOn() || top["fsdp_config"].isOn(); }
/// Whether `plugins` lists the class of this name.
bool hasPlugin(const Key &top, StringRef name);
bool cutsCrossEntropy(const Key &top);

void readAttention(const Key &top, Reading &run);
/// The dtypes, the adapter, the quantization and what is frozen.
void readWeights(const Key &top, Reading &run);
/// Plugins, fused losses and LoRA's kernels. It follows the layout.
void readKernels(const Key &top, Reading &run);
void readObjective(const Key &top, Reading &run);

} // namespace willfit::recipe::axolotl
