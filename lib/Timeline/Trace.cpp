// A scenario is a process, and a moment a microsecond. Operators nest in layers, and those in
// phases.
#include "Timeline/Timeline.h"

#include <llvm/Support/JSON.h>

namespace willfit {

using Details = llvm::json::Object;

namespace {

class TraceWriter {
public:
  TraceWriter(llvm::json::OStream &json, const Timeline &timeline, size_t number)
      : timeline(timeline), analysis(timeline.analysis), module(analysis.module()),
        picture(timeline.picture()), process(json, picture, analysis.settings.name, number) {}

  void write() {
    for (const Span &phase : timeline.series.phases)
      writeSlices(phase);
    forEachMoment(analysis, [&](const Moment &moment) { process.count(moment); });
  }

private:
  struct Slice {
    StringRef category;
    Span span;
    const Operation *operation = nullptr;
  };

  std::vector<Slice> slicesOf(const Span &phase) const {
    std::vector<Slice> slices{{"phase", phase}};
    SmallVector<std::pair<LayerId, size_t>> open;
    for (size_t moment = std::max<size_t>(phase.begin, 1); moment < phase.end; ++moment) {
      const MemoryEvent &each =
          analysis.worst().events[analysis.worst().memory.firstEvent + moment - 1];
      const Operation &operation = analysis.worst().graph().operations[each.operation];
      if (operation.effect >= Effect::Phase)
        continue;
      // A release happens in whatever was running.
      bool isRelease = operation.effect == Effect::Release;
      if (!isRelease && slices.back().operation != &operation) {
        auto path = pathTo(module, layerOf(module, operation.call));
        size_t shared = 0;
        while (shared < std::min(open.size(), path.size()) && open[shared].first == path[shared])
          ++shared;
        open.truncate(shared);
        for (LayerId layer : llvm::drop_begin(path, shared)) {
          open.emplace_back(layer, slices.size());
          slices.push_back({"layer", {module.layers[layer].path, moment}});
        }
        slices.push_back({"operator", {operation.info.name, moment}, &operation});
      }
      if (!isRelease)
        slices.back().span.end = moment + 1;
      for (auto [layer, slice] : open)
        slices[slice].span.end = moment + 1;
    }
    return slices;
  }

  void writeSlices(const Span &phase) {
    for (const Slice &slice : slicesOf(phase))
      process.slice(
          slice.category, slice.span,
          slice.operation
              ? Details{{"layer", plainText(module.nameOf(slice.operation->call))},
                        {"source", plainText(timeline.describePlace(slice.operation->range))}}
              : Details());
  }

  const Timeline &timeline;
  const Analysis &analysis;
  const Module &module;
  Picture picture;
  TraceProcess process;
};

} // namespace

TraceProcess::TraceProcess(llvm::json::OStream &json, const Picture &picture, StringRef name,
                           size_t number)
    : json(json), picture(picture), number(number) {
  event("M", "process_name", 0, Details{{"name", plainText(name)}});
  event("M", "thread_name", 0, Details{{"name", "step"}});
  auto acrossProcess = [&] { json.attribute("s", "p"); };
  event("i", "peak", picture.series.peak.index, Details{{"peak_bytes", picture.series.peak.total}},
        acrossProcess);
  if (picture.failure)
    event("i", "out of memory", *picture.failure, {}, acrossProcess);
}

void TraceProcess::event(StringRef type, StringRef name, size_t moment, Details details,
                         function_ref<void()> rest) {
  json.object([&] {
    json.attribute("ph", type);
    json.attribute("name", plainText(name));
    json.attribute("pid", number);
    json.attribute("tid", number);
    json.attribute("ts", moment);
    if (rest)
      rest();
    if (!details.empty())
      json.attribute("args", std::move(details));
  });
}

void TraceProcess::slice(StringRef category, const Span &span, Details details) {
  event("X", span.name, span.begin, std::move(details), [&] {
    json.attribute("dur", span.end - span.begin);
    json.attribute("cat", category);
  });
}

void TraceProcess::count(const Moment &moment) {
  if (std::exchange(total, moment.total) != moment.total) {
    event("C", "total", moment.index, Details{{"bytes", total}});
    event("C", "memory", moment.index, {}, [&] {
      json.attributeObject("args", [&] {
        for (auto [band, bytes, highest] :
             llvm::zip(picture.bands, moment.bytes, picture.series.highest))
          if (highest > 0)
            json.attribute(band.key, bytes);
      });
    });
  }
  if (!picture.reserved.empty() && reserved != picture.reserved[moment.index]) {
    reserved = picture.reserved[moment.index];
    event("C", "reserved", moment.index, Details{{"bytes", reserved}});
  }
}

void writeTraceEvents(llvm::json::OStream &json, const Timeline &timeline, size_t process) {
  TraceWriter(json, timeline, process).write();
}

void writeTrace(raw_ostream &out, JsonPart processes) {
  llvm::json::OStream json(out);
  json.object([&] { json.attributeArray("traceEvents", [&] { processes(json); }); });
  out << '\n';
}

} // namespace willfit
