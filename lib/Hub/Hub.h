// Models by name: `org/name[@revision]`, from the Hugging Face cache or the Hub. See docs/hub.md.
#pragma once

#include "Support/LLVM.h"

#include <llvm/Support/Error.h>

namespace willfit::hub {

/// An editor waits for neither the network nor Python, and so uses only what is cached.
enum class Reach : uint8_t { Anywhere, Cache };

/// `model` itself, if that path exists or it cannot be a name. Otherwise a folder with the small
/// files of the model of that name, which may first be fetched.
/// The name may lack its `org/`, as an adapter's base model may. An error is a whole message.
llvm::Expected<std::string> resolve(StringRef model, Reach reach = Reach::Anywhere);

/// Nothing is at the path, not even a broken link.
bool isAbsent(StringRef path);

/// The file that says what model a folder holds, if it has one.
std::optional<std::string> findConfig(StringRef folder);

} // namespace willfit::hub
