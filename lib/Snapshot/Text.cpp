// `willfit report` for a snapshot: the answer, the state of the allocator, and the lines.
#include "Snapshot/Study.h"

#include "Support/Text.h"

namespace willfit::snapshot {
namespace {

constexpr auto Right = Table::Align::Right;

void printSentence(raw_ostream &out, const std::string &sentence) {
  if (!sentence.empty())
    out << printable(sentence) << ".\n";
}

void printHeading(raw_ostream &out, const std::string &heading) {
  out << '\n';
  printBold(out, printable(heading));
  out << '\n';
}

StringRef nameOfMoment(const Findings &findings) {
  return findings.shortage             ? "when memory ran out"
         : findings.history.hasTrace() ? "at the peak"
                                       : "at the dump";
}

void printLayout(raw_ostream &out, const Findings &findings, const ReportStyle &style) {
  const Layout &layout = findings.layout;
  Table table({{""}, {"", Right}, {""}});
  auto add = [&](std::string name, int64_t bytes, std::string meaning = "") {
    table.add({std::move(name), style.bytes(bytes), std::move(meaning)});
  };
  add("requested", layout.requested, "by the tensors and workspaces that are live");
  add("allocated", layout.allocated,
      layout.awaitingFree == 0 ? "with rounding"
                               : fmt::format("with rounding, and {} that waits for another stream",
                                             style.bytes(layout.awaitingFree)));
  add("stranded", layout.stranded,
      fmt::format("free, but in {} that are partly used",
                  layout.isExpandable ? "pages" : "segments"));
  add("releasable", layout.releasable, "free, and given back when memory runs short");
  if (layout.freeInPrivatePools > 0)
    add("in private pools", layout.freeInPrivatePools,
        "free, but kept for a CUDA graph or a MemPool");
  add("reserved", layout.reserved,
      fmt::format("in {}{}", counted(layout.segments, "segment"),
                  layout.streams > 1 ? fmt::format(", on {} streams", layout.streams) : ""));
  const std::optional<Shortage> &shortage = findings.shortage;
  if (!shortage) {
    add("largest free block", layout.largestFreeBlock);
  } else {
    add("free on the card", shortage->refusal.deviceFreeBytes);
    StringRef outside = "the CUDA context, the driver, other libraries and other processes";
    if (shortage->outsideBytes)
      add("outside PyTorch", *shortage->outsideBytes, outside.str());
    else if (!findings.card || findings.card->name.empty())
      table.add({"outside PyTorch", "?", "name the card with --device"});
    add("asked for", shortage->refusal.bytes);
    add("largest free block", shortage->largestUsableBlock,
        shortage->freeOnOtherStreams == 0
            ? "that could serve it"
            : fmt::format("that could serve it; {} is free on other streams",
                          style.bytes(shortage->freeOnOtherStreams)));
    add("allocated at most", findings.peakAllocated(), "over the history");
  }
  printHeading(out, fmt::format("The allocator {}", nameOfMoment(findings)));
  table.printText(out, 2);
}

void printLines(raw_ostream &out, const Findings &findings, const ReportStyle &style) {
  if (findings.lines.empty())
    return;
  printHeading(out, fmt::format("Live {}", nameOfMoment(findings)));
  Table purposes({{""}, {"", Right}});
  for (auto [purpose, bytes] : llvm::enumerate(findings.bytesByPurpose))
    if (bytes > 0)
      purposes.add({nameOf(static_cast<Purpose>(purpose)).str(), style.bytes(bytes)});
  purposes.printText(out, 2);
  ArrayRef<LineUse> shown = ArrayRef(findings.lines).take_front(style.mostLayerRows);
  bool hasInside = llvm::any_of(shown, [](const LineUse &line) { return line.site->inside; });
  Table table({{"Size", Right},
               {"Blocks", Right},
               {"Strands", Right},
               {"Kind"},
               {"Source"},
               {"Operator"},
               {hasInside ? "Inside" : ""}});
  for (const LineUse &line : shown) {
    const Site &site = *line.site;
    table.add({style.bytes(line.bytes), formatDigits(line.blocks),
               line.strandedBytes > 0 ? style.bytes(line.strandedBytes) : "",
               nameOf(line.purpose).str(),
               site.line ? fmt::format("{} {}", site.line->place(), site.line->function)
                         : "no Python frame",
               site.operation, site.inside ? site.inside->place() : ""});
  }
  out << '\n';
  table.printText(out, 2);
  ArrayRef<LineUse> rest = ArrayRef(findings.lines).drop_front(shown.size());
  int64_t bytes = 0;
  for (const LineUse &line : rest)
    bytes += line.bytes;
  if (!rest.empty())
    out << fmt::format("  ... {} in {}; --unfold lists them\n", style.bytes(bytes),
                       counted(static_cast<int64_t>(rest.size()), "more line"));
}

void printGpu(raw_ostream &out, const Study &study, const Findings &findings,
              const ReportStyle &style) {
  printBold(out, printable(describeOutcome(findings, style)) + ".");
  out << '\n';
  printSentence(out, describeMoment(findings));
  const std::string &settings = study.snapshot->allocator.text;
  out << printable(fmt::format("Snapshot: {}, GPU {}{}", validUtf8(study.name),
                               findings.history.gpu,
                               settings.empty() ? "" : ", allocator " + settings))
      << '\n';
  if (std::string remedy = describeRemedy(findings, style); !remedy.empty())
    printNextStep(out, remedy + ".");
  printLayout(out, findings, style);
  printLines(out, findings, style);
  std::vector<std::string> notes = findings.notes();
  out << (notes.empty() ? "" : "\n");
  for (const std::string &note : notes)
    out << "Note: " << printable(note) << '\n';
}

void printParting(raw_ostream &out, StringRef title, const Parting &parting,
                  const ReportStyle &style) {
  out << fmt::format("\n{} at event {}, in the {} phase, after {} in common:\n", title,
                     formatDigits(static_cast<int64_t>(parting.moment)), parting.phase,
                     counted(static_cast<int64_t>(parting.after), "allocation"));
  std::array<std::vector<std::string>, 2> rows{
      {{"the run", describeSide(parting.recorded, parting.recordedNext, style)},
       {"the prediction", describeSide(parting.predicted, parting.predictedNext, style)}}};
  Table table({{""}, {""}});
  table.add(rows[parting.recorded ? 0 : 1]);
  table.add(rows[parting.recorded ? 1 : 0]);
  table.printText(out, 2);
}

void printComparison(raw_ostream &out, const Comparison &comparison, const ReportStyle &style) {
  const Analysis &analysis = comparison.analysis;
  const History &history = comparison.findings.history;
  printHeading(out, fmt::format("GPU {} beside the prediction", history.gpu));
  printAssumed(out, analysis);
  printSentence(out, describeMatch(comparison));
  if (comparison.first)
    printParting(out, "They first part", *comparison.first, style);
  else if (comparison.isFound)
    out << "They do not part, workspaces and scratch aside.\n";
  if (comparison.firstLarge)
    printParting(out, "They first part by 1% of the peak", *comparison.firstLarge, style);
  Table table({{""}, {"Run", Right}, {"Predicted", Right}, {"Difference", Right}});
  auto add = [&](std::string name, int64_t recorded, int64_t predicted) {
    int64_t more = recorded - predicted;
    table.add({std::move(name), style.bytes(recorded), style.bytes(predicted),
               more == 0 ? "none" : (more > 0 ? "+" : "-") + style.bytes(std::abs(more))});
  };
  for (const SideBySide &each : comparison.peaks)
    add(each.key == "start"  ? "requested at the step's start"
        : each.key == "peak" ? "requested at its peak"
                             : fmt::format("requested at most in {}", each.key),
        each.recorded, each.predicted);
  if (comparison.isCutShort)
    table.add({"peak of the whole step", "", style.bytes(analysis.worst().memory.peakBytes)});
  else if (comparison.peaks.empty())
    add("requested", history.peakRequested, analysis.worst().memory.peakBytes);
  if (!comparison.peaks.empty() && history.peakRequested > comparison.peaks.back().recorded)
    table.add({"requested at most, in all", style.bytes(history.peakRequested)});
  if (std::optional<DeviceFit> fit = judge(analysis); fit && !comparison.isCutShort) {
    add("allocated at most, in all", comparison.findings.peakAllocated(), fit->allocatedBytes);
    add("reserved at most, in all", history.peakReserved, fit->reservedBytes);
  }
  out << '\n';
  table.printText(out, 2);
}

} // namespace

void printText(raw_ostream &out, const Study &study, const ReportStyle &style) {
  for (const Findings &findings : study.gpus) {
    out << (&findings == &study.gpus.front() ? "" : "\n");
    printGpu(out, study, findings, style);
  }
  for (const Comparison &comparison : study.comparisons)
    printComparison(out, comparison, style);
}

} // namespace willfit::snapshot
