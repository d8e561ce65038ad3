// All that is known of one version of one file. An edit replaces it whole.
#pragma once

#include "Analysis/Fit.h"
#include "Analysis/Remedies.h"
#include "Server/Names.h"
#include "Server/Server.h"

#include <atomic>

namespace willfit::server {

/// What one piece of text stood for, over all the times that a run passed it.
struct Sighting {
  static constexpr size_t MostKept = 16;

  /// Of tensors, or tuples of them. Distinct, in the order met.
  std::vector<std::string> shapes;
  /// Anything else but a layer.
  std::vector<std::string> values;
  std::vector<LayerId> layers;
  /// Of the first of those layers.
  LayerType type;
  size_t visits = 0;
};

struct Run {
  /// The name of its scenario; nowhere for the models that no scenario reaches.
  SourceRange scenario;
  llvm::DenseMap<std::pair<uint32_t, uint32_t>, Sighting> sightings;

  const Sighting *at(SourceRange range) const;
};

/// `Other` is YAML or JSON that is no recipe, or one that names no model. It has no snapshot.
enum class FileKind : uint8_t { Model, Recipe, Other };

struct Effort {
  /// Nothing is run, so there are names and syntax, but no shapes, figures or diagnostics.
  bool isDraft = false;
  /// Once another thread sets it, the constructor may give up, and throw.
  const std::atomic<bool> *isStale = nullptr;
  /// Called once the file and its imports are loaded, before anything is run.
  function_ref<void()> afterLoading = nullptr;
};

class Snapshot {
public:
  Snapshot(StringRef path, StringRef text, llvm::vfs::FileSystem &files,
           const Environment &environment, FileKind kind = FileKind::Model, Effort effort = {});

  bool isRecipe() const { return workspace.mainRecipe; }
  const SourceFile &file() const {
    return isRecipe() ? *workspace.mainRecipe : *workspace.program.mainFile;
  }
  /// For a recipe, that of its model.
  const ast::File &syntax() const { return *workspace.mainUnit().syntax; }
  /// From the first run that got there; null if none did.
  const Sighting *sightingAt(SourceRange range) const;
  /// The declaration, at the top of the file, with this name.
  const ast::Stmt *declarationAt(SourceRange name) const;
  /// Null if the import failed.
  const SourceFile *importedBy(const ast::Stmt &import) const;
  /// Where in this file a diagnostic belongs, though it may arise in an imported one.
  SourceRange anchorOf(const Diagnostic &diagnostic) const;
  /// The comment lines directly above a declaration, without their `#`.
  std::string commentAbove(SourceRange declaration) const;

  // These are worked out when first asked for.
  /// One for each scenario whose settings are valid; after an error it may be incomplete.
  ArrayRef<std::unique_ptr<Analysis>> analyses();
  const Names &names();
  ArrayRef<Remedy> remedies(const Analysis &analysis);

  SourceManager sources;
  Diagnostics collected;
  Workspace workspace;
  std::vector<Diagnostic> diagnostics;
  /// The scenarios in order, and then the rest.
  std::deque<Run> runs;

private:
  std::vector<std::string> searchPath;
  std::vector<std::unique_ptr<Analysis>> analysed;
  bool hasEveryAnalysis = false;
  std::optional<Names> index;
  std::map<const Analysis *, std::vector<Remedy>> remediesFound;
};

/// The same for each path to one file, which need not exist.
std::string identityOf(StringRef path);
/// Visits each statement, and then those in its blocks.
void forEachStatement(ArrayRef<ast::Stmt> block, function_ref<void(const ast::Stmt &)> visit);
/// The range at which an expression's value is sighted.
SourceRange resultRange(const ast::Expr &expr);

} // namespace willfit::server
