#include "Server/Snapshot.h"

#include "Eval/Observer.h"
#include "Frontend/Suppressions.h"
#include "Frontend/Zoo.h"
#include "Recipe/Follow.h"
#include "Server/Recipes.h"
#include "Support/Text.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Path.h>

namespace willfit::server {
namespace {

/// Nothing unless it is a tensor, or a tuple or list with one near its start.
std::optional<std::string> shapeOf(const Object &value, int depth = 0) {
  constexpr size_t MostItems = 4;
  if (const Tensor *tensor = value.get<Tensor>())
    return (*tensor)->isDoubtful ? std::nullopt : std::optional(tensor->type().str());
  const Sequence *sequence = value.shared<Sequence>();
  if (!sequence || sequence->isUncertain || depth > 1)
    return std::nullopt;
  bool hasTensor = false;
  std::string items =
      joinMapped(ArrayRef(sequence->items).take_front(MostItems), [&](const Object &item) {
        std::optional<std::string> shape = shapeOf(item, depth + 1);
        hasTensor |= shape.has_value();
        return shape.value_or(item.is<None>() ? "None" : "?");
      });
  if (!hasTensor)
    return std::nullopt;
  if (sequence->items.size() > MostItems)
    items += ", ...";
  return sequence->isList ? "[" + items + "]" : "(" + items + ")";
}

class Recorder : public Observer {
public:
  Recorder(std::deque<Run> &runs, Effort effort) : runs(runs), effort(effort) {}

  void beginRun(const Settings &settings) override {
    giveUpIfStale();
    run = &rest;
    if (!settings.range)
      return;
    if (runs.empty() || runs.back().scenario != settings.range)
      runs.emplace_back().scenario = settings.range;
    run = &runs.back();
    run->sightings.clear();
  }

  void observe(SourceRange range, const Object &value) override {
    giveUpIfStale();
    // Describing every value of a long loop would take longer than running it.
    constexpr size_t MostDescribed = 256;
    if (value.is<Unknown>() || value.is<const Function *>() || value.is<const Builtin *>() ||
        value.is<const LayerKind *>() || value.is<Namespace>() || value.shared<BoundMethod>())
      return;
    Sighting &seen = run->sightings[{range.begin, range.end}];
    auto keep = [](std::vector<std::string> &kept, std::string text) {
      if (kept.size() < Sighting::MostKept && !llvm::is_contained(kept, text))
        kept.push_back(std::move(text));
    };
    if (const Instance *layer = value.instance()) {
      if (seen.layers.empty())
        seen.type = {layer->model, layer->kind};
      if (seen.layers.empty() || seen.layers.back() != layer->id)
        seen.layers.push_back(layer->id);
    } else if (++seen.visits > MostDescribed && !value.is<Tensor>()) {
      return;
    } else if (std::optional<std::string> shape = shapeOf(value)) {
      keep(seen.shapes, std::move(*shape));
    } else if (!value.is<Tensor>()) {
      keep(seen.values, value.repr());
    }
  }

  Run rest;

private:
  /// Not by a `Failure`, after which evaluation would go on with the next statement.
  void giveUpIfStale() const {
    if (effort.isStale && *effort.isStale)
      throw Refusal{"the file has changed"};
  }

  std::deque<Run> &runs;
  Effort effort;
  Run *run = &rest;
};

} // namespace

std::string identityOf(StringRef path) {
  llvm::SmallString<128> real;
  if (!llvm::sys::path::is_absolute(path))
    return path.str();
  if (!llvm::sys::fs::real_path(path, real))
    return real.str().str();
  if (llvm::sys::fs::real_path(llvm::sys::path::parent_path(path), real))
    return path.str();
  llvm::sys::path::append(real, llvm::sys::path::filename(path));
  return real.str().str();
}

const Sighting *Run::at(SourceRange range) const {
  auto found = sightings.find({range.begin, range.end});
  return found == sightings.end() ? nullptr : &found->second;
}

Snapshot::Snapshot(StringRef path, StringRef text, llvm::vfs::FileSystem &files,
                   const Environment &environment, FileKind kind, Effort effort)
    : workspace(files, environment.importFolders, sources, collected),
      searchPath(environment.importFolders) {
  searchPath.insert(searchPath.begin(), llvm::sys::path::parent_path(path).str());
  workspace.devices = environment.devices;
  Recorder recorder(runs, effort);
  Request request;
  request.observer = &recorder;
  if (kind == FileKind::Recipe) {
    request.flags = openRecipe(workspace, path, text, environment);
  } else {
    workspace.zooReading = ZooReading::Whole;
    workspace.load(path, text);
  }
  if (effort.isDraft) {
    hasEveryAnalysis = true;
    return;
  }
  if (effort.afterLoading)
    effort.afterLoading();
  try {
    analysed = analyzeFile(workspace, request);
  } catch (const Failure &failure) {
    collected.report(failure.id, failure.range, failure.message);
  }
  runs.push_back(std::move(recorder.rest));
  auto maySilence = [](const DiagnosticKind &kind) {
    return kind.id != Diag::Syntax && kind.id != Diag::LimitExceeded;
  };
  applySuppressions(workspace, maySilence, true);
  diagnostics = collected.sorted();
}

const Sighting *Snapshot::sightingAt(SourceRange range) const {
  for (const Run &run : runs)
    if (const Sighting *seen = run.at(range))
      return seen;
  return nullptr;
}

const ast::Stmt *Snapshot::declarationAt(SourceRange name) const {
  for (const ast::Stmt &stmt : syntax().statements)
    if (stmt.nameRange == name)
      return &stmt;
  return nullptr;
}

const SourceFile *Snapshot::importedBy(const ast::Stmt &import) const {
  std::string relative = import.name.str();
  std::vector<std::string> candidates;
  if (import.exprs.empty()) {
    llvm::erase(relative, ' ');
    if (StringRef name = relative; name.consume_front("zoo."))
      candidates.push_back((ZooPrefix + name).str());
    llvm::replace(relative, '.', '/');
    relative += ".wf";
  }
  for (const std::string &folder : searchPath) {
    llvm::SmallString<128> path(llvm::sys::path::is_absolute(relative) ? "" : folder);
    llvm::sys::path::append(path, relative);
    candidates.push_back(identityOf(path));
  }
  for (const std::string &candidate : candidates)
    for (const Unit &unit : workspace.allUnits())
      if (identityOf(unit.syntax->source->name) == candidate)
        return unit.syntax->source;
  return nullptr;
}

SourceRange Snapshot::anchorOf(const Diagnostic &diagnostic) const {
  if (file().contains(diagnostic.range))
    return diagnostic.range;
  for (const Remark &note : diagnostic.notes)
    if (file().contains(note.range))
      return note.range;
  if (isRecipe())
    return anchorInRecipe(*this, diagnostic.range);
  // Files get their offsets as they are first imported, depth first.
  SourceRange anchor = file().range(0, 0);
  uint32_t nearest = 0;
  for (const ast::Stmt &stmt : syntax().statements) {
    const SourceFile *imported = stmt.kind == ast::StmtKind::Import ? importedBy(stmt) : nullptr;
    if (imported && nearest < imported->base && imported->base <= diagnostic.range.begin) {
      nearest = imported->base;
      anchor = stmt.nameRange;
    }
  }
  return anchor;
}

std::string Snapshot::commentAbove(SourceRange declaration) const {
  std::string comment;
  for (Position at = sources.position(declaration.begin); at.line > 1;) {
    at = sources.position(at.lineOffset - 1);
    StringRef line = at.lineText.trim();
    if (!line.consume_front("#"))
      break;
    comment.insert(0, line.ltrim().str() + (comment.empty() ? "" : "\n"));
  }
  return comment;
}

// `analyzeFile` gives no figures for a file with a broken line, though a scenario may not need it.
ArrayRef<std::unique_ptr<Analysis>> Snapshot::analyses() {
  if (std::exchange(hasEveryAnalysis, true) || isRecipe() || collected.has(Diag::LimitExceeded))
    return analysed;
  for (const Scenario &scenario : scenariosOf(workspace.program)) {
    if (scenario.isBroken || llvm::any_of(analysed, [&](const std::unique_ptr<Analysis> &each) {
          return each->settings.range == scenario.range;
        }))
      continue;
    Diagnostics repeats;
    Question question{scenario, {}};
    std::optional<Settings> settings = resolveWithRecipes(workspace, question, repeats);
    if (settings && settings->model)
      analysed.push_back(analyze(workspace.program, std::move(*settings), repeats));
  }
  return analysed;
}

const Names &Snapshot::names() {
  if (!index)
    index.emplace(workspace, [this](SourceRange range) {
      const Sighting *seen = sightingAt(range);
      return seen ? seen->type : LayerType();
    });
  return *index;
}

ArrayRef<Remedy> Snapshot::remedies(const Analysis &analysis) {
  auto [entry, isNew] = remediesFound.try_emplace(&analysis);
  if (isNew)
    entry->second = findRemedies(workspace, analysis);
  return entry->second;
}

void forEachStatement(ArrayRef<ast::Stmt> block, function_ref<void(const ast::Stmt &)> visit) {
  for (const ast::Stmt &stmt : block) {
    visit(stmt);
    forEachStatement(stmt.body, visit);
    forEachStatement(stmt.otherwise, visit);
  }
}

SourceRange resultRange(const ast::Expr &expr) {
  return expr.is(ast::ExprKind::Paren)  ? resultRange(expr[0])
         : expr.is(ast::ExprKind::Pipe) ? expr[1].range
                                        : expr.range;
}

} // namespace willfit::server
