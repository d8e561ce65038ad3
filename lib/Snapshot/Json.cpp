// The JSON that docs/snapshots.md describes. Its keys are a public interface: add, never rename.
#include "Snapshot/Study.h"

#include "Support/Text.h"

namespace willfit::snapshot {
namespace {

class SnapshotJson {
public:
  explicit SnapshotJson(llvm::json::OStream &json) : json(json) {}

  void write(const Study &study) {
    json.attribute("file", validUtf8(study.name));
    json.attribute("allocator", study.snapshot->allocator.text);
    objects("gpus", study.gpus, &SnapshotJson::gpu);
    objects("comparisons", study.comparisons, &SnapshotJson::comparison);
  }

private:
  template <typename Range, typename Write>
  void objects(StringRef key, const Range &items, Write writeOne) {
    json.attributeArray(key, [&] {
      for (const auto &item : items)
        json.object([&] { (this->*writeOne)(item); });
    });
  }

  /// Of a pointer or an optional, and null without it.
  template <typename Maybe, typename Write>
  void object(StringRef key, const Maybe &item, Write writeOne) {
    if (item)
      json.attributeObject(key, [&] { (this->*writeOne)(*item); });
    else
      json.attribute(key, nullptr);
  }

  void frame(const Frame &frame) {
    json.attribute("file", frame.file);
    json.attribute("line", frame.line);
    json.attribute("function", frame.function);
  }

  void site(const Site &site) {
    object("source", site.line, &SnapshotJson::frame);
    object("inside", site.inside, &SnapshotJson::frame);
    json.attribute("operator", site.operation);
  }

  void line(const LineUse &line) {
    json.attribute("bytes", line.bytes);
    json.attribute("blocks", line.blocks);
    json.attribute("largest_bytes", line.largestBytes);
    json.attribute("stranded_bytes", line.strandedBytes);
    json.attribute("kind", nameOf(line.purpose));
    site(*line.site);
  }

  void shortage(const Shortage &shortage) {
    json.attribute("cause", nameOf(shortage.cause));
    json.attribute("request_bytes", shortage.refusal.bytes);
    json.attribute("device_free_bytes", shortage.refusal.deviceFreeBytes);
    json.attribute("short_bytes", shortage.shortBytes);
    json.attribute("largest_usable_block_bytes", shortage.largestUsableBlock);
    json.attribute("free_on_other_streams_bytes", shortage.freeOnOtherStreams);
    json.attribute("outside_bytes", shortage.outsideBytes);
    json.attribute("avoided_by_expandable_segments", shortage.isAvoidedByExpandableSegments);
    json.attribute("later_allocations", shortage.laterAllocations);
  }

  void moment(const Findings &findings) {
    const Layout &layout = findings.layout;
    json.attribute("event", findings.moment);
    json.attribute("phase", findings.phaseAt(findings.moment));
    site(*findings.event().site);
    json.attribute("annotations", findings.history.annotationsAt(findings.moment));
    json.attribute("requested_bytes", layout.requested);
    json.attribute("allocated_bytes", layout.allocated);
    json.attribute("awaiting_free_bytes", layout.awaitingFree);
    json.attribute("stranded_bytes", layout.stranded);
    json.attribute("releasable_bytes", layout.releasable);
    json.attribute("private_pool_free_bytes", layout.freeInPrivatePools);
    json.attribute("reserved_bytes", layout.reserved);
    json.attribute("largest_free_block_bytes", layout.largestFreeBlock);
    json.attribute("segments", layout.segments);
    json.attribute("streams", layout.streams);
    json.attributeObject("by_kind", [&] {
      for (auto [purpose, bytes] : llvm::enumerate(findings.bytesByPurpose))
        json.attribute(nameOf(static_cast<Purpose>(purpose)), bytes);
    });
    objects("lines", findings.lines, &SnapshotJson::line);
  }

  void gpu(const Findings &findings) {
    const History &history = findings.history;
    json.attribute("index", history.gpu);
    json.attribute("capacity_bytes",
                   findings.card ? std::optional(findings.card->capacityBytes) : std::nullopt);
    json.attribute("events", history.events.size() - 1);
    json.attribute("allocations", history.allocationCount);
    json.attribute("new_segments", history.reservationCount);
    json.attribute("start_bytes", history.events.front().allocated);
    json.attribute("peak_requested_bytes", history.peakRequested);
    json.attribute("peak_allocated_bytes", findings.peakAllocated());
    json.attribute("peak_reserved_bytes", history.peakReserved);
    json.attribute("expandable_segments", findings.layout.isExpandable);
    json.attribute("expandable_reserved_bytes", findings.reservedWithExpandableSegments);
    object("out_of_memory", findings.shortage, &SnapshotJson::shortage);
    object("moment", &findings, &SnapshotJson::moment);
    json.attribute("notes", findings.notes());
  }

  void difference(const Difference &difference) {
    json.attribute("event", difference.isFree ? "free" : "allocate");
    json.attribute("bytes", difference.bytes);
    json.attribute("source", validUtf8(difference.place));
    json.attribute("operator", validUtf8(difference.operation));
  }

  void parting(const Parting &parting) {
    json.attribute("event", parting.moment);
    json.attribute("phase", parting.phase);
    json.attribute("after_allocations", parting.after);
    object("run", parting.recorded, &SnapshotJson::difference);
    object("predicted", parting.predicted, &SnapshotJson::difference);
    object("run_next", parting.recordedNext, &SnapshotJson::difference);
    object("predicted_next", parting.predictedNext, &SnapshotJson::difference);
  }

  void comparison(const Comparison &comparison) {
    json.attribute("scenario", validUtf8(comparison.analysis.settings.name));
    json.attribute("gpu", comparison.findings.history.gpu);
    json.attribute("found", comparison.isFound);
    json.attribute("first_step", comparison.isFirstStep);
    json.attribute("cut_short", comparison.isCutShort);
    json.attribute("begin_event", comparison.beginMoment);
    json.attribute("end_event", comparison.endMoment);
    json.attribute("predicted_allocations", comparison.predictedAllocations);
    json.attribute("reached_allocations", comparison.reachedAllocations);
    json.attribute("paired_allocations", comparison.pairedAllocations);
    json.attribute("scratch_allocations", comparison.scratchAllocations);
    object("first_difference", comparison.first, &SnapshotJson::parting);
    object("first_large_difference", comparison.firstLarge, &SnapshotJson::parting);
    json.attributeObject("requested", [&] {
      for (const SideBySide &each : comparison.peaks)
        json.attribute(each.key, llvm::json::Object{{"run_bytes", each.recorded},
                                                    {"predicted_bytes", each.predicted}});
    });
  }

  llvm::json::OStream &json;
};

} // namespace

void writeJson(llvm::json::OStream &json, const Study &study) {
  json.attributeObject("snapshot", [&] { SnapshotJson(json).write(study); });
}

} // namespace willfit::snapshot
