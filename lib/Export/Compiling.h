// The `compile` setting as calls of `torch.compile`.
#pragma once

#include "Analysis/Analysis.h"

namespace willfit::exporter {

/// `torch.compile(target, mode=...)`.
std::string compileCall(const CompileSettings &compile, StringRef target);

/// Those that are compiled each by itself; none if it is the whole model. Throws `Failure` if an
/// exported file cannot compile what the scenario does.
std::vector<LayerId> compiledLayers(const Analysis &analysis);

} // namespace willfit::exporter
