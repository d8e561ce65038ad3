// A head of the zoo, copied out as the model of an import, since it is what users change most.
#pragma once

#include "Import/HuggingFace/Binder.h"

namespace willfit::huggingface {

/// The hyperparameter of a head that its copy has written out in its body.
constexpr StringRef BackboneName = "backbone";

/// A value as the language writes it.
std::string writeValue(const Object &value);

/// The declaration of a model `name` that has the head's body, with the `statements` added and the
/// identifiers in `renamed` replaced. Its defaults are the head's arguments. Where the head has
/// none, a default `Reader()()` is read from the config, and `backbone.SIZE` is moved out of the
/// backbone's arguments, so that setting it resizes both.
std::string copyHead(const Instance &head, StringRef name, llvm::StringMap<std::string> renamed,
                     ArrayRef<std::string> statements, Binder &binder, const Config &config);

} // namespace willfit::huggingface
