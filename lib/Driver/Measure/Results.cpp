#include "Driver/Measure/Results.h"

#include "Support/Text.h"

namespace willfit::measure {

StringRef Results::torch() const {
  if (outcome)
    return outcome->torch;
  for (const Trial &trial : largest->trials)
    if (!trial.outcome.torch.empty())
      return trial.outcome.torch;
  return "";
}

std::optional<bool> Results::isWithinBounds() const {
  std::optional<int64_t> process = outcome ? outcome->figure("process_bytes") : std::nullopt;
  if (!process || !summary.fit || outcome->shortage)
    return std::nullopt;
  return summary.fit->lowerBytes <= *process && *process <= summary.fit->upperBytes;
}

std::vector<Row> rowsOf(const Results &results) {
  const Summary &summary = results.summary;
  const Settings &settings = summary.analysis.settings;
  const MemoryAccount &memory = summary.analysis.worst().memory;
  std::vector<Row> rows;
  auto add = [&](StringRef key, StringRef title, int64_t predicted) {
    rows.push_back({key, title, predicted, results.outcome->figure(key)});
  };
  add("parameter_bytes", "parameters", summary.parameterBytes);
  if (settings.mode == Mode::Generate) {
    add("prefill_peak_bytes", "peak of the prefill", memory.peakIn(phase::Prefill));
    add("decode_peak_bytes", "peak of decoding", memory.peakIn(phase::Decode));
  } else if (!settings.runsStep) {
    if (settings.isTraining()) {
      add("gradient_bytes", "gradients", summary.gradientBytes);
      add("optimizer_bytes", "optimizer state", summary.optimizerBytes);
    }
    add("after_forward_bytes", "after forward", memory.afterForwardBytes);
  }
  add("peak_bytes", "peak", memory.peakBytes);
  if (results.outcome->figure("peak_with_scratch_bytes"))
    add("peak_with_scratch_bytes", "peak with kernels' scratch", memory.peakWithScratchBytes);
  if (results.bench.gpu && summary.fit) {
    add("allocated_bytes", "allocated", summary.fit->allocatedBytes);
    add("reserved_bytes", "reserved", summary.fit->reservedBytes);
    add("process_bytes", "process", summary.fit->expectedBytes);
  }
  return rows;
}

std::optional<int64_t> takenBy(const Outcome &outcome) {
  for (StringRef key : {"process_bytes", "reserved_bytes", "peak_bytes"})
    if (std::optional<int64_t> bytes = outcome.figure(key))
      return bytes;
  return std::nullopt;
}

static llvm::json::Value shortageAsJson(const std::optional<Shortage> &shortage) {
  if (!shortage)
    return nullptr;
  auto orNull = [](const std::string &text) {
    return text.empty() ? std::nullopt : std::optional(text);
  };
  return llvm::json::Object{{"memory", shortage->memory},
                            {"phase", orNull(shortage->phase)},
                            {"message", orNull(shortage->message)}};
}

static llvm::json::Value momentAsJson(const std::optional<Moment> &moment,
                                      const SourceManager &sources) {
  if (!moment)
    return nullptr;
  llvm::json::Object object{{"phase", moment->phase},
                            {"bytes", moment->bytes},
                            {"live_bytes", moment->liveBytes},
                            {"operator", validUtf8(moment->operation)}};
  if (Position at = sources.position(sources.originOf(moment->range).begin); at.file) {
    object["layer"] = validUtf8(moment->layer);
    object["file"] = validUtf8(at.file->name);
    object["line"] = at.line;
    object["column"] = at.column;
  }
  return object;
}

static void writeOutcome(llvm::json::OStream &json, const Results &results) {
  const Outcome &outcome = *results.outcome;
  json.attribute("out_of_memory", shortageAsJson(outcome.shortage));
  json.attributeObject("figures", [&] {
    for (const Row &row : rowsOf(results))
      json.attributeObject(row.key, [&] {
        json.attribute("predicted", row.predicted);
        json.attribute("measured", row.measured);
      });
  });
  json.attribute("context_bytes", outcome.figure("context_bytes"));
  json.attribute("within_bounds", results.isWithinBounds());
  json.attribute("events_compared", outcome.wereEventsCompared);
  if (!outcome.predicted && !outcome.measured)
    return json.attribute("first_difference", nullptr);
  json.attributeObject("first_difference", [&] {
    json.attribute("predicted", momentAsJson(outcome.predicted, results.sources));
    json.attribute("measured", momentAsJson(outcome.measured, results.sources));
  });
}

static void writeLargest(llvm::json::OStream &json, const Largest &largest) {
  json.attribute("solve", largest.predicted.symbol);
  json.attribute("largest", largest.value);
  json.attribute("safe", largest.predicted.safe);
  json.attribute("expected", largest.predicted.expected);
  json.attributeArray("trials", [&] {
    for (const Trial &trial : largest.trials)
      json.object([&] {
        json.attribute("value", trial.value);
        json.attribute("bytes", takenBy(trial.outcome));
        json.attribute("out_of_memory", shortageAsJson(trial.outcome.shortage));
      });
  });
}

void writeResults(llvm::json::OStream &json, const Results &results) {
  const Bench &bench = results.bench;
  json.attributeObject("measurement", [&] {
    json.attribute("gpu", bench.gpu ? std::optional(bench.gpu->product) : std::nullopt);
    json.attribute("torch", results.torch());
    json.attribute("ran", results.didRun());
    json.attribute("notes", llvm::json::Array(llvm::map_range(bench.notes, validUtf8)));
    if (results.largest)
      writeLargest(json, *results.largest);
    else
      writeOutcome(json, results);
  });
}

} // namespace willfit::measure
