// What the text under the cursor is, what each scenario makes of it, and its documentation.
#include "Scenario/SettingKind.h"
#include "Server/Cursor.h"
#include "Server/Features.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::server {
namespace {

using ast::Expr;
using ast::ExprKind;

std::string code(StringRef text) { return fmt::format("```wf\n{}\n```", text); }

std::string quotedList(ArrayRef<std::string> items) {
  return joinMapped(items, [](const std::string &item) { return "`" + item + "`"; });
}

bool covers(SourceRange range, uint32_t offset) {
  return range && range.begin <= offset && offset < range.end;
}

/// The places whose values and layers a hover is about.
struct Subject {
  SmallVector<SourceRange, 3> ranges;
  /// Stands for all its instances.
  const Function *model = nullptr;
};

/// The figures of a subject in one scenario.
class Costs {
public:
  Costs(const Analysis &analysis, const Run &run, const Subject &subject)
      : analysis(analysis), module(analysis.module()), subject(subject),
        isChosen(module.layers.size()) {
    for (SourceRange range : subject.ranges)
      if (const Sighting *seen = run.at(range))
        for (LayerId layer : seen->layers)
          isChosen[layer] = true;
    for (const Instance &layer : analysis.specialization->evaluator.layers.all())
      if (subject.model ? layer.model == subject.model : isMadeHere(layer))
        isChosen[layer.id] = true;
    for (auto [part, copy] : analysis.specialization->copiedParts)
      isChosen[copy] = isChosen[copy] || isChosen[part];
  }

  void describe(std::vector<std::string> &lines) const {
    if (llvm::is_contained(isChosen, true))
      describeLayers(lines);
    else if (analysis.isComplete && analysis.worst().training && !subject.model)
      describeOperations(lines);
  }

private:
  /// The parts of a built-in layer have its range too.
  bool isMadeHere(const Instance &layer) const {
    return llvm::is_contained(subject.ranges, layer.range) &&
           !(layer.parent && layer.parent->range == layer.range);
  }

  bool isWithinChosen(CallId call) const {
    for (; call; call = module.calls[call].caller)
      if (isChosen[module.calls[call].layer])
        return true;
    return false;
  }

  void describeLayers(std::vector<std::string> &lines) const {
    constexpr size_t MostNamed = 3;
    std::vector<std::string> paths;
    std::set<uint32_t> weights;
    for (auto [index, layer] : llvm::enumerate(module.layers)) {
      if (!isChosen[LayerId(index)] || layer.type.empty())
        continue;
      paths.push_back(layer.path.empty() ? layer.type.str() : layer.path);
      for (WeightId weight : module.weightsUnder(LayerId(index)))
        if (!module.weights[weight].isBuffer)
          weights.insert(weight.index);
    }
    if (paths.empty())
      return;
    lines.push_back(fmt::format("{}: {}{}", counted(std::ssize(paths), "layer"),
                                quotedList(ArrayRef(paths).take_front(MostNamed)),
                                paths.size() > MostNamed ? ", ..." : ""));
    describeCalls(lines);
    int64_t count = 0;
    int64_t bytes = 0;
    for (uint32_t weight : weights) {
      const TensorType &type = module.forward.typeOf(module.weights[WeightId(weight)].value);
      count = checkedAdd(count, type.numel().value());
      bytes = checkedAdd(bytes, type.bytes().value());
    }
    // After an error, layers that were not reached have no weights.
    if (analysis.isComplete || count > 0)
      lines.push_back(fmt::format("parameters: {}{} ({})", analysis.isComplete ? "" : "at least ",
                                  formatDigits(count), formatBytes(bytes)));
    if (analysis.isComplete && analysis.worst().training)
      lines.push_back(
          keptLine(savedBytes([&](const Storage &each) { return isWithinChosen(each.savedBy); })));
  }

  void describeCalls(std::vector<std::string> &lines) const {
    constexpr size_t MostListed = 6;
    auto types = [&](ArrayRef<ValueId> values) {
      return joinMapped(values.take_front(MostListed), [&](ValueId value) {
        return value ? "`" + module.forward.typeOf(value).str() + "`" : "?";
      });
    };
    size_t first = lines.size();
    for (const Call &call : module.calls) {
      if (!isChosen[call.layer] || call.outputs.empty() || !analysis.isComplete)
        continue;
      std::string line = fmt::format("{} → {}", types(call.inputs), types(call.outputs));
      if (llvm::is_contained(lines, line))
        continue;
      if (lines.size() - first == MostListed) {
        lines.emplace_back("...");
        return;
      }
      lines.push_back(line);
    }
  }

  void describeOperations(std::vector<std::string> &lines) const {
    int64_t bytes = savedBytes(
        [&](const Storage &each) { return llvm::is_contained(subject.ranges, each.range); });
    if (bytes > 0)
      lines.push_back(keptLine(bytes));
  }

  int64_t savedBytes(function_ref<bool(const Storage &)> counts) const {
    int64_t bytes = 0;
    for (StorageId id : analysis.worst().memory.liveAfterForward)
      if (const Storage &storage = analysis.worst().graph().storages[id];
          storage.savedBy && counts(storage))
        bytes += storage.bytes.value();
    return bytes;
  }

  static std::string keptLine(int64_t bytes) {
    return fmt::format("kept for backward: {} ({} bytes)", formatBytes(bytes), formatDigits(bytes));
  }

  const Analysis &analysis;
  const Module &module;
  const Subject &subject;
  IdVector<LayerId, char> isChosen;
};

class HoverBuilder {
public:
  HoverBuilder(Snapshot &snapshot, uint32_t offset) : snapshot(snapshot), offset(offset) {}

  std::optional<Hover> build() {
    findPath();
    const Mention *mention = snapshot.names().at(offset);
    const Entity *entity = mention && covers(mention->range, offset) ? mention->entity : nullptr;
    if (!path.empty())
      expression(entity != nullptr);
    if (entity)
      declaration(*entity, mention->range);
    else
      setting();
    for (const Run &run : snapshot.runs)
      figures(run);
    if (!documentation.empty())
      sections.push_back(documentation);
    if (sections.empty())
      return std::nullopt;
    return Hover{range, llvm::join(sections, "\n\n")};
  }

private:
  void findPath() {
    ArrayRef<const Expr *> candidates;
    forEachStatement(snapshot.syntax().statements, [&](const ast::Stmt &stmt) {
      if (covers(stmt.range, offset))
        candidates = stmt.exprs;
    });
    while (true) {
      const auto *inner = llvm::find_if(
          candidates, [&](const Expr *expr) { return expr && covers(expr->range, offset); });
      if (inner == candidates.end())
        return;
      path.push_back(*inner);
      candidates = (*inner)->operands;
    }
  }

  void expression(bool isDeclared) {
    const Expr *expr = path.pop_back_val();
    range = expr->focus ? expr->focus : expr->range;
    if (expr->is(ExprKind::Keyword) && (isDeclared || path.empty()))
      return;
    if (expr->is(ExprKind::Keyword))
      expr = path.back()->operands[0];
    subject.ranges.push_back(resultRange(*expr));
    bool isName = expr->is(ExprKind::Name) || expr->is(ExprKind::Attribute);
    if (std::optional<Callable> builtin =
            isName && !isDeclared
                ? findCallable(snapshot, nullptr, snapshot.sources.text(expr->range))
                : std::nullopt) {
      sections.push_back(code(builtin->label));
      documentation = builtin->documentation;
    }
    // A callee stands for its call, and `Linear(8, 4)` for its application too.
    for (; !path.empty() && path.back()->is(ExprKind::Call) && path.back()->operands[0] == expr;
         expr = path.pop_back_val())
      subject.ranges.push_back(path.back()->range);
  }

  void declaration(const Entity &entity, SourceRange mention) {
    range = mention;
    if (subject.ranges.empty())
      subject.ranges.push_back(mention);
    SourceRange declared = entity.declarations.front();
    if (entity.kind == NameKind::Scenario) {
      sections.push_back(code("scenario " + entity.name.str()));
    } else if (!entity.isLocal()) {
      sections.push_back(code(snapshot.sources.text(entity.function->syntax->range)));
      if (entity.kind == NameKind::Model && subject.ranges.size() == 1)
        subject.model = entity.function;
    } else if (entity.function->syntax && entity.kind != NameKind::Variable) {
      const ast::Stmt &model = *entity.function->syntax;
      forEachStatement(model.body, [&](const ast::Stmt &stmt) {
        if (stmt.nameRange == declared)
          sections.push_back(code(snapshot.sources.text(stmt.range)));
      });
      if (entity.kind == NameKind::Hyperparameter)
        sections.push_back(fmt::format("`{}`, a hyperparameter of `{}`", entity.name, model.name));
    }
    if (entity.kind != NameKind::Variable && entity.kind != NameKind::Hyperparameter)
      documentation = snapshot.commentAbove(declared);
    if (documentation.empty() && entity.holds)
      documentation = describeLayer(snapshot, entity.holds, false).documentation;
  }

  void setting() {
    for (const Scenario &scenario : snapshot.workspace.program.scenarios)
      for (const SettingSource &each : scenario.settings)
        if (const SettingKind *kind = findSetting(each.name);
            kind && covers(each.nameRange, offset)) {
          sections = {code(fmt::format("{} = {}", kind->name, kind->type.placeholder))};
          documentation = kind->summary() + ".";
        }
  }

  void figures(const Run &run) {
    std::vector<std::string> lines;
    for (SourceRange each : llvm::reverse(subject.ranges)) {
      const Sighting *seen = run.at(each);
      if (seen && lines.empty() && !seen->shapes.empty())
        lines.push_back("shape: " + quotedList(seen->shapes));
      else if (seen && lines.empty() && !seen->values.empty())
        lines.push_back("value: " + quotedList(seen->values));
    }
    std::string text;
    for (const std::unique_ptr<Analysis> &analysis : snapshot.analyses()) {
      if (analysis->settings.range != run.scenario)
        continue;
      Costs(*analysis, run, subject).describe(lines);
      if (range == run.scenario && analysis->isComplete)
        text = describeScenario(*analysis).second + "\n";
    }
    for (const std::string &line : lines)
      text += "- " + line + "\n";
    if (text.empty() || (!run.scenario && hasFigures))
      return;
    hasFigures = true;
    text.pop_back();
    sections.push_back(run.scenario
                           ? fmt::format("**{}**\n\n{}", snapshot.sources.text(run.scenario), text)
                           : text);
  }

  Snapshot &snapshot;
  uint32_t offset;
  /// The expressions around the cursor, outermost first.
  SmallVector<const Expr *> path;
  SourceRange range;
  Subject subject;
  std::vector<std::string> sections;
  std::string documentation;
  bool hasFigures = false;
};

} // namespace

std::optional<Hover> findHover(Snapshot &snapshot, uint32_t offset) {
  return HoverBuilder(snapshot, offset).build();
}

} // namespace willfit::server
