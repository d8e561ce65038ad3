// The shape after each statement and stage, and the peak and verdict of each scenario.
#include "Server/Features.h"
#include "Support/Text.h"
#include "Support/Units.h"

namespace willfit::server {

using ast::ExprKind;
using ast::StmtKind;

std::pair<std::string, std::string> describeScenario(const Analysis &analysis) {
  const Settings &settings = analysis.settings;
  std::string label = "peak " + formatBytes(analysis.worst().memory.peakBytes);
  std::string account = fmt::format(
      "- {} at batch {}, on the `{}` runtime\n- peak: {} ({} bytes), in the {} phase",
      settings.isTraining()             ? "a training step"
      : settings.mode == Mode::Generate ? "generation"
                                        : "inference",
      settings.batch, settings.runtime->name(), formatBytes(analysis.worst().memory.peakBytes),
      formatDigits(analysis.worst().memory.peakBytes), analysis.worst().memory.peakPhase);
  if (const std::optional<Deployment> &deployment = analysis.deployment) {
    label = fmt::format("{} tokens of cache", formatDigits(deployment->kvCacheTokens));
    account = fmt::format("- served by {}", deployment->title);
    for (const LogLine &line : deployment->log) {
      const int64_t *bytes = std::get_if<int64_t>(&line.value);
      account += fmt::format("\n- {}: {}", line.label,
                             bytes ? formatBytes(*bytes) : std::get<std::string>(line.value));
    }
  }
  std::optional<DeviceFit> fit = judge(analysis);
  if (!fit)
    return {label, account};
  static constexpr std::array<StringRef, 4> Phrases{"fits in", "likely to fit in",
                                                    "unlikely to fit in", "does not fit in"};
  std::string verdict = fmt::format(
      "{} {}", Phrases[static_cast<size_t>(fit->verdict)],
      settings.budget == fit->capacityBytes ? formatBytes(fit->capacityBytes) : fit->name);
  account += fmt::format("\n- {}: expected {} of {} (floor {}, ceiling {})", verdict,
                         formatBytes(fit->expectedBytes), formatBytes(fit->capacityBytes),
                         formatBytes(fit->lowerBytes), formatBytes(fit->upperBytes));
  if (std::string doubts = describeDoubts(analysis);
      fit->verdict == Verdict::Likely && !doubts.empty()) {
    verdict += ", but " + doubts;
    account += "\n- there is no `fits`, since " + doubts;
  }
  return {label + ", " + verdict, account};
}

namespace {

class HintFinder {
public:
  explicit HintFinder(const Snapshot &snapshot) : snapshot(snapshot) {}

  void statement(const ast::Stmt &stmt) {
    if (stmt.kind == StmtKind::Error)
      return;
    for (const ast::Expr *expr : stmt.exprs)
      stages(expr);
    if (stmt.kind == StmtKind::Input && !stmt.exprs[0])
      shape(stmt.nameRange, stmt.nameRange.end);
    else if (stmt.kind == StmtKind::Update)
      shape(stmt.range, stmt.range.end);
    else if (stmt.kind == StmtKind::Param || stmt.kind == StmtKind::Buffer)
      shape(stmt.nameRange, stmt.range.end);
    else if (llvm::is_contained({StmtKind::Assign, StmtKind::Output, StmtKind::Evaluate},
                                stmt.kind))
      shape(resultRange(*stmt.exprs.back()), stmt.range.end);
  }

  /// By offset, so that a statement's shape takes the place of its last stage's.
  std::map<uint32_t, Hint> hints;

private:
  void stages(const ast::Expr *expr) {
    if (!expr)
      return;
    bool isSequential = expr->is(ExprKind::Call) && (*expr)[0].text == "Sequential";
    for (const ast::Expr *operand : expr->operands) {
      stages(operand);
      if (isSequential && operand->is(ExprKind::Call))
        shape(operand->range, operand->range.end);
    }
    if (expr->is(ExprKind::Pipe))
      shape(resultRange(*expr), expr->range.end);
  }

  void shape(SourceRange sighted, uint32_t offset) {
    for (const Run &run : snapshot.runs) {
      const Sighting *seen = run.at(sighted);
      if (!seen || seen->shapes.empty())
        continue;
      Hint &hint = hints[offset] = {offset, ": " + seen->shapes.front(), "", true};
      if (seen->shapes.size() > 1) {
        hint.label += seen->shapes.size() == Sighting::MostKept
                          ? " and more"
                          : fmt::format(" and {} more", seen->shapes.size() - 1);
        hint.tooltip = joinMapped(
            seen->shapes, [](const std::string &each) { return "- `" + each + "`"; }, "\n");
      }
      return;
    }
  }

  const Snapshot &snapshot;
};

} // namespace

std::vector<Hint> findHints(Snapshot &snapshot) {
  HintFinder finder(snapshot);
  forEachStatement(snapshot.syntax().statements,
                   [&](const ast::Stmt &stmt) { finder.statement(stmt); });
  for (const std::unique_ptr<Analysis> &analysis : snapshot.analyses()) {
    const ast::Stmt *head = snapshot.declarationAt(analysis->settings.range);
    if (!head || !analysis->isComplete)
      continue;
    auto [label, account] = describeScenario(*analysis);
    finder.hints[head->range.end] = {head->range.end, label, account, false};
  }
  auto hints = llvm::make_second_range(finder.hints);
  return {hints.begin(), hints.end()};
}

} // namespace willfit::server
