// What must hold of every analysis, whatever the model. The fuzzers check these too.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit::test {

/// Says what is wrong with a complete analysis, if anything is.
std::optional<std::string> findBrokenInvariant(const Analysis &analysis);
/// Says where the module differs from one in which every block is evaluated, if it does.
std::optional<std::string> findChangeByCopying(const Program &program, const Analysis &analysis);

} // namespace willfit::test
