// A tensor that a layer leaves where its siblings can reach it, as Gemma 4 does keys and values.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

inline constexpr StringRef StashOperator = "stash";

} // namespace willfit
