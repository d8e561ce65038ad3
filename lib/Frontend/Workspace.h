// Reads a file and all that it imports, and knows which declaration each name in them means.
#pragma once

#include "Device/Catalog.h"
#include "Frontend/Zoo.h"
#include "IR/Program.h"
#include "Support/Diagnostic.h"
#include "Syntax/Packing.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/Error.h>

namespace llvm::vfs {
class FileSystem;
} // namespace llvm::vfs

namespace willfit {

struct Unit {
  std::unique_ptr<ast::File> syntax;
  /// Its own declarations hide imported ones. A name that several imports declare has them all.
  llvm::StringMap<SmallVector<const Function *, 1>> names;
  /// An import failed, so an unknown name is no news.
  bool isIncomplete = false;
};

/// Reads a model file, or a file of the zoo if `path` is `zoo:NAME`.
llvm::Expected<std::string> readModelFile(llvm::vfs::FileSystem &files, StringRef path);

/// Whether it turns a config's keys into layers for an import, and is no network itself.
inline bool readsConfig(const Function &function) {
  return function.kind == Function::Kind::Model && function.inputs.empty() && !function.isStep &&
         function.name.ends_with("Config");
}

/// How much is read of the models in the zoo's imported files. The others are only declared.
enum class ZooReading : uint8_t {
  Whole,
  /// Those that something names.
  Used,
  /// The same, but a model with inputs has no body, so it can be made and not called.
  UsedSignatures,
};

class Workspace {
public:
  Workspace(llvm::vfs::FileSystem &files, std::vector<std::string> importFolders,
            SourceManager &sources, Diagnostics &diagnostics)
      : sources(sources), diagnostics(diagnostics), files(files),
        importFolders(std::move(importFolders)) {}

  /// Parses and lowers the main file, and those that it imports.
  void load(StringRef path, StringRef bytes);
  /// Lowers a flag's value as if it stood in the main file. `source` holds just the value.
  const Function *lowerFlag(StringRef name, const SourceFile &source);
  /// A model that the zoo is known to have, whether or not any file imports it.
  const Function &zooModel(StringRef file, StringRef name);

  /// Each recipe is read once, so that a place in it is the same for every scenario.
  llvm::Expected<const SourceFile &> readRecipe(StringRef path);
  const SourceFile &addRecipe(StringRef path, StringRef bytes);
  /// Loads what `other` did, which may have come from a pipe.
  void loadLike(const Workspace &other);

  const Unit &mainUnit() const { return units.front(); }
  const std::deque<Unit> &allUnits() const { return units; }

  SourceManager &sources;
  Diagnostics &diagnostics;
  llvm::vfs::FileSystem &files;
  Program program;
  DeviceCatalog devices;
  ZooReading zooReading = ZooReading::Used;

  /// The text of a setting that was written for a recipe's key.
  struct StandIn {
    StandIn(std::string setting, SourceRange text, SourceRange origin, bool isStated)
        : setting(std::move(setting)), text(text), origin(origin), isStated(isStated) {}

    std::string setting;
    SourceRange text;
    SourceRange origin;
    /// Otherwise it is the framework's default.
    bool isStated;
  };

  /// The recipe that was given in the place of a model, if one was, and its comments.
  const SourceFile *mainRecipe = nullptr;
  std::vector<SourceRange> recipeComments;
  /// In the order of their texts.
  std::deque<StandIn> standIns;

private:
  struct OpenImport {
    std::string identity;
    SourceRange statement;
  };

  struct UnreadModel {
    Function *function;
    const Unit *unit;
    /// Empty if only the models that it uses are unread.
    std::optional<PackedModel> packed;
  };

  // ZooOutline.cpp
  void readModelsUsedBy(const Function &user);

  Unit &addUnit(StringRef path, StringRef bytes, SourceRange importedAt);
  std::string identityOf(StringRef path) const;
  std::optional<std::string> locate(const ast::Stmt &import, StringRef importer);
  const Unit *import(const ast::Stmt &import, StringRef importer);
  std::vector<Function *> declare(Unit &unit);
  void addScenario(const Unit &unit, const ast::Stmt &stmt);

  std::vector<std::string> importFolders;
  /// By identity.
  llvm::StringMap<const SourceFile *> recipes;
  std::deque<Unit> units;
  llvm::StringMap<const Unit *> unitsByIdentity;
  std::vector<OpenImport> open;
  llvm::DenseMap<const Function *, UnreadModel> unread;
};

} // namespace willfit
