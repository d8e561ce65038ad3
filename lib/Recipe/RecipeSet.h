// The files of one run: a training recipe, and accelerate's and DeepSpeed's configs, one of each at
// most.
#pragma once

#include "Recipe/Framework.h"

namespace willfit {
class Workspace;
} // namespace willfit

namespace willfit::recipe {

/// Whether the file is meant as a recipe, though it may not parse. This is quick for any other.
bool looksLikeRecipe(StringRef path, StringRef bytes);

/// A comment `# willfit: NAME = VALUE`, which says what the framework's own keys cannot.
struct Directive {
  StringRef name;
  StringRef value;
  SourceRange range;
};

/// Each member throws Failure, with a range.
class RecipeSet {
public:
  explicit RecipeSet(Workspace &workspace) : workspace(workspace) {}

  /// With the files that its directives name. A file that is there already is passed over.
  void add(const SourceFile &source);
  /// A path in a file is from the working folder, the file's own, or one above that. Gives the
  /// first that exists.
  std::optional<std::string> locate(StringRef path, const SourceFile &from) const;

  /// The file that holds the batch size, and that remedies change.
  const YamlFile &main() const;
  bool hasMain() const { return training || deepspeed || accelerate; }
  ModelName findModel() const;
  void read(Reading &run);

  std::vector<Directive> directives;
  /// With those that reading led to.
  std::deque<YamlFile> files;

private:
  void classify(const YamlFile &file);
  void readDirectives(const YamlFile &file);
  const SourceFile &open(StringRef path, const SourceFile &from, SourceRange at, StringRef advice);
  /// The key itself if it is a mapping, and else the top of the file that it names.
  Key follow(const Key &key, StringRef advice);

  Workspace &workspace;
  const YamlFile *training = nullptr;
  const Framework *framework = nullptr;
  const YamlFile *accelerate = nullptr;
  const YamlFile *deepspeed = nullptr;
};

} // namespace willfit::recipe
