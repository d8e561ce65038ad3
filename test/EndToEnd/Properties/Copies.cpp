#include "Invariants.h"

#include <fmt/ranges.h>

namespace willfit::test {

static std::string listOf(const auto &ids) {
  return fmt::format("[{}]",
                     fmt::join(llvm::map_range(ids, [](auto id) { return id.index; }), " "));
}

/// One line for each thing in the module, with all of its ids.
static std::vector<std::string> spellOut(const Specialization &run) {
  const Module &module = run.module;
  const Graph &graph = module.forward;
  std::vector<std::string> lines;
  auto say = [&](const auto &...fields) {
    std::string &line = lines.emplace_back();
    ((line += fmt::format("{} ", fields)), ...);
  };
  for (const Value &value : graph.values)
    say("value", value.type->str(), formatShape(value.type->strides), value.storage.index);
  for (const Storage &s : graph.storages)
    say("storage", s.name, s.bytes, static_cast<int>(s.role), s.firstValue.index, s.range.begin,
        s.range.end, s.call.index, s.marginParts, s.isQuantized());
  for (const Operation &o : graph.operations)
    say("operation", o.info.name, static_cast<int>(o.effect), o.isTracked, o.kernel, o.call.index,
        o.range.begin, o.range.end, listOf(o.operands), listOf(o.results),
        formatShape(o.attributes), o.scratch);
  for (const Layer &l : module.layers)
    say("layer", l.path, l.type, l.range.begin, l.parent.index, listOf(l.children),
        listOf(l.borrowed), listOf(l.weights), listOf(l.calls), l.isUnused, l.isModel, l.experts,
        l.chosenExperts, l.separateGroups, l.keptInF32.size());
  for (const Call &c : module.calls)
    say("call", c.layer.index, c.caller.index, c.range.begin, listOf(c.inputs), listOf(c.outputs),
        c.begin, c.end);
  for (const Weight &w : module.weights)
    say("weight", w.name, w.owner.index, w.value.index, w.isBuffer, w.isTrainable, w.isAdapter,
        w.isKeptInF32, w.isOptimized);
  for (const CacheUse &cache : module.caches)
    say("cache", cache.storage.index, cache.bytes, cache.isFixed);
  for (const CompiledSpan &span : module.compiledSpans)
    say("span", span.begin, span.end, span.isEnabled);
  for (auto [operation, range] : module.graphBreaks)
    say("break", operation, range.begin);
  for (const Diagnostic &each : run.diagnostics.sorted())
    say("diagnostic", each.range.begin, each.message);
  say("rest", listOf(graph.residents), listOf(module.returned()), listOf(module.keptByLoop),
      module.loss.index, module.kernelCount, module.scoredLogits.size(), run.isWhole,
      fmt::format("{} {}", module.doubts, module.caveats));
  return lines;
}

std::optional<std::string> findChangeByCopying(const Program &program, const Analysis &analysis) {
  if (!analysis.specialization->hasCopies)
    return std::nullopt;
  const Settings &settings = analysis.pass ? *analysis.pass : analysis.settings;
  auto linesWith = [&](Blocks blocks) {
    SizeContext sizes(settings.batch);
    return spellOut(*propagateShapes(program, settings, sizes, nullptr, blocks));
  };
  std::vector<std::string> copied = linesWith(Blocks::Copied);
  std::vector<std::string> evaluated = linesWith(Blocks::Evaluated);
  auto [found, wanted] = std::ranges::mismatch(copied, evaluated);
  if (found == copied.end())
    return std::nullopt;
  return fmt::format("copying blocks gives `{}`, not `{}`", *found, *wanted);
}

} // namespace willfit::test
