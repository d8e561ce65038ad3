// The zoo's families, and the dicts that their readers give.
#pragma once

#include "Ops/Core/Object.h"

namespace willfit::huggingface {

/// A model of the zoo whose first hyperparameter is `model_type`.
struct ModelFamily {
  StringRef type;
  StringRef zooFile;
  StringRef reader;
};

std::vector<ModelFamily> allFamilies();

using Entries = std::vector<std::pair<StringRef, Object>>;

/// Empty for what is no dict.
Entries entriesOf(const Object &value);

} // namespace willfit::huggingface
