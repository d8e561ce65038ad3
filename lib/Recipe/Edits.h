// Changes to a recipe's keys, as edits that leave its comments and layout alone.
#pragma once

#include "Recipe/Yaml.h"
#include "Support/Diagnostic.h"

#include <llvm/Support/JSON.h>

namespace willfit::recipe {

struct KeyChange {
  /// With dots.
  std::string path;
  /// Null empties the key.
  llvm::json::Value value;
  /// The value is one more item for the key's list.
  bool appends = false;

  /// `path: value`, in YAML.
  std::string str() const;
};

/// In order, and apart from each other. A new key of the top level follows `after`, if that is one.
std::vector<FixIt> editsFor(const YamlFile &file, ArrayRef<KeyChange> changes, SourceRange after);

std::string editedText(const SourceFile &source, ArrayRef<FixIt> edits);

} // namespace willfit::recipe
