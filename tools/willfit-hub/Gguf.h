// The requests by which `willfit` finds GGUF files, and reads their headers.
#pragma once

#include "Client.h"
#include "Hub/Name.h"

namespace willfit::hub {

/// A line for the commit, and one for each file. Throws FetchError.
std::string listGgufFiles(const Name &name, const Token &token);
/// It may give fewer bytes, and gives none only past the file's end. Throws FetchError.
std::string readRange(const Name &name, const Token &token, StringRef file, Range range);

} // namespace willfit::hub
