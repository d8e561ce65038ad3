// Reads a file and all that it imports, and knows which declaration each name in them means.
#pragma once

#include "Device/Catalog.h"
#include "IR/Program.h"
#include "Support/Diagnostic.h"
#include "Syntax/Ast.h"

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

  const Unit &mainUnit() const { return units.front(); }
  const std::deque<Unit> &allUnits() const { return units; }

  SourceManager &sources;
  Diagnostics &diagnostics;
  Program program;
  DeviceCatalog devices;

private:
  struct OpenImport {
    std::string identity;
    SourceRange statement;
  };

  Unit &addUnit(StringRef path, StringRef bytes, SourceRange importedAt);
  std::string identityOf(StringRef path) const;
  std::optional<std::string> locate(const ast::Stmt &import, StringRef importer);
  const Unit *import(const ast::Stmt &import, StringRef importer);
  std::vector<Function *> declare(Unit &unit);
  void addScenario(const Unit &unit, const ast::Stmt &stmt);

  llvm::vfs::FileSystem &files;
  std::vector<std::string> importFolders;
  std::deque<Unit> units;
  llvm::StringMap<const Unit *> unitsByIdentity;
  std::vector<OpenImport> open;
};

} // namespace willfit
