#pragma once

#include "Serve/Engine.h"

namespace willfit::llamacpp {

Deployment deploy(Module &module, const Settings &asked);
Rehearsal rehearse(Module &module);
std::vector<Dial> dials(const Module &module, const Settings &asked, const Deployment &present);
std::vector<Saving> savings(const Module &module, const Settings &asked, const Deployment &present);

} // namespace willfit::llamacpp
