// Fix-its, and remedies for a scenario or a recipe that does not fit, as edits.
#include "Server/Features.h"
#include "Server/Recipes.h"
#include "Support/Encoding.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::server {

static bool touches(SourceRange a, SourceRange b) { return a.begin <= b.end && b.begin <= a.end; }

static std::string describeFix(const SourceManager &sources, const FixIt &fix) {
  StringRef old = sources.text(fix.range);
  StringRef replacement = StringRef(fix.replacement).trim();
  return old.empty()           ? fmt::format("insert `{}`", replacement)
         : replacement.empty() ? fmt::format("remove `{}`", old)
                               : fmt::format("change `{}` to `{}`", old, replacement);
}

static void addFixIts(const Snapshot &snapshot, const Diagnostic &diagnostic, const Remark &remark,
                      std::vector<Action> &actions) {
  auto isOutOfReach = [&](const FixIt &fix) {
    const SourceFile *file = snapshot.sources.position(fix.range.begin).file;
    return !file || !file->isOnDisk();
  };
  if (remark.fixIts.empty() || llvm::any_of(remark.fixIts, isOutOfReach))
    return;
  std::string title = joinMapped(
      remark.fixIts, [&](const FixIt &fix) { return describeFix(snapshot.sources, fix); }, " and ");
  title.front() = llvm::toUpper(title.front());
  actions.push_back({title, remark.fixIts, &diagnostic, true});
}

/// Changes the settings that the scenario has, and adds the others after its last.
static std::vector<FixIt> editsFor(const Snapshot &snapshot, const ast::Stmt &scenario,
                                   const Remedy &remedy) {
  const SourceManager &sources = snapshot.sources;
  SourceRange last = scenario.body.back().range;
  Position end = sources.position(last.end);
  auto lineEnd = static_cast<uint32_t>(end.lineOffset + end.lineText.size());
  bool closesOnLine = !scenario.closingBrace || scenario.closingBrace.begin < lineEnd;
  StringRef newline =
      lineEndingOf(StringRef(end.file->text).substr(end.lineOffset - end.file->base));
  StringRef indent = sources.position(last.begin).lineText.take_while(llvm::isSpace);
  FixIt added{closesOnLine ? last.atEnd() : SourceRange{lineEnd, lineEnd}, ""};
  std::vector<FixIt> edits;
  for (const auto &setting : remedy.settings) {
    auto line = llvm::find_if(
        scenario.body, [&](const ast::Stmt &stmt) { return stmt.exprs[0]->text == setting.first; });
    if (line != scenario.body.end())
      edits.push_back({line->exprs[1]->range, setting.second});
    else
      added.replacement += fmt::format("{}{} = {}", closesOnLine ? "; " : (newline + indent).str(),
                                       setting.first, setting.second);
  }
  if (!added.replacement.empty())
    edits.push_back(added);
  return edits;
}

static void addRemedies(Snapshot &snapshot, const Analysis &analysis, SourceRange lines,
                        std::vector<Action> &actions) {
  SourceRange place = analysis.settings.range;
  const ast::Stmt *scenario = snapshot.isRecipe() ? nullptr : snapshot.declarationAt(place);
  if (snapshot.isRecipe())
    place = anchorInRecipe(snapshot, place);
  else if (scenario && scenario->kind == ast::StmtKind::Scenario && !scenario->body.empty())
    place = scenario->range.through(scenario->body.back().range);
  else
    return;
  if (!analysis.isComplete || !touches(place, lines))
    return;
  std::optional<DeviceFit> fit = judge(analysis);
  if (!fit || fit->verdict == Verdict::Fits)
    return;
  auto verdict = llvm::find_if(snapshot.diagnostics, [&](const Diagnostic &diagnostic) {
    return diagnostic.range == analysis.settings.range &&
           llvm::is_contained({Diag::OverBudget, Diag::OutOfMemory, Diag::TightFit}, diagnostic.id);
  });
  for (const Remedy &remedy : snapshot.remedies(analysis)) {
    if (remedy.verdict >= fit->verdict || (!scenario && remedy.edits.empty()))
      continue;
    std::string settings =
        scenario ? joinMapped(remedy.settings,
                              [](const auto &each) { return each.first + " = " + each.second; })
                 : llvm::join(remedy.keys, ", ");
    actions.push_back({fmt::format("Set {} ({}, {}): {}", settings, nameOf(remedy.verdict),
                                   formatBytes(remedy.expectedBytes), remedy.cost),
                       scenario ? editsFor(snapshot, *scenario, remedy) : remedy.edits,
                       verdict == snapshot.diagnostics.end() ? nullptr : &*verdict, false});
  }
}

std::vector<Action> findActions(Snapshot &snapshot, SourceRange range) {
  Position last = snapshot.sources.position(range.end);
  SourceRange lines{snapshot.sources.position(range.begin).lineOffset,
                    static_cast<uint32_t>(last.lineOffset + last.lineText.size())};
  std::vector<Action> actions;
  for (const Diagnostic &diagnostic : snapshot.diagnostics) {
    bool isHere = touches(snapshot.anchorOf(diagnostic), lines);
    if (isHere)
      addFixIts(snapshot, diagnostic, diagnostic, actions);
    for (const Remark &note : diagnostic.notes)
      if (isHere || touches(note.range, lines))
        addFixIts(snapshot, diagnostic, note, actions);
  }
  for (const std::unique_ptr<Analysis> &analysis : snapshot.analyses())
    addRemedies(snapshot, *analysis, lines, actions);
  return actions;
}

} // namespace willfit::server
