// The page with its data, whose types tools/timeline/data.d.ts gives. The data has each tensor's
// life and no series, so the page can thin the step afresh at any zoom.
#include "Analysis/Neighbours.h"
#include "Timeline/Page.h"
#include "Timeline/Timeline.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

using llvm::json::Value;

/// The peak at a spread of batches, from 1 to a little past the last that could fit.
std::map<int64_t, int64_t> peaksByBatch(const Program &program, const Analysis &analysis,
                                        const std::optional<Solution> &solution) {
  constexpr int64_t Intervals = 24;
  constexpr int64_t Furthest = int64_t{1} << 42;
  int64_t batch = analysis.settings.batch;
  int64_t limit = solution ? solution->impossibleAbove : 0;
  int64_t last = std::max({2 * std::min(batch, Furthest), limit + (limit / 5) + 1, int64_t{8}});
  std::vector<int64_t> batches{1, last};
  if (solution)
    batches.insert(batches.end(), {solution->safe, solution->expected, limit});
  for (int64_t index = 1; index < Intervals; ++index)
    batches.push_back(last * index / Intervals);
  // Some models need a new analysis at every batch, and a large one then gets fewer points.
  constexpr size_t MostEvents = 400'000;
  Neighbours neighbours(program, analysis,
                        std::max<size_t>(MostEvents / (analysis.worst().events.size() + 1), 5));
  std::map<int64_t, int64_t> peaks{{batch, analysis.worst().memory.peakBytes}};
  for (int64_t each : batches)
    if (each > 0 && !peaks.contains(each))
      neighbours.holdsAt(0, each, [&](const Analysis &there, SizeContext::Valuation &valuation) {
        return peaks.emplace(each, there.worstUnder(valuation).second).second;
      });
  return peaks;
}

class DataWriter {
public:
  DataWriter(llvm::json::OStream &json, const Timeline &timeline, const Program &program)
      : json(json), timeline(timeline), program(program), analysis(timeline.analysis),
        module(analysis.module()), graph(analysis.worst().graph()) {}

  void write() {
    writeHeading();
    json.attribute("moments", timeline.series.moments);
    json.attribute("peakMoment", timeline.series.peak.index);
    json.attributeArray("bands", [&] {
      for (const Band &band : bands())
        json.value(llvm::json::Object{{"label", band.label()}, {"colour", band.colour}});
    });
    writeSpans("phases", timeline.series.phases);
    writeSpans("blocks", timeline.blocks);
    json.attributeArray("runs", [&] {
      for (const Run &run : timeline.runs)
        row({plainText(run.name), run.begin, run.end, run.blocks});
    });
    writeReserved();
    writeTensors();
    writeOperations();
    writeFusions();
    writeLayers();
    writeBatches();
    json.attributeArray("strings", [&] {
      for (StringRef each : strings)
        json.value(plainText(each));
    });
    json.attributeArray("places", [&] {
      for (SourceRange range : places)
        row({plainText(timeline.describePlace(range)), sourceLine(range)});
    });
  }

private:
  void row(std::initializer_list<Value> cells) {
    json.array([&] {
      for (const Value &cell : cells)
        json.value(cell);
    });
  }

  size_t intern(StringRef text) {
    auto [entry, isNew] = stringIndices.try_emplace(text, strings.size());
    if (isNew)
      strings.push_back(entry->first());
    return entry->second;
  }

  size_t intern(SourceRange range) {
    auto [entry, isNew] = placeIndices.try_emplace(range.begin, places.size());
    if (isNew)
      places.push_back(range);
    return entry->second;
  }

  std::string sourceLine(SourceRange range) const {
    constexpr size_t Longest = 160;
    range = timeline.sources.originOf(range);
    return plainText(timeline.sources.position(range.begin).lineText.trim().take_front(Longest));
  }

  static int64_t indexOf(LayerId layer) { return layer ? int64_t{layer.index} : -1; }

  void writeTexts(StringRef key, ArrayRef<std::string> texts) {
    json.attributeArray(key, [&] {
      for (const std::string &text : texts)
        json.value(plainText(text));
    });
  }

  void writeHeading() {
    std::string title = timeline.title();
    json.attribute("name", plainText(timeline.isImported() ? title : analysis.settings.name));
    json.attribute("title", plainText(title));
    json.attribute("peakText", plainText(timeline.describePeak()));
    writeTexts("settings", describeSettings(analysis));
    writeTexts("notes", timeline.notes());
    std::vector<std::string> assumptions = module.caveats;
    if (const std::optional<DeviceFit> &fit = timeline.fit) {
      llvm::append_range(assumptions, fit->assumptions);
      json.attribute("device", llvm::json::Object{{"verdict", nameOf(fit->verdict)},
                                                  {"text", plainText(timeline.describeVerdict())},
                                                  {"capacity", fit->capacityBytes},
                                                  {"lower", fit->lowerBytes},
                                                  {"expected", fit->expectedBytes},
                                                  {"upper", fit->upperBytes}});
    }
    writeTexts("assumptions", assumptions);
  }

  void writeSpans(StringRef key, ArrayRef<Span> spans) {
    json.attributeArray(key, [&] {
      for (const Span &span : spans)
        row({plainText(span.name), span.begin, span.end});
    });
  }

  void writeReserved() {
    json.attributeArray("reserved", [&] {
      int64_t last = -1;
      for (auto [moment, bytes] : llvm::enumerate(timeline.reserved))
        if (std::exchange(last, bytes) != bytes)
          row({moment, bytes});
    });
  }

  void writeTensors() {
    struct Life {
      size_t born = 0;
      size_t dies = 0;
    };
    size_t moments = timeline.series.moments;
    size_t first = analysis.worst().memory.firstEvent;
    IdVector<StorageId, Life> lives(graph.storages.size());
    for (ValueId resident : graph.residents)
      lives[graph.values[resident].storage] = {0, moments};
    for (auto [index, event] : llvm::enumerate(analysis.worst().events)) {
      size_t moment = index < first ? 0 : index - first + 1;
      if (event.kind == MemoryEvent::Kind::Allocate && !event.isScratch)
        lives[event.storage] = {moment, moments};
      else if (event.kind == MemoryEvent::Kind::Free)
        lives[event.storage].dies = event.isScratch ? 0 : moment;
    }
    json.attributeArray("tensors", [&] {
      for (auto [storage, life, owner] : llvm::zip(graph.storages, lives, timeline.owners))
        if (life.born < life.dies && storage.bytes.value() > 0)
          row({storage.bytes.value(), bandOf(storage.role, analysis.settings.isTraining()),
               life.born, life.dies, indexOf(owner.layer), intern(owner.name),
               intern(timeline.describeType(storage)), intern(storage.range)});
    });
  }

  void writeOperations() {
    json.attributeArray("operations", [&] {
      const Operation *last = nullptr;
      forEachMoment(analysis, [&](const Moment &moment) {
        const Operation *operation = timeline.operationAt(moment);
        if (std::exchange(last, operation) != operation && operation->effect < Effect::Phase)
          row({moment.index,
               intern(operation->effect == Effect::Release ? "a free" : operation->info.name),
               indexOf(layerOf(module, operation->call)), intern(operation->range)});
      });
    });
  }

  /// For each of a compiler's kernels, the lines that it stands for.
  void writeFusions() {
    json.attributeArray("fusions", [&] {
      const Operation *last = nullptr;
      forEachMoment(analysis, [&](const Moment &moment) {
        const Operation *operation = timeline.operationAt(moment);
        if (std::exchange(last, operation) == operation || operation->fusedFrom.empty())
          return;
        llvm::SmallSetVector<size_t, 8> fused;
        for (SourceRange range : operation->fusedFrom)
          fused.insert(intern(range));
        row({moment.index, llvm::json::Array(fused)});
      });
    });
  }

  void writeLayers() {
    json.attributeArray("layers", [&] {
      // A loss has no parent, and is drawn under the root.
      for (auto [index, layer] : llvm::enumerate(module.layers))
        row({plainText(layerName(module, LayerId(index))), intern(layer.type),
             indexOf(index == 0 || layer.parent ? layer.parent : RootLayer)});
    });
    Summary summary(program, analysis, SIZE_MAX);
    json.attributeArray("table", [&] {
      for (const LayerRow &each : summary.rows) {
        std::string shapes;
        for (ValueId output : each.call ? ArrayRef(each.call->outputs) : ArrayRef<ValueId>())
          shapes += (shapes.empty() ? "" : " ") + describeShape(module.forward.typeOf(output));
        row({each.layer - &module.layers[RootLayer], each.depth, intern(shapes), each.parameters,
             each.outputBytes, each.multiplyAdds, each.savedBytes});
      }
    });
  }

  void writeBatches() {
    // An engine sizes its own batches.
    if (analysis.deployment)
      return;
    std::optional<Solution> solution;
    if (timeline.fit) {
      solution = solve(program, analysis, 0);
      json.attribute("largest", {solution->safe, solution->expected, solution->impossibleAbove});
    }
    json.attribute("batch", analysis.settings.batch);
    json.attributeArray("batches", [&] {
      for (auto [batch, peak] : peaksByBatch(program, analysis, solution))
        row({batch, peak});
    });
  }

  llvm::json::OStream &json;
  const Timeline &timeline;
  const Program &program;
  const Analysis &analysis;
  const Module &module;
  const Graph &graph;
  llvm::StringMap<size_t> stringIndices;
  std::vector<StringRef> strings;
  std::map<uint32_t, size_t> placeIndices;
  std::vector<SourceRange> places;
};

void writeData(raw_ostream &out, JsonPart scenarios) {
  std::string data;
  llvm::raw_string_ostream stream(data);
  llvm::json::OStream json(stream);
  json.array([&] { scenarios(json); });
  // With no `<`, no name can end the element that holds the data.
  for (char c : data)
    c == '<' ? out << "\\u003c" : out << c;
}

} // namespace

void writePageData(llvm::json::OStream &json, const Timeline &timeline, const Program &program) {
  json.object([&] { DataWriter(json, timeline, program).write(); });
}

void writePage(raw_ostream &out, StringRef title, JsonPart scenarios) {
  StringRef rest = page::Markup;
  auto upTo = [&](StringRef slot) -> raw_ostream & {
    auto [before, after] = rest.split(slot);
    rest = after;
    return out << before;
  };
  upTo("{{title}}") << escapeMarkup(title);
  upTo("{{style}}") << page::Style;
  writeData(upTo("{{data}}"), scenarios);
  upTo("{{script}}") << page::Script;
  out << rest;
}

} // namespace willfit
