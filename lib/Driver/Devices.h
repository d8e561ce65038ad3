// What this machine adds to the table of GPUs.
#pragma once

#include "Device/Catalog.h"

#include <llvm/Support/Error.h>

namespace willfit {

/// Adds the user's devices, and lets the catalog ask nvidia-smi, which then runs at most once
/// however many threads ask. Fails if the user's file is unreadable or malformed. What is only
/// odd in it is printed, once.
llvm::Error prepareCatalog(DeviceCatalog &catalog);

/// What nvidia-smi tells. Throws Failure.
std::vector<LocalGpu> localGpus();
/// Empty if nvidia-smi does not tell.
std::string localDriverVersion();

/// Of a file in the user's folder of settings; empty if they have no home.
std::string configPath(StringRef file);

} // namespace willfit
