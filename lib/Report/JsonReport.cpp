// The JSON that docs/commands.md describes. Its keys are a public interface: add, never rename.
#include "Report/JsonReport.h"

#include "IR/Structure.h"
#include "Report/QuantizationList.h"
#include "Report/ServingReport.h"
#include "Scenario/SettingKind.h"
#include "Support/Text.h"

#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

using Json = llvm::json::Value;

class JsonWriter {
public:
  JsonWriter(raw_ostream &out, const SourceManager &sources, const WarningPolicy &warnings)
      : json(out, 2), sources(sources), warnings(warnings) {}

  void write(ArrayRef<Diagnostic> diagnostics, ArrayRef<Summary> summaries,
             function_ref<void(llvm::json::OStream &)> more) {
    json.object([&] {
      json.attribute("schema", 1);
      objects("diagnostics", diagnostics, [&](const Diagnostic &each) { diagnostic(each); });
      objects("scenarios", summaries, [&](const Summary &each) { scenario(each); });
      more(json);
    });
  }

private:
  template <typename Range, typename Write>
  void objects(StringRef key, const Range &items, Write writeOne) {
    json.attributeArray(key, [&] {
      for (const auto &item : items)
        json.object([&] { writeOne(item); });
    });
  }

  void place(SourceRange range) {
    Position begin = sources.position(range.begin);
    Position end = sources.position(range.end);
    json.attribute("file", validUtf8(begin.file ? StringRef(begin.file->name) : ""));
    json.attribute("line", begin.line);
    json.attribute("column", begin.column);
    json.attribute("end_line", end.line);
    json.attribute("end_column", end.column);
  }

  void diagnostic(const Diagnostic &each) {
    json.attribute("severity", severityName(warnings.severityOf(each)));
    json.attribute("code", each.kind().code);
    json.attribute("message", validUtf8(each.message));
    place(each.range);
    std::vector<FixIt> fixes = each.fixIts;
    objects("notes", each.notes, [&](const Remark &note) {
      json.attribute("message", validUtf8(note.message));
      place(note.range ? note.range : each.range);
      fixIts(note.fixIts);
      if (!note.isAlternative)
        llvm::append_range(fixes, note.fixIts);
    });
    fixIts(fixes);
  }

  void fixIts(ArrayRef<FixIt> fixes) {
    objects("fixits", fixes, [&](const FixIt &fix) {
      place(fix.range);
      json.attribute("replacement", fix.replacement);
    });
  }

  /// On one line, which keeps a long table of layers readable.
  void shape(ArrayRef<Size> sizes) {
    llvm::json::Array items;
    for (Size size : sizes) {
      std::optional<int64_t> multiple = size.batchMultiple();
      items.push_back(multiple            ? Json(-*multiple)
                      : size.isConstant() ? Json(size.value())
                                          : Json(size.str()));
    }
    json.rawValue([&](raw_ostream &out) { out << Json(std::move(items)); });
  }

  void shapes(StringRef key, const Graph &graph, ArrayRef<ValueId> values) {
    json.attributeArray(key, [&] {
      for (ValueId value : values)
        shape(graph.typeOf(value).shape);
    });
  }

  void tensorType(const TensorType &type) {
    json.attribute("dtype", info(type.dtype).name);
    json.attributeBegin("shape");
    shape(type.shape);
    json.attributeEnd();
  }

  /// An engine's pass has a batch and a length of its own.
  static Json askedValueOf(const Symbol &symbol, const Analysis &analysis) {
    const Settings &asked = analysis.settings;
    if (!analysis.deployment || (symbol.name != "batch" && symbol.name != LengthDim))
      return symbol.size.value();
    if (symbol.name == "batch")
      return asked.batch;
    auto length = asked.dims.find(LengthDim);
    return length == asked.dims.end() ? Json(nullptr) : length->second;
  }

  void settings(const Analysis &analysis) {
    for (const SettingKind &kind : settingKinds()) {
      // The dims stand beside the batch, which is the first symbol.
      if (kind.name == analysis.sizes.symbols().front().name)
        for (const Symbol &symbol : analysis.sizes.symbols())
          json.attribute(symbol.name, askedValueOf(symbol, analysis));
      else if (kind.actsIn(analysis.settings.mode) && !analysis.sizes.findSymbol(kind.name) &&
               (!analysis.settings.runsStep || kind.insteadInStep.empty()))
        json.attribute(kind.name, kind.type.json(analysis.settings));
    }
  }

  void figures(std::initializer_list<std::pair<StringRef, int64_t>> list) {
    for (auto [key, figure] : list)
      json.attribute(key, figure);
  }

  void peak(const Summary &summary) {
    const Analysis &analysis = summary.analysis;
    const Operation *at = analysis.worst().memory.peakOperation;
    place(at ? sources.originOf(at->range) : analysis.settings.range);
    json.attribute("layer", at ? analysis.module().nameOf(at->call) : "");
    json.attribute("operator", at ? at->info.name : "");
    json.attributeObject("bytes_by_kind", [&] {
      for (const MemoryKind &kind : summary.atPeak)
        json.attribute(kind.key, kind.bytes);
    });
    objects("largest", summary.largest, [&](const LiveTensor &tensor) {
      json.attribute("bytes", tensor.storage->bytes.value());
      tensorType(*tensor.type);
      json.attribute("kind", tensor.kind);
      json.attribute("name", tensor.owner);
      place(sources.originOf(tensor.storage->range));
    });
    json.attribute("formula", summary.formula.bytes.str());
    objects("formula_holds", summary.formula.ranges, [&](const Formula::Range &range) {
      json.attribute("name", range.symbol);
      json.attribute("from", range.lowest);
      json.attribute("to", range.highest);
    });
  }

  void solution(const Solution &found) {
    json.attributeObject("fit", [&] {
      json.attribute("solve", found.symbol);
      figures({{"safe", found.safe},
               {"expected", found.expected},
               {"impossible_above", found.impossibleAbove}});
      json.attribute("model_limit",
                     found.modelLimit.empty() ? Json(nullptr) : validUtf8(found.modelLimit));
    });
  }

  void scenario(const Summary &summary) {
    const Analysis &analysis = summary.analysis;
    const MemoryAccount &memory = analysis.worst().memory;
    const Graph &forward = analysis.module().forward;
    json.attribute("name", analysis.settings.name);
    json.attribute("is_step", analysis.settings.runsStep);
    json.attributeObject("settings", [&] { settings(analysis); });
    figures(
        {{"parameters", summary.parameters},
         {"trainable_parameters", summary.trainableParameters},
         {"unused_parameters", summary.unusedParameters},
         {"active_parameters", summary.activeParameters},
         {"weights", summary.weights},
         {"multiply_adds", summary.multiplyAdds},
         {"parameter_bytes", summary.parameterBytes},
         {"buffer_bytes", summary.bufferBytes},
         {"input_bytes", summary.inputBytes},
         {"gradient_bytes", summary.gradientBytes},
         {"optimizer_bytes", summary.optimizerBytes},
         {"ema_bytes", summary.emaBytes},
         {"kv_cache_bytes", analysis.worst().cacheBytes.value()},
         {"growing_cache_bytes", analysis.worst().growingCacheBytes().value()},
         {"fixed_cache_bytes", analysis.worst().fixedCacheBytes.value()},
         {"prefill_peak_bytes", memory.peakIn(phase::Prefill)},
         {"decode_peak_bytes", memory.peakIn(phase::Decode)},
         {"after_forward_bytes", memory.afterForwardBytes},
         {"peak_bytes", memory.peakBytes},
         {"peak_with_scratch_bytes", memory.peakWithScratchBytes},
         {"host_peak_bytes", analysis.worst().hostBytes},
         {"moved_bytes", analysis.worst().training ? analysis.worst().training->movedBytes : 0}});
    if (summary.eagerPeakBytes)
      json.attribute("eager_peak_bytes", *summary.eagerPeakBytes);
    json.attribute("peak_phase", memory.peakPhase);
    json.attributeObject("peak", [&] { peak(summary); });
    json.attribute("gpus", analysis.deployment          ? analysis.deployment->gpuCount
                           : analysis.settings.parallel ? analysis.settings.parallel->gpus()
                                                        : 1);
    objects("ranks", summary.ranks, [&](const RankRow &rank) {
      figures({{"first_stage", rank.firstStage},
               {"last_stage", rank.lastStage},
               {"blocks", rank.blocks},
               {"parameter_bytes", rank.parameterBytes},
               {"peak_bytes", rank.peakBytes}});
      json.attribute("peak_phase", rank.peakPhase);
      json.attribute("worst", rank.isWorst);
    });
    objects("outputs", analysis.module().outputs,
            [&](ValueId value) { tensorType(forward.typeOf(value)); });
    objects("layers", summary.rows, [&](const LayerRow &row) {
      json.attribute("name", row.layer->path);
      json.attribute("type", row.layer->type);
      json.attribute("parameters", row.parameters);
      shapes("input_shapes", forward, row.call ? ArrayRef(row.call->inputs) : ArrayRef<ValueId>());
      shapes("output_shapes", forward,
             row.call ? ArrayRef(row.call->outputs) : ArrayRef<ValueId>());
      figures({{"calls", row.calls},
               {"output_bytes", row.outputBytes},
               {"multiply_adds", row.multiplyAdds},
               {"saved_bytes", row.savedBytes}});
    });
    objects("probes", memory.probes, [&](const Probe &probe) {
      json.attribute("label", probe.label);
      figures({{"bytes_in_use", probe.bytesInUse}, {"max_bytes_in_use", probe.maxBytesInUse}});
    });
    json.attributeObject("estimates", [&] {
      figures({{"layer_sum_bytes", summary.layerSumBytes},
               {"op_sum_bytes", summary.opSumBytes},
               {"op_sum_low_bytes", summary.opSumLowBytes},
               {"op_sum_high_bytes", summary.opSumHighBytes}});
    });
    json.attribute("notes", llvm::json::Array(analysis.module().caveats));
    json.attribute("doubts", llvm::json::Array(analysis.module().doubts));
    if (const std::optional<DeviceFit> &fit = summary.fit)
      json.attributeObject("device", [&] {
        json.attribute("name", fit->name);
        figures({{"capacity_bytes", fit->capacityBytes},
                 {"allocated_bytes", fit->allocatedBytes},
                 {"reserved_bytes", fit->reservedBytes},
                 {"lower_bytes", fit->lowerBytes},
                 {"expected_bytes", fit->expectedBytes},
                 {"upper_bytes", fit->upperBytes}});
        json.attribute("verdict", nameOf(fit->verdict));
        json.attribute("assumptions", llvm::json::Array(fit->assumptions));
        objects("allowances", fit->allowances, [&](const Allowance &each) {
          json.attribute("unknown", each.key);
          json.attribute("description", each.what);
          json.attribute("bytes", each.bytes);
          json.attribute("removed_by",
                         each.removedBy.empty() ? Json(nullptr) : Json(each.removedBy));
        });
      });
    if (analysis.deployment)
      json.attributeObject("serving", [&] { writeServing(json, summary); });
    if (summary.solution)
      solution(*summary.solution);
    if (!summary.cards.empty())
      objects("devices", summary.cards, [&](const CardAnswer &answer) {
        json.attribute("name", validUtf8(answer.card.name));
        figures({{"capacity_bytes", answer.card.capacityBytes},
                 {"expected_bytes", answer.expectedBytes}});
        json.attribute("verdict", nameOf(answer.verdict));
        json.attribute("remark", validUtf8(answer.remark));
        solution(answer.solution);
      });
    if (const std::optional<Plan> &plan = summary.plan)
      json.attributeObject("plan", [&] {
        json.attribute("gpus", plan->gpus);
        json.attribute("fewest", plan->isFewest);
        objects("layouts", plan->layouts, [&](const Layout &layout) {
          json.attribute("parallel", layout.parallel.text);
          figures({{"accumulate", layout.accumulate},
                   {"safe", layout.safe},
                   {"expected", layout.expected}});
        });
      });
    objects("remedies", summary.remedies, [&](const Remedy &remedy) {
      json.attributeObject("settings", [&] {
        for (const auto &[name, value] : remedy.settings)
          json.attribute(name, validUtf8(value));
      });
      json.attribute("flags", wordsAsJson(remedy.flags));
      json.attribute("recipe_keys", wordsAsJson(remedy.keys));
      if (analysis.deployment)
        json.attribute("command", wordsAsJson(remedy.command));
      json.attribute("cost", remedy.cost);
      json.attribute("verdict", nameOf(remedy.verdict));
      json.attribute("expected_bytes", remedy.expectedBytes);
    });
  }

  llvm::json::OStream json;
  const SourceManager &sources;
  const WarningPolicy &warnings;
};

} // namespace

void printJsonWith(raw_ostream &out, ArrayRef<Diagnostic> diagnostics, ArrayRef<Summary> summaries,
                   const SourceManager &sources, const WarningPolicy &warnings,
                   function_ref<void(llvm::json::OStream &)> more) {
  JsonWriter(out, sources, warnings).write(diagnostics, summaries, more);
  out << '\n';
}

void printQuantizationsJson(raw_ostream &out, ArrayRef<Diagnostic> diagnostics,
                            const QuantizationList &list, const SourceManager &sources,
                            const WarningPolicy &warnings) {
  printJsonWith(out, diagnostics, {}, sources, warnings,
                [&](llvm::json::OStream &json) { writeQuantizations(json, list); });
}

void printJson(raw_ostream &out, ArrayRef<Diagnostic> diagnostics, ArrayRef<Summary> summaries,
               const SourceManager &sources, const WarningPolicy &warnings) {
  printJsonWith(out, diagnostics, summaries, sources, warnings, [](llvm::json::OStream &) {});
}

} // namespace willfit
