// What must hold of every analysis, whatever the model. The fuzzers check these too.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit::test {

/// Says what is wrong with a complete analysis, if anything is.
std::optional<std::string> findBrokenInvariant(const Analysis &analysis);

} // namespace willfit::test
