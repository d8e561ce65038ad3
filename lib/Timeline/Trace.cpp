// A scenario is a process, and a moment a microsecond. Operators nest in layers, and those in
// phases.
#include "Timeline/Timeline.h"

#include <llvm/Support/JSON.h>

namespace willfit {
namespace {

using llvm::json::Object;

class TraceWriter {
public:
  TraceWriter(llvm::json::OStream &json, const Timeline &timeline, size_t process)
      : json(json), timeline(timeline), analysis(timeline.analysis), module(analysis.module()),
        process(process) {}

  void write() {
    event("M", "process_name", 0, [&] { args({{"name", plainText(analysis.settings.name)}}); });
    event("M", "thread_name", 0, [&] { args({{"name", "step"}}); });
    for (const Span &phase : timeline.series.phases)
      writeSlices(phase);
    writeCounters();
    event("i", "peak", timeline.series.peak.index, [&] {
      json.attribute("s", "p");
      args({{"peak_bytes", analysis.worst().memory.peakBytes}});
    });
  }

private:
  struct Slice {
    StringRef category;
    Span span;
    const Operation *operation = nullptr;
  };

  void event(StringRef type, StringRef name, size_t moment, function_ref<void()> rest) {
    json.object([&] {
      json.attribute("ph", type);
      json.attribute("name", plainText(name));
      json.attribute("pid", process);
      json.attribute("tid", process);
      json.attribute("ts", moment);
      rest();
    });
  }

  void args(std::initializer_list<Object::KV> values) { json.attribute("args", Object(values)); }

  /// In order of their starts, and the outer before the inner, as viewers need them.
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
      event("X", slice.span.name, slice.span.begin, [&] {
        json.attribute("dur", slice.span.end - slice.span.begin);
        json.attribute("cat", slice.category);
        if (slice.operation)
          args({{"layer", plainText(module.nameOf(slice.operation->call))},
                {"source", plainText(timeline.describePlace(slice.operation->range))}});
      });
  }

  void writeCounters() {
    int64_t total = -1;
    int64_t reserved = -1;
    forEachMoment(analysis, [&](const Moment &moment) {
      if (std::exchange(total, moment.total) != moment.total) {
        event("C", "total", moment.index, [&] { args({{"bytes", total}}); });
        event("C", "memory", moment.index, [&] {
          json.attributeObject("args", [&] {
            for (auto [band, bytes, highest] :
                 llvm::zip(bands(), moment.bytes, timeline.series.highest))
              if (highest > 0)
                json.attribute(band.key, bytes);
          });
        });
      }
      if (!timeline.reserved.empty() && reserved != timeline.reserved[moment.index]) {
        reserved = timeline.reserved[moment.index];
        event("C", "reserved", moment.index, [&] { args({{"bytes", reserved}}); });
      }
    });
  }

  llvm::json::OStream &json;
  const Timeline &timeline;
  const Analysis &analysis;
  const Module &module;
  size_t process;
};

} // namespace

void writeTrace(raw_ostream &out, ArrayRef<Timeline> timelines) {
  llvm::json::OStream json(out);
  json.object([&] {
    json.attributeArray("traceEvents", [&] {
      for (auto [index, timeline] : llvm::enumerate(timelines))
        TraceWriter(json, timeline, index + 1).write();
    });
  });
  out << '\n';
}

} // namespace willfit
