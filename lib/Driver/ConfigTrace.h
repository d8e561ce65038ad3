// Traces what a config describes, with transformers or diffusers, where the zoo has no file for it.
#pragma once

#include "Driver/Options.h"
#include "Hub/Hub.h"
#include "Import/Import.h"

namespace willfit {

/// As a `ConfigTracer`. Messages call the file `shownAs`. Throws ImportError or UsageError.
std::string traceConfig(const ForeignFile &file, StringRef shownAs, StringRef reason,
                        RemoteCode remoteCode, hub::Reach reach);

} // namespace willfit
