// The file being written: its imports, dims and models, and what all of its models share.
#pragma once

#include "Import/Keras/Config.h"
#include "Import/Names.h"

#include <map>
#include <set>

namespace willfit::keras {

class Output {
public:
  explicit Output(const Spec &root);

  /// Adds a model unless the same is there already, and gives its name.
  std::string define(StringRef name, const std::string &statements, StringRef formals = "",
                     const std::string &comment = "");
  std::string defineStep(StringRef name, const std::string &statements);
  void import(StringRef zooFile) { imports.insert(zooFile); }
  /// As in `[-1, height, width, 3]`, with a dim for each open axis after the first.
  std::string inputShape(const json::Array &shape, StringRef input);
  /// Names for a model's layers that hide nothing that the file needs.
  NameScope newScope() const { return reserved; }
  /// The name under which the root holds a layer that several models share. Empty for any other.
  std::string sharedName(const Spec &layer) const;
  /// Refuses a file that expands without bound.
  void countLayer();
  std::string text(const std::string &root, const json::Object *training) const;

  bool isKeras3 = false;
  /// The names and constructors of the shared layers, each after those that it holds.
  std::vector<std::pair<std::string, std::string>> shared;

private:
  using Identity = std::pair<StringRef, StringRef>;
  void survey(const Spec &layer, const json::Object *owner);
  /// The Python package writes one where the user named a size.
  void addNamedDim(const json::Object &dim);

  NameScope reserved;
  NameScope modelNames;
  std::set<StringRef> imports;
  std::map<StringRef, int64_t> dims;
  std::map<std::string, std::string> definitions;
  std::string models;
  size_t layerCount = 0;
  /// The models that list a layer of each name and class.
  std::map<Identity, std::set<const json::Object *>> owners;
  std::map<Identity, const json::Object *> configs;
  /// Alike in several models.
  std::set<Identity> lookalikes;
  std::set<Identity> markedShared;
  std::map<Identity, std::string> sharedNames;
};

} // namespace willfit::keras
