// The name of a model on the Hub, by huggingface_hub's rules.
#pragma once

#include "Support/LLVM.h"

namespace willfit::hub {

struct Name {
  /// `org/name`, or `name` alone for the oldest models.
  StringRef repository;
  StringRef revision;
};

/// Nothing for what the Hub would refuse, or what ends as a model's file does and has no `@`.
std::optional<Name> parseName(StringRef text);
/// An organization, a model or a pipeline's component. It is safe in a path and in a URL.
bool isNamePart(StringRef text);
bool isRevision(StringRef text);
/// What a cache or a server may give as a commit. It is safe in a path.
bool isCommit(StringRef text);
/// A file in a repository. It stays inside any folder that it is put in.
bool isFileName(StringRef text);
/// A mistyped path to one of these is not sent to the Hub.
bool endsLikeFile(StringRef text);
std::string escapedPart(StringRef text);
/// The revision as one part of a URL or a path.
std::string escapedRevision(const Name &name);

} // namespace willfit::hub
