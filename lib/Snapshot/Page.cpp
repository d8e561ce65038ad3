// A GPU's history as the data of the timeline's page, whose types tools/timeline/data.d.ts gives.
// Blocks stand for tensors, and the tree of calls for the layers.
#include "Snapshot/Drawing.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringMap.h>

namespace willfit::snapshot {
namespace {

using llvm::json::Array;

class PageData {
public:
  PageData(llvm::json::OStream &json, const Drawing &drawing)
      : json(json), history(drawing.findings.history), picture(drawing.picture()) {}

  void write() {
    writeHeading();
    json.attributeArray("reserved", [&] {
      int64_t last = -1;
      for (auto [moment, bytes] : llvm::enumerate(picture.reserved))
        if (std::exchange(last, bytes) != bytes)
          json.value({moment, bytes});
    });
    json.attributeArray("tensors", [&] {
      for (const Allocation &each : history.allocations) {
        Indices site = indicesOf(*each.site);
        json.value({each.size, static_cast<int>(each.purpose), each.born,
                    std::min(each.dies, history.events.size()), site.call, site.operation,
                    intern(formatDigits(each.requested) + " B"), site.place});
      }
    });
    writeOperations();
    json.attribute("layers", std::move(calls));
    json.attribute("places", std::move(places));
    json.attribute("strings", std::move(strings));
    for (StringRef unused : {"runs", "fusions", "table", "assumptions"})
      json.attribute(unused, Array());
  }

private:
  struct Indices {
    int64_t call;
    size_t operation;
    size_t place;
  };

  static Array textsOf(ArrayRef<std::string> texts) {
    return Array(llvm::map_range(texts, [](StringRef text) { return plainText(text); }));
  }

  static Array spansOf(ArrayRef<Span> spans) {
    Array rows;
    for (const Span &span : spans)
      rows.push_back({plainText(span.name), span.begin, span.end});
    return rows;
  }

  void writeHeading() {
    json.attribute("name", fmt::format("GPU {}, recorded", history.gpu));
    json.attribute("title", plainText(picture.title));
    json.attribute("peakText", plainText(picture.peak));
    json.attribute("settings", textsOf(picture.settings));
    json.attribute("notes", textsOf(picture.notes));
    json.attributeObject("run", [&] {
      json.attribute("verdict", plainText(picture.verdict));
      json.attribute("reserved", picture.reservedBytes);
      if (picture.capacityBytes)
        json.attribute("capacity", picture.capacityBytes);
      if (picture.failure)
        json.attribute("failure", picture.failure);
    });
    json.attribute("moments", picture.series.moments);
    json.attribute("peakMoment", picture.series.peak.index);
    json.attributeArray("bands", [&] {
      for (const Band &band : picture.bands)
        json.value(llvm::json::Object{{"label", band.label()}, {"colour", band.colour}});
    });
    json.attribute("phases", spansOf(picture.series.phases));
    json.attribute("blocks", spansOf(picture.blocks));
    calls.push_back({"the process", intern("all"), -1});
  }

  void writeOperations() {
    static constexpr std::array<StringRef, 6> Kinds{
        "", "an allocation", "a free", "a new segment", "a release", "the request that failed"};
    json.attributeArray("operations", [&] {
      const Event *last = &history.events.front();
      for (auto [moment, event] : llvm::drop_begin(llvm::enumerate(history.events))) {
        if (last->kind == event.kind && last->site == event.site)
          continue;
        last = &event;
        Indices site = indicesOf(*event.site);
        bool isNamed = event.kind == Event::Kind::Allocate && !event.site->operation.empty();
        json.value({moment,
                    isNamed ? site.operation : intern(Kinds[static_cast<size_t>(event.kind)]), -1,
                    site.place});
      }
    });
  }

  size_t intern(StringRef text) {
    auto [found, isNew] = stringIndices.try_emplace(text, strings.size());
    if (isNew)
      strings.push_back(plainText(text));
    return found->second;
  }

  Indices indicesOf(const Site &site) {
    if (auto found = siteIndices.find(&site); found != siteIndices.end())
      return found->second;
    int64_t call = -1;
    for (const Frame *frame : site.calls) {
      int64_t parent = std::max<int64_t>(call, 0);
      auto [found, isNew] = callIndices.try_emplace({parent, frame}, calls.size());
      if (isNew)
        calls.push_back({plainText(frame->place()), intern(frame->function), parent});
      call = found->second;
    }
    // Autograd's nodes stand in for the calls that its thread lacks.
    if (!site.line) {
      std::string name = site.operation.empty() ? "no frames" : plainText(site.operation);
      auto [found, isNew] = nodeIndices.try_emplace(name, calls.size());
      if (isNew)
        calls.push_back({name, intern("no Python frame"), 0});
      call = found->second;
    }
    places.push_back({plainText(site.line ? site.line->place() : ""),
                      plainText(site.line ? site.line->function : "")});
    return siteIndices[&site] = {call, intern(site.operation), places.size() - 1};
  }

  llvm::json::OStream &json;
  const History &history;
  Picture picture;
  Array strings;
  Array places;
  Array calls;
  llvm::StringMap<size_t> stringIndices;
  llvm::StringMap<int64_t> nodeIndices;
  llvm::DenseMap<const Site *, Indices> siteIndices;
  llvm::DenseMap<std::pair<int64_t, const Frame *>, int64_t> callIndices;
};

} // namespace

void Drawing::writePageData(llvm::json::OStream &json) const {
  json.object([&] { PageData(json, *this).write(); });
}

} // namespace willfit::snapshot
