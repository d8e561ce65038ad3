// The keys that turn `torch.compile` on, which most frameworks pass to accelerate.
#pragma once

#include "Recipe/Reading.h"

namespace willfit::recipe {

struct CompileKeys {
  /// What turns it on.
  Key origin;
  Key backend = {};
  Key mode = {};
  Key dynamic = {};
  Key fullgraph = {};
  /// Each repeated block is compiled by itself.
  Key regional = {};
};

void setCompile(const CompileKeys &keys, Reading &run);
/// `torch_compile`, `torch_compile_backend` and `torch_compile_mode`. Offers it if it is off.
/// With `needsSwitch`, the last two do not turn it on by themselves.
void readTorchCompile(const Key &top, Reading &run, bool needsSwitch = false);

} // namespace willfit::recipe
