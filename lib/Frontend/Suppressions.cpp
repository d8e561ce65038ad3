#include "Frontend/Suppressions.h"

#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

SourceRange coveredBy(SourceRange comment, const ast::File &file, const SourceManager &sources) {
  Position at = sources.position(comment.begin);
  SourceRange line{at.lineOffset, comment.end};
  bool standsAlone = at.lineText.take_front(comment.begin - at.lineOffset).trim().empty();
  SourceRange next;
  for (SmallVector<ArrayRef<ast::Stmt>> pending{file.statements}; !pending.empty();) {
    ArrayRef<ast::Stmt> block = pending.pop_back_val();
    const ast::Stmt *after = llvm::partition_point(
        block, [&](const ast::Stmt &stmt) { return stmt.range.begin < comment.begin; });
    if (after != block.end() && (!next || after->range.begin < next.begin))
      next = after->range;
    if (after == block.begin())
      continue;
    const ast::Stmt &before = after[-1];
    if (before.range.end >= line.begin)
      return {std::min(line.begin, before.range.begin), std::max(line.end, before.range.end)};
    pending.append({before.body, before.otherwise});
  }
  return standsAlone && next ? next : line;
}

namespace {

struct Suppression {
  StringRef code;
  SourceRange range;
  /// The text that it silences.
  SourceRange covers;
  bool isUsed = false;
};

/// The comment's line in a recipe, or if it stands alone, the next that is more than a comment.
SourceRange coveredInRecipe(SourceRange comment, const SourceManager &sources) {
  Position at = sources.position(comment.begin);
  const SourceFile &file = *at.file;
  while (at.line < file.lineStarts.size() &&
         (at.lineText.trim().empty() || at.lineText.ltrim().starts_with("#")))
    at = sources.position(file.base + file.lineStarts[at.line]);
  return {at.lineOffset, at.lineOffset + static_cast<uint32_t>(at.lineText.size())};
}

std::vector<Suppression> findSuppressions(ArrayRef<SourceRange> comments,
                                          const SourceManager &sources,
                                          function_ref<SourceRange(SourceRange comment)> scopeOf) {
  std::vector<Suppression> found;
  for (SourceRange comment : comments) {
    StringRef text = sources.text(comment).split("willfit:").second.ltrim();
    if (!text.consume_front("ignore"))
      continue;
    const SourceFile &file = *sources.position(comment.begin).file;
    SourceRange covers =
        text.consume_front("-file") ? file.range(0, file.text.size()) : scopeOf(comment);
    text = text.ltrim();
    if (!text.consume_front("[") || !text.contains(']')) {
      found.push_back({"", comment, covers});
      continue;
    }
    for (StringRef code : llvm::split(text.split(']').first, ',')) {
      code = code.trim();
      size_t offset = code.data() - file.text.data();
      found.push_back({code, file.range(offset, offset + code.size()), covers});
    }
  }
  return found;
}

void reportUnused(const Suppression &suppression, Diagnostics &diagnostics) {
  auto warn = [&](std::string message) -> Diagnostic & {
    return diagnostics.report(Diag::UnusedIgnore, suppression.range, std::move(message));
  };
  if (suppression.code.empty()) {
    warn("`ignore` must name a code, as in `ignore[unused-layer]`");
  } else if (!findDiagnosticKind(suppression.code)) {
    SpellingCorrector corrector(suppression.code);
    for (const DiagnosticKind &kind : diagnosticKinds())
      corrector.consider(kind.code);
    warn(fmt::format("there is no diagnostic `{}`", suppression.code))
        .suggest(suppression.range, corrector.best());
  } else if (!diagnostics.hasErrors()) {
    warn(fmt::format("nothing here raises `{}`", suppression.code));
  }
}

} // namespace

void applySuppressions(Workspace &workspace, function_ref<bool(const DiagnosticKind &)> maySilence,
                       bool reportsUnused) {
  const SourceManager &sources = workspace.sources;
  std::vector<Suppression> all =
      findSuppressions(workspace.recipeComments, sources,
                       [&](SourceRange comment) { return coveredInRecipe(comment, sources); });
  for (const Unit &unit : workspace.allUnits())
    llvm::append_range(all,
                       findSuppressions(unit.syntax->comments, sources, [&](SourceRange comment) {
                         return coveredBy(comment, *unit.syntax, sources);
                       }));
  workspace.diagnostics.removeIf([&](const Diagnostic &diagnostic) {
    bool isSilenced = false;
    for (Suppression &suppression : all) {
      auto isCovered = [&](const Remark &remark) {
        return remark.range && suppression.covers.contains(remark.range.atBegin());
      };
      if (suppression.code == diagnostic.kind().code &&
          (isCovered(diagnostic) || llvm::any_of(diagnostic.notes, isCovered)))
        isSilenced = suppression.isUsed = true;
    }
    return isSilenced && maySilence(diagnostic.kind());
  });
  const SourceFile *checked =
      workspace.mainRecipe ? workspace.mainRecipe : workspace.program.mainFile;
  for (const Suppression &suppression : all)
    if (reportsUnused && !suppression.isUsed && checked->contains(suppression.range))
      reportUnused(suppression, workspace.diagnostics);
}

} // namespace willfit
