// A kind of recipe that describes a training run. Each is a file in Frameworks.
#pragma once

#include "Recipe/Reading.h"

namespace willfit::recipe {

struct ModelName {
  Key key;
  /// Folders, or names on the Hub with any `@revision`. The first that is at hand is the model.
  std::vector<std::string> candidates = {};
};

struct Framework {
  StringRef name;
  /// A file with one of these keys at its top is this framework's, unless an earlier one's.
  std::vector<StringRef> signature;
  ModelName (*findModel)(const Key &top);
  /// Throws Failure.
  void (*read)(const Key &top, Reading &run);
};

#define FRAMEWORK(NAME) const Framework &framework##NAME();
#include "Recipe/Frameworks.def"

/// The model that `name` gives, at the revision in `revision`.
ModelName modelAt(const Key &name, const Key &revision);

} // namespace willfit::recipe
