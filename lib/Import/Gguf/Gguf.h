// GGUF files, as llama.cpp loads and runs them. See docs/import-gguf.md.
#pragma once

#include "Import/Import.h"

namespace willfit::gguf {

std::string importGguf(const ForeignFile &file);

} // namespace willfit::gguf
