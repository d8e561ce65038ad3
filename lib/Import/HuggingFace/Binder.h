// Runs the zoo's models that read a config, with their hyperparameters bound to its keys.
#pragma once

#include "Eval/PropagateShapes.h"
#include "Import/HuggingFace/Config.h"

#include <llvm/Support/VirtualFileSystem.h>

namespace willfit::huggingface {

/// A hyperparameter's default as it is written; null if it has none.
const ast::Expr *defaultOf(const Function &model, size_t index);

/// Whether a default is `Reader(...)()`, which reads more keys beside those of its own model.
bool callsReader(const ast::Expr &fallback);

/// The values that it gives live as long as it does.
class Binder {
public:
  explicit Binder(StringRef zooFile);

  /// The output of the model that the expression `reader` makes. Throws ImportError if a key is of
  /// the wrong kind, or a `require` fails.
  Object read(StringRef reader, const Config &config);
  StringRef textOf(const ast::Expr &expr) const { return sources.text(expr.range); }
  /// What the readers have passed to `note`.
  ArrayRef<std::string> notes() const { return run.module.caveats; }
  ArrayRef<std::string> doubts() const { return run.module.doubts; }
  /// The zoo's files that its values are declared in.
  ArrayRef<StringRef> files() const { return usedFiles; }
  /// What the reader of this name first gave, other than None.
  Object outputOf(StringRef reader) const { return outputs.lookup(reader); }

private:
  struct KeyKind;

  Object bindAndRun(StringRef reader, const Config &config);
  /// Nothing where the default holds.
  std::optional<Object> readKey(StringRef key, const KeyKind &kind, const Config &config);
  Object readInner(const Config &section, StringRef usualType);
  Object fromJson(const llvm::json::Value &value);
  Object word(StringRef text);
  /// `spellings` says how the config has each key that a message may name.
  void refuseOnError(const llvm::StringMap<std::string> &spellings);

  SmallVector<StringRef, 2> usedFiles;
  /// Those of the sections that other families read. They outlive the values that name theirs.
  std::vector<std::unique_ptr<Binder>> innerBinders;
  llvm::vfs::InMemoryFileSystem noFiles;
  SourceManager sources;
  Diagnostics diagnostics;
  Workspace workspace;
  const Settings settings;
  SizeContext sizes{1};
  Specialization run;
  llvm::StringMap<Object> outputs;
};

} // namespace willfit::huggingface
