// From a file that was named to the headers of all that llama.cpp would load with it.
#pragma once

#include "Import/Gguf/Header.h"
#include "Import/Import.h"

namespace willfit::gguf {

/// The keys of a model, and the tensors of all its parts. Refuses any other kind of file.
Header readModelHeader(const ForeignFile &file);
/// Of `file.projector`.
Header readProjectorHeader(const ForeignFile &file);

} // namespace willfit::gguf
