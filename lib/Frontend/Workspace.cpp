#include "Frontend/Workspace.h"

#include "Frontend/Lower.h"
#include "Frontend/Origins.h"
#include "Frontend/Zoo.h"
#include "Scenario/SettingKind.h"
#include "Scenario/Settings.h"
#include "Support/Limits.h"
#include "Support/Text.h"
#include "Syntax/Parser.h"

#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit {

using ast::Stmt;
using ast::StmtKind;

static const ZooFile *findInZoo(StringRef name) {
  const ZooFile *found =
      llvm::find_if(zooFiles(), [&](const ZooFile &file) { return file.name == name; });
  return found == zooFiles().end() ? nullptr : found;
}

/// Empty unless it is a file of the zoo. Other text may come under such a name, as from a pipe.
static StringRef findPackedSyntax(const SourceFile &source) {
  StringRef name = source.name;
  const ZooFile *file = name.consume_front(ZooPrefix) ? findInZoo(name) : nullptr;
  return file && file->text == source.text ? packedSyntaxOf(*file) : "";
}

static std::string zooContents() {
  return "the zoo has " +
         alternatives(llvm::to_vector(llvm::map_range(zooFiles(), std::mem_fn(&ZooFile::name))),
                      "and");
}

llvm::Expected<std::string> readModelFile(llvm::vfs::FileSystem &files, StringRef path) {
  auto refuse = [&](StringRef reason) {
    return llvm::createStringError(fmt::format("cannot read `{}`: {}", path, reason));
  };
  if (path.starts_with(ZooPrefix)) {
    if (const ZooFile *file = findInZoo(path.drop_front(ZooPrefix.size())))
      return file->text.str();
    return refuse(zooContents());
  }
  llvm::ErrorOr<llvm::vfs::Status> status = files.status(path);
  if (!status)
    return refuse(status.getError().message());
  if (!status->isRegularFile())
    return refuse(status->isDirectory() ? "it is a folder" : "it is not a regular file");
  if (status->getSize() > limits::FileBytes)
    return refuse(fmt::format("it is larger than the limit of {} MiB", limits::FileBytes >> 20));
  auto buffer = files.getBufferForFile(path);
  if (!buffer)
    return refuse(buffer.getError().message());
  return (*buffer)->getBuffer().str();
}

std::string Workspace::identityOf(StringRef path) const {
  llvm::SmallString<128> real;
  return path.starts_with(ZooPrefix) || files.getRealPath(path, real) ? path.str()
                                                                      : real.str().str();
}

std::optional<std::string> Workspace::locate(const Stmt &import, StringRef importer) {
  std::string relative = import.name.str();
  if (import.exprs.empty()) {
    llvm::erase(relative, ' ');
    if (StringRef name = relative; name.consume_front("zoo.")) {
      if (findInZoo(name))
        return ZooPrefix.str() + name.str();
      SpellingCorrector corrector(name);
      for (const ZooFile &file : zooFiles())
        corrector.consider(file.name);
      diagnostics
          .report(Diag::ImportNotFound, import.nameRange, fmt::format("there is no `{}`", relative))
          .suggest(import.nameRange, corrector.best().empty() ? "" : "zoo." + corrector.best())
          .note({}, zooContents());
      return std::nullopt;
    }
    llvm::replace(relative, '.', '/');
    relative += ".wf";
  }
  SmallVector<StringRef> folders{llvm::sys::path::parent_path(importer)};
  llvm::append_range(folders, importFolders);
  for (StringRef folder : folders) {
    llvm::SmallString<128> path(llvm::sys::path::is_absolute(relative) ? "" : folder);
    llvm::sys::path::append(path, relative);
    llvm::sys::path::remove_dots(path);
    if (files.exists(path))
      return path.str().str();
  }
  Diagnostic &error = diagnostics.report(Diag::ImportNotFound, import.nameRange,
                                         fmt::format("cannot find `{}`", relative));
  error.note({}, import.name.starts_with("torch") || import.name == "math"
                     ? "`torch`, `nn`, `F` and `math` need no import"
                     : "it is looked for beside this file, then in each `-I` folder");
  return std::nullopt;
}

const Unit *Workspace::import(const Stmt &import, StringRef importer) {
  std::optional<std::string> path = locate(import, importer);
  if (!path)
    return nullptr;
  std::string identity = identityOf(*path);
  auto cycle =
      llvm::find_if(open, [&](const OpenImport &each) { return each.identity == identity; });
  if (cycle != open.end()) {
    Diagnostic &error =
        diagnostics.report(Diag::ImportCycle, import.nameRange,
                           fmt::format("importing `{}` here makes a cycle", import.name));
    for (const OpenImport &step : llvm::reverse(llvm::make_range(cycle + 1, open.end())))
      error.note(step.statement, "imported from here");
    return nullptr;
  }
  if (const Unit *known = unitsByIdentity.lookup(identity))
    return known;
  if (open.size() > limits::Nesting) {
    diagnostics.report(Diag::LimitExceeded, import.nameRange,
                       fmt::format("imports nest more than {} deep", limits::Nesting));
    return nullptr;
  }
  llvm::Expected<std::string> bytes = readModelFile(files, *path);
  if (bytes)
    return &addUnit(*path, *bytes, import.nameRange);
  diagnostics.report(Diag::ImportNotFound, import.nameRange, llvm::toString(bytes.takeError()));
  return nullptr;
}

static StringRef misplacedStatement(const Stmt &stmt) {
  return stmt.kind == StmtKind::Assign
             ? "a value at the top of a file is declared with `const` or `dim`"
             : "this statement belongs inside a `model`";
}

std::vector<Function *> Workspace::declare(Unit &unit) {
  std::vector<Function *> declared;
  for (const Stmt &stmt : unit.syntax->statements) {
    Function function{Function::Kind::Model, stmt.name, stmt.nameRange, &stmt, unit.syntax->source};
    if (stmt.kind == StmtKind::Import || stmt.kind == StmtKind::Scenario)
      continue;
    if (stmt.kind == StmtKind::Model || stmt.kind == StmtKind::Const ||
        stmt.kind == StmtKind::Dim) {
      function.kind = stmt.kind == StmtKind::Model   ? Function::Kind::Model
                      : stmt.kind == StmtKind::Const ? Function::Kind::Const
                                                     : Function::Kind::Dim;
    } else {
      // After a broken head, the lines of its block turn up here.
      if (stmt.kind != StmtKind::Error && !unit.isIncomplete)
        diagnostics.report(Diag::Syntax, stmt.range, misplacedStatement(stmt).str());
      unit.isIncomplete = true;
      continue;
    }
    function.isStep = stmt.isStep;
    auto [entry, isNew] = unit.names.try_emplace(function.name);
    if (!isNew)
      diagnostics
          .report(Diag::Redefinition, function.range,
                  fmt::format("`{}` is declared twice", function.name))
          .note(entry->second.front()->range, "first declared here");
    else if (function.kind == Function::Kind::Dim && !mayNameDim(function.name))
      diagnostics.report(
          Diag::Redefinition, function.range,
          fmt::format("`{}` is a scenario setting, so it cannot name a dim", function.name));
    Function &added = program.functions.emplace_back(std::move(function));
    if (isNew)
      entry->second = {&added};
    if (added.kind == Function::Kind::Dim && !program.findDim(added.name))
      program.dims.push_back(&added);
    if (constexpr size_t MostDims = 1'000; program.dims.size() > MostDims) {
      diagnostics.report(Diag::LimitExceeded, added.range,
                         fmt::format("there may be {} dims at most", MostDims));
      unit.isIncomplete = true;
      declared.push_back(&added);
      break;
    }
    declared.push_back(&added);
  }
  return declared;
}

/// The bare words that a setting takes beside calls.
static ArrayRef<StringRef> wordsOfSetting(StringRef name) {
  const SettingKind *kind = findSetting(name);
  return kind ? ArrayRef(kind->type.words) : ArrayRef<StringRef>();
}

void Workspace::addScenario(const Unit &unit, const Stmt &stmt) {
  for (const Scenario &earlier : program.scenarios)
    if (earlier.name == stmt.name)
      diagnostics
          .report(Diag::Redefinition, stmt.nameRange,
                  fmt::format("the scenario `{}` is declared twice", stmt.name))
          .note(earlier.range, "first declared here");
  Scenario &scenario = program.scenarios.emplace_back(Scenario{stmt.name, stmt.nameRange});
  for (const Stmt &line : stmt.body) {
    if (line.kind != StmtKind::Assign || line.exprs.size() != 2 ||
        !line.exprs[0]->is(ast::ExprKind::Name)) {
      if (line.kind != StmtKind::Error)
        diagnostics.report(Diag::Syntax, line.range,
                           "a scenario holds only lines of the form `setting = value`");
      scenario.isBroken = true;
      continue;
    }
    SettingSource setting{line.exprs[0]->text, line.exprs[0]->range, line.exprs[1]->range};
    for (const SettingSource &earlier : scenario.settings)
      if (earlier.name == setting.name)
        diagnostics
            .report(Diag::Redefinition, setting.nameRange,
                    fmt::format("`{}` is set twice", setting.name))
            .note(earlier.nameRange, "first set here");
    const SettingKind *kind = findSetting(setting.name, program);
    // Without quotes, `rtx-4090` parses as a difference.
    if (setting.name == "device" && line.exprs[1]->is(ast::ExprKind::Binary) &&
        line.exprs[1]->text == "-") {
      setting.text = sources.text(setting.valueRange);
    } else if (kind || program.findDim(setting.name)) {
      Function &code = program.functions.emplace_back(Function{
          Function::Kind::Setting, setting.name, setting.valueRange, nullptr, unit.syntax->source});
      lowerExpression(code, *line.exprs[1], unit, diagnostics,
                      kind && kind->type.form == SettingForm::Text, wordsOfSetting(setting.name));
      readModelsUsedBy(code);
      setting.code = &code;
    }
    scenario.settings.push_back(setting);
  }
}

Unit &Workspace::addUnit(StringRef path, StringRef bytes, SourceRange importedAt) {
  Unit &unit = units.emplace_back();
  const SourceFile &source = sources.add(path.str(), bytes);
  StringRef packed = findPackedSyntax(source);
  bool isOutlined = importedAt && !packed.empty() && zooReading != ZooReading::Whole;
  std::vector<PackedModel> models;
  unit.syntax = packed.empty() ? parseFile(source, diagnostics)
                               : unpackSyntax(packed, source, isOutlined ? &models : nullptr);
  open.push_back({identityOf(path), importedAt});
  std::vector<Function *> declared = declare(unit);
  for (const Stmt &stmt : unit.syntax->statements) {
    if (stmt.kind != StmtKind::Import)
      continue;
    const Unit *imported = import(stmt, path);
    unit.isIncomplete |= !imported || imported->isIncomplete;
    if (!imported)
      continue;
    for (const auto &[name, candidates] : imported->names) {
      auto &known = unit.names[name];
      for (const Function *candidate : candidates) {
        bool isHidden = !known.empty() && (known.front()->file == unit.syntax->source ||
                                           (known.front()->kind == Function::Kind::Dim &&
                                            candidate->kind == Function::Kind::Dim));
        if (!isHidden && !llvm::is_contained(known, candidate))
          known.push_back(candidate);
      }
    }
  }
  auto model = models.begin();
  for (Function *function : declared) {
    if (function->kind != Function::Kind::Model)
      lowerExpression(*function, *function->syntax->exprs[0], unit, diagnostics);
    else if (isOutlined)
      unread[function] = {function, &unit, *model++};
    else
      lowerModel(*function, unit, diagnostics);
    // Only what names it can run it.
    if (readsConfig(*function))
      unread.try_emplace(function, UnreadModel{function, &unit, {}});
  }
  for (const Function *function : declared)
    if (!readsConfig(*function))
      readModelsUsedBy(*function);
  unitsByIdentity[open.back().identity] = &unit;
  open.pop_back();
  return unit;
}

void Workspace::load(StringRef path, StringRef bytes) {
  const Unit &unit = addUnit(path, bytes, {});
  program.mainFile = unit.syntax->source;
  readOrigins(*this, *unit.syntax);
  for (const Stmt &stmt : unit.syntax->statements)
    if (stmt.kind == StmtKind::Scenario)
      addScenario(unit, stmt);
}

void Workspace::loadLike(const Workspace &other) {
  for (const auto &[identity, recipe] : other.recipes)
    if (const SourceFile &copy = addRecipe(recipe->name, recipe->text); recipe == other.mainRecipe)
      mainRecipe = &copy;
  load(other.program.mainFile->name, other.program.mainFile->text);
}

const SourceFile &Workspace::addRecipe(StringRef path, StringRef bytes) {
  return *(recipes[identityOf(path)] = &sources.add(path.str(), bytes));
}

llvm::Expected<const SourceFile &> Workspace::readRecipe(StringRef path) {
  if (const SourceFile *known = recipes.lookup(identityOf(path)))
    return *known;
  llvm::Expected<std::string> bytes = readModelFile(files, path);
  if (!bytes)
    return bytes.takeError();
  return addRecipe(path, *bytes);
}

const Function &Workspace::zooModel(StringRef file, StringRef name) {
  std::string path = ZooPrefix.str() + file.str();
  const Unit *unit = unitsByIdentity.lookup(identityOf(path));
  if (!unit)
    unit = &addUnit(path, findInZoo(file)->text, program.mainFile->range(0, 0));
  Function user{Function::Kind::Setting};
  user.uses.push_back(unit->names.find(name)->second.front());
  readModelsUsedBy(user);
  return *user.uses.front();
}

const Function *Workspace::lowerFlag(StringRef name, const SourceFile &source) {
  Unit &unit = units.front();
  const ast::Expr *value = parseExpression(source, *unit.syntax, diagnostics);
  if (!value)
    return nullptr;
  Function &code = program.functions.emplace_back(
      Function{Function::Kind::Setting, name, value->range, nullptr, &source});
  lowerExpression(code, *value, unit, diagnostics, false, wordsOfSetting(name));
  readModelsUsedBy(code);
  return &code;
}

} // namespace willfit
