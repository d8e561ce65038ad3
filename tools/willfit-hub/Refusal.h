// Why the Hub did not give a file, read as huggingface_hub's `hf_raise_for_status` reads it.
#pragma once

#include "Client.h"
#include "Hub/Name.h"

namespace willfit::hub {

/// The model lacks this one file. A plain mirror says so with a bare 404.
bool lacksFile(const Response &response);
/// The cause, and what to do about it. It may quote the server.
std::string explainRefusal(const Response &response, const Name &name, const Token &token);

} // namespace willfit::hub
