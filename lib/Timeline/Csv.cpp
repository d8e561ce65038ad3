// A row for each moment.
#include "Timeline/Timeline.h"

namespace willfit {

static StringRef describeEvent(const MemoryEvent *event, const Operation *operation) {
  if (!event)
    return "start";
  if (event->kind != MemoryEvent::Kind::Mark && !event->isScratch)
    return event->kind == MemoryEvent::Kind::Allocate ? "allocate" : "free";
  if (operation->effect > Effect::Phase)
    return "iteration";
  return operation->effect == Effect::Phase   ? "phase"
         : operation->effect == Effect::Probe ? "probe"
                                              : "kernel";
}

static void addRows(Table &table, const Timeline &timeline) {
  const Analysis &analysis = timeline.analysis;
  const Span *phase = timeline.series.phases.data();
  forEachMoment(analysis, [&](const Moment &moment) {
    phase += moment.index == phase->end;
    const Operation *operation = timeline.operationAt(moment);
    StringRef event = describeEvent(moment.event, operation);
    std::vector<std::string> row{std::to_string(moment.index), phase->name.str(),
                                 std::to_string(moment.total)};
    for (int64_t bytes : moment.bytes)
      row.push_back(std::to_string(bytes));
    row.push_back(timeline.reserved.empty() ? "" : std::to_string(timeline.reserved[moment.index]));
    row.push_back(event.str());
    row.push_back(operation ? operation->info.name.str() : "");
    row.push_back(operation ? analysis.module().nameOf(operation->call).str() : "");
    row.push_back(operation ? plainText(timeline.describePlace(operation->range)) : "");
    if (event == "allocate" || event == "free") {
      const Storage &storage = analysis.worst().graph().storages[moment.event->storage];
      row.push_back(timeline.describeType(storage));
      row.push_back(kindOf(storage.role, analysis.settings.isTraining()).str());
      row.push_back(std::to_string(storage.bytes.value()));
    } else {
      row.resize(row.size() + 3);
    }
    row.push_back(analysis.settings.name);
    table.add(std::move(row));
  });
}

void writeCsv(raw_ostream &out, ArrayRef<Timeline> timelines) {
  std::vector<Table::Column> columns{{"moment"}, {"phase"}, {"total_bytes"}};
  for (const Band &band : bands())
    columns.push_back({band.key.str()});
  for (const char *title : {"reserved_bytes", "event", "operator", "layer", "source", "tensor",
                            "tensor_kind", "tensor_bytes", "scenario"})
    columns.push_back({title});
  Table table(std::move(columns));
  for (const Timeline &timeline : timelines)
    addRows(table, timeline);
  table.printCsv(out);
}

} // namespace willfit
