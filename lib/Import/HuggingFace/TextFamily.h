// A section of a config that is the whole config of a text model, of whichever family it names.
#pragma once

#include "Import/HuggingFace/Binder.h"

namespace willfit::huggingface {

/// The default that marks such a section. Its argument is the type of one that names none.
inline constexpr StringRef TextFamilyMarker = "HfFamily";

struct TextFamily {
  /// It owns what is in the `parts`.
  std::unique_ptr<Binder> binder;
  /// A dict, as `HfFamily` in zoo:images describes it.
  Object parts;
};

TextFamily readTextFamily(const Config &section, StringRef usualType);

} // namespace willfit::huggingface
