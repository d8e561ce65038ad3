#include "Report/Series.h"

#include "Report/Summary.h"

namespace willfit {

static constexpr std::array<Band, BandCount> Bands{{
    {"parameters", "#0072b2", 25, "█", "#"},
    {"buffers", "#999999", 246, "b", "b"},
    {"optimizer_state", "#56b4e9", 74, "▓", "="},
    {"averaged_weights", "#7f6fd6", 98, "a", "a"},
    {"autocast_weights", "#56b4e9", 74, "▓", "="},
    {"inputs", "#f0e442", 221, "i", "i"},
    {"kv_cache", "#009e73", 36, "▒", "+"},
    {"gradients", "#009e73", 36, "▒", "+"},
    {"saved_activations", "#e69f00", 178, "░", ":"},
    {"activations", "#e69f00", 178, "░", ":"},
    {"communication_buffers", "#cc79a7", 175, "c", "c"},
    {"temporaries", "#d55e00", 166, "▚", "*"},
}};

ArrayRef<Band> bands() { return Bands; }

std::string Band::label() const {
  std::string text = key.str();
  llvm::replace(text, '_', ' ');
  return text;
}

size_t bandOf(Role role, bool isTraining) {
  static const auto Table = [] {
    std::array<std::array<size_t, RoleCount>, 2> table{};
    for (bool trains : {false, true})
      for (size_t each = 0; each < RoleCount; ++each)
        for (auto [index, band] : llvm::enumerate(Bands))
          if (band.key == kindOf(static_cast<Role>(each), trains))
            table[trains][each] = index;
    return table;
  }();
  return Table[isTraining][static_cast<size_t>(role)];
}

size_t countMoments(const Analysis &analysis) {
  return analysis.worst().events.size() - analysis.worst().memory.firstEvent + 1;
}

void forEachMoment(const Analysis &analysis, function_ref<void(const Moment &)> visit) {
  const Graph &graph = analysis.worst().graph();
  Moment moment;
  std::array<size_t, RoleCount> bandOfRole{};
  for (auto [role, band] : llvm::enumerate(bandOfRole))
    band = bandOf(static_cast<Role>(role), analysis.settings.isTraining());
  auto count = [&](const Storage &storage, int64_t sign) {
    int64_t change = sign * storage.bytes.value();
    moment.bytes[bandOfRole[static_cast<size_t>(storage.role)]] += change;
    moment.total += change;
  };
  auto apply = [&](const MemoryEvent &event) {
    if (event.kind != MemoryEvent::Kind::Mark && !event.isScratch)
      count(graph.storages[event.storage], event.kind == MemoryEvent::Kind::Allocate ? 1 : -1);
  };
  for (ValueId resident : graph.residents)
    count(graph.storageOf(resident), 1);
  ArrayRef<MemoryEvent> events = analysis.worst().events;
  llvm::for_each(events.take_front(analysis.worst().memory.firstEvent), apply);
  visit(moment);
  for (const MemoryEvent &event : events.drop_front(analysis.worst().memory.firstEvent)) {
    apply(event);
    ++moment.index;
    moment.event = &event;
    visit(moment);
  }
}

Series::Series(size_t moments, size_t mostSamples)
    : moments(moments), samples(std::min(moments, mostSamples), {.total = -1}), peak{.total = -1} {}

void Series::add(const Moment &moment) {
  if (Moment &sample = samples[sampleOf(moment.index)]; moment.total > sample.total)
    sample = moment;
  if (moment.total > peak.total)
    peak = moment;
  if (moment.event && moment.event->kind != MemoryEvent::Kind::Allocate)
    return;
  for (size_t band = 0; band < BandCount; ++band)
    highest[band] = std::max(highest[band], moment.bytes[band]);
}

Series::Series(const Analysis &analysis, size_t mostSamples)
    : Series(countMoments(analysis), mostSamples) {
  forEachMoment(analysis, [&](const Moment &moment) {
    add(moment);
    if (!moment.event || moment.event->kind != MemoryEvent::Kind::Mark)
      return;
    const Operation &operation = analysis.worst().graph().operations[moment.event->operation];
    if (operation.effect != Effect::Phase || operation.phase() == phase::Step)
      return;
    if (!phases.empty())
      phases.back().end = moment.index;
    phases.push_back({operation.info.name, phases.empty() ? 0 : moment.index, moments});
  });
  if (phases.empty())
    phases.push_back({analysis.worst().memory.peakPhase, 0, moments});
}

} // namespace willfit
