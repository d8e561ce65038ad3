// A YAML or JSON file as a tree that knows where each part was written.
#pragma once

#include "Support/Source.h"

namespace willfit::recipe {

struct Node;

struct Entry {
  /// Empty for an item of a list.
  std::string name;
  SourceRange nameRange;
  const Node *value = nullptr;
  /// For an alias, where the alias stands.
  SourceRange valueRange;
  /// It came through `<<`, and so is written in another mapping.
  bool isMerged = false;
};

struct Node {
  enum class Kind : uint8_t { Null, Scalar, List, Mapping };

  Kind kind = Kind::Null;
  SourceRange range;
  std::string text = {};
  /// Written in brackets or braces, as all of JSON is.
  bool isFlow = false;
  std::vector<Entry> entries = {};

  /// The last of that name, as Python's readers have it. Null if there is none.
  const Entry *find(StringRef name) const;
};

class YamlFile {
public:
  /// Throws Failure, with a range, unless the file holds one mapping.
  explicit YamlFile(const SourceFile &source);
  YamlFile(const YamlFile &) = delete;
  YamlFile &operator=(const YamlFile &) = delete;
  ~YamlFile() = default;

  const Node &root() const { return nodes.front(); }

  const SourceFile &source;
  /// Each from its `#` to the end of its line.
  std::vector<SourceRange> comments;

private:
  std::deque<Node> nodes;
};

} // namespace willfit::recipe
