#include "Snapshot/Drawing.h"

#include "Support/Text.h"

namespace willfit::snapshot {

/// One for each purpose, in the colours of the kinds that a prediction has for the like.
static ArrayRef<Band> purposeBands() {
  static const auto Bands = [] {
    constexpr std::array<StringRef, PurposeCount> Colours{
        "#0072b2", "#999999", "#cc79a7", "#56b4e9", "#f0e442", "#009e73", "#e69f00"};
    std::array<Band, PurposeCount> made{};
    for (auto [index, band] : llvm::enumerate(made))
      band = {nameOf(static_cast<Purpose>(index)), Colours[index]};
    return made;
  }();
  return Bands;
}

static void forEachMomentOf(const History &history, function_ref<void(const Moment &)> visit) {
  Moment moment;
  auto count = [&](const Allocation &allocation, int64_t sign) {
    moment.bytes[static_cast<size_t>(allocation.purpose)] += sign * allocation.size;
  };
  for (const Allocation &allocation : history.allocations)
    if (allocation.born == 0)
      count(allocation, 1);
  for (const Event &event : history.events) {
    if (event.kind == Event::Kind::Allocate || event.kind == Event::Kind::Free)
      count(history.allocations[event.index], event.kind == Event::Kind::Free ? -1 : 1);
    moment.total = event.allocated;
    visit(moment);
    ++moment.index;
  }
}

Drawing::Drawing(const Study &study, const Findings &findings)
    : study(study), findings(findings),
      series(findings.history.events.size(), Picture::MostSamples) {
  const History &history = findings.history;
  forEachMomentOf(history, [&](const Moment &moment) {
    series.add(moment);
    reserved.push_back(history.events[moment.index].reserved);
  });
  // More would be only a wash of lines.
  constexpr size_t MostPhases = 200;
  if (history.phases.size() > MostPhases)
    series.phases.push_back({"recorded", 0, series.moments});
  else
    for (const Annotation &phase : history.phases)
      series.phases.push_back({phase.name, phase.begin, phase.end});
  for (const Annotation &each : history.annotations)
    if (blocks.empty() || blocks.back().end <= each.begin)
      blocks.push_back({each.name, each.begin, each.end});
}

static std::string summarize(const Comparison &comparison) {
  std::string text =
      fmt::format("Beside {}: {}.", comparison.analysis.settings.name, describeMatch(comparison));
  if (const std::optional<Parting> &parting = comparison.first)
    text += fmt::format(" They first part at event {}: the run {}; the prediction {}.",
                        formatDigits(static_cast<int64_t>(parting->moment)),
                        describeSide(parting->recorded, parting->recordedNext, {}),
                        describeSide(parting->predicted, parting->predictedNext, {}));
  if (!comparison.peaks.empty())
    text += fmt::format(" The step requests {} at most, and {} is predicted.",
                        formatBytes(comparison.peaks.back().recorded),
                        formatBytes(comparison.peaks.back().predicted));
  return text;
}

Picture Drawing::picture() const {
  const History &history = findings.history;
  std::string moment = describeMoment(findings);
  Picture made{.title = fmt::format("{}, GPU {}", study.name, history.gpu),
               .settings = {"recorded", counted(static_cast<int64_t>(series.moments - 1), "event")},
               .verdict = describeOutcome(findings, {}),
               .peak = moment.empty() ? "" : moment + ".",
               .beneath = "the annotations",
               .bands = purposeBands(),
               .series = series,
               .blocks = blocks,
               .reserved = reserved,
               .reservedBytes = history.peakReserved};
  if (!history.allocator.text.empty())
    made.settings.push_back(history.allocator.text);
  for (const Comparison &comparison : study.comparisons)
    if (&comparison.findings == &findings)
      made.notes.push_back(summarize(comparison));
  if (std::string remedy = describeRemedy(findings, {}); !remedy.empty())
    made.notes.push_back(fmt::format("Next: {}.", remedy));
  llvm::append_range(made.notes, findings.notes());
  if (findings.card)
    made.capacityBytes = findings.card->capacityBytes;
  if (findings.shortage)
    made.failure = findings.moment;
  return made;
}

void Drawing::writeTraceEvents(llvm::json::OStream &json, size_t number) const {
  const History &history = findings.history;
  Picture shown = picture();
  TraceProcess process(json, shown, shown.title, number);
  for (const Annotation &phase : history.phases) {
    process.slice("phase", {phase.name, phase.begin, phase.end});
    for (size_t begin = phase.begin, end = begin; begin < phase.end; begin = end) {
      const Site &site = *history.events[begin].site;
      while (end < phase.end && history.events[end].site == &site)
        ++end;
      if (std::string name = site.describe(); !name.empty())
        process.slice("line", {name, begin, end},
                      llvm::json::Object{{"operator", plainText(site.operation)}});
    }
  }
  forEachMomentOf(history, [&](const Moment &moment) { process.count(moment); });
}

static void addEventRows(Table &table, const Study &study, const Findings &findings) {
  static constexpr std::array<StringRef, 6> Kinds{"start",   "allocate", "free",
                                                  "reserve", "release",  "out_of_memory"};
  const History &history = findings.history;
  forEachMomentOf(history, [&](const Moment &moment) {
    const Event &event = history.events[moment.index];
    std::vector<std::string> row{std::to_string(moment.index), findings.phaseAt(moment.index).str(),
                                 std::to_string(moment.total)};
    for (int64_t bytes : ArrayRef(moment.bytes).take_front(PurposeCount))
      row.push_back(std::to_string(bytes));
    bool isOfBlock = event.kind == Event::Kind::Allocate || event.kind == Event::Kind::Free;
    const Allocation *block = isOfBlock ? &history.allocations[event.index] : nullptr;
    int64_t bytes = block                                    ? block->requested
                    : event.kind == Event::Kind::Start       ? 0
                    : event.kind == Event::Kind::OutOfMemory ? history.refusals[event.index].bytes
                                                             : history.changes[event.index].size;
    const Site &site = *event.site;
    row.insert(row.end(), {std::to_string(event.reserved), std::to_string(event.requested),
                           Kinds[static_cast<size_t>(event.kind)].str(), site.operation,
                           site.line ? fmt::format("{}:{}", site.line->file, site.line->line) : "",
                           block ? nameOf(block->purpose).str() : "", std::to_string(bytes),
                           std::to_string(history.gpu)});
    for (const Comparison &comparison : study.comparisons)
      if (auto found = comparison.predictedAt.find(moment.index);
          &comparison.findings == &findings && found != comparison.predictedAt.end())
        row.insert(row.end(),
                   {std::to_string(found->second.first), plainText(found->second.second)});
      else
        row.resize(row.size() + 2);
    table.add(std::move(row));
  });
}

void writeCsv(raw_ostream &out, const Study &study) {
  std::vector<Table::Column> columns{{"moment"}, {"phase"}, {"total_bytes"}};
  for (const Band &band : purposeBands())
    columns.push_back({band.key.str()});
  for (const char *title : {"reserved_bytes", "requested_bytes", "event", "operator", "source",
                            "kind", "event_bytes", "gpu"})
    columns.push_back({title});
  for (const Comparison &comparison : study.comparisons)
    for (const char *title : {"predicted_bytes", "predicted_source"})
      columns.push_back({study.comparisons.size() == 1
                             ? title
                             : fmt::format("{}:{}", title, comparison.analysis.settings.name)});
  Table table(std::move(columns));
  for (const Findings &findings : study.gpus)
    addEventRows(table, study, findings);
  table.printCsv(out);
}

} // namespace willfit::snapshot
