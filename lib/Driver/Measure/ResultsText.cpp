#include "Driver/Measure/Results.h"

#include "Support/Text.h"

namespace willfit::measure {

static constexpr auto ToTheRight = Table::Align::Right;

static std::string describeShortage(const Shortage &shortage) {
  if (shortage.memory == "budget")
    return "over the budget";
  return fmt::format("out of {} memory{}", shortage.memory == "gpu" ? "the GPU's" : "the host's",
                     shortage.phase.empty()     ? ""
                     : shortage.phase == "step" ? " in the step"
                                                : fmt::format(" in the {} phase", shortage.phase));
}

static std::string describeError(const Row &row) {
  if (row.predicted == *row.measured)
    return "0";
  if (*row.measured == 0)
    return "";
  auto excess = static_cast<double>(row.predicted - *row.measured);
  return fmt::format("{:+.2f}%", 100 * excess / static_cast<double>(*row.measured));
}

static void printOpening(raw_ostream &out, const Results &results, const std::string &answer) {
  const Bench &bench = results.bench;
  printBold(out, answer);
  out << '\n';
  printAssumed(out, results.summary.analysis,
               results.largest ? StringRef(results.largest->predicted.symbol) : "");
  out << printable(fmt::format("On {}{}{}", bench.gpu ? bench.gpu->product : "the CPU",
                               results.torch().empty() ? "" : ", with PyTorch ", results.torch()))
      << '\n';
  for (const std::string &note : bench.notes)
    out << "Note: " << printable(note) << '\n';
  out << '\n';
}

static void printFigures(raw_ostream &out, const Results &results, const ReportStyle &style) {
  const std::optional<Shortage> &shortage = results.outcome->shortage;
  bool wasCutShort = shortage && shortage->memory != "budget";
  Table table({{}, {"predicted", ToTheRight}, {"measured", ToTheRight}, {"error", ToTheRight}});
  for (const Row &row : rowsOf(results))
    table.add({row.title.str(), style.bytes(row.predicted),
               row.measured ? (wasCutShort ? "over " : "") + style.bytes(*row.measured) : "-",
               row.measured && !wasCutShort ? describeError(row) : ""});
  table.printText(out, 2);
}

static void printPlaceAmongBounds(raw_ostream &out, const Results &results,
                                  const ReportStyle &style) {
  const std::optional<DeviceFit> &fit = results.summary.fit;
  if (!fit)
    return;
  out << '\n' << describeVerdict(results.summary, style) << ", as predicted before the run\n";
  if (!results.bench.gpu)
    return;
  printBounds(out, results.summary, style);
  if (std::optional<bool> isWithin = results.isWithinBounds()) {
    int64_t process = *results.outcome->figure("process_bytes");
    out << fmt::format("The process took {}, of which the context is {}: ", style.bytes(process),
                       style.bytes(results.outcome->figure("context_bytes").value_or(0)));
    printBold(out, *isWithin                   ? "between the floor and the ceiling."
                   : process < fit->lowerBytes ? "below the floor."
                                               : "above the ceiling.");
    out << '\n';
  }
}

static void printDifference(raw_ostream &out, const Results &results, const ReportStyle &style) {
  const Outcome &outcome = *results.outcome;
  if (!outcome.wereEventsCompared)
    return;
  if (outcome.doEventsAgree()) {
    bool generates = results.summary.analysis.settings.mode == Mode::Generate;
    out << "\nEvery event" << (generates ? " of the prefill" : "") << " agrees.\n";
    return;
  }
  // The two may be only a kilobyte apart.
  ReportStyle exact = style;
  exact.isExact = true;
  Table table({{}, {"phase"}, {"allocates", ToTheRight}, {"then live", ToTheRight}, {"in"}});
  for (const auto &[side, moment] :
       {std::pair("predicted", outcome.predicted), std::pair("measured", outcome.measured)})
    if (moment)
      table.add({side, moment->phase, exact.bytes(moment->bytes), exact.bytes(moment->liveBytes),
                 moment->operation + (moment->layer.empty() ? "" : " of " + moment->layer)});
    else
      table.add({side, "", "", "", "nothing more"});
  out << "\nThey first part at:\n";
  table.printText(out, 2);
  SourceRange range = outcome.predicted ? outcome.predicted->range : SourceRange();
  range = results.sources.originOf(range);
  if (Position at = results.sources.position(range.begin); at.file)
    out << printable(fmt::format("  {}: {}", results.sources.describe(range), at.lineText.trim()))
        << '\n';
}

static void printOutcome(raw_ostream &out, const Results &results, const ReportStyle &style) {
  const Outcome &outcome = *results.outcome;
  std::string answer = outcome.shortage ? describeShortage(*outcome.shortage) : "it runs";
  for (const Row &row : llvm::reverse(rowsOf(results)))
    if (row.measured && row.key != "peak_with_scratch_bytes") {
      if (!outcome.shortage || outcome.shortage->memory == "budget")
        answer += fmt::format(" ({} {}; predicted {})", row.title, style.bytes(*row.measured),
                              style.bytes(row.predicted));
      break;
    }
  printOpening(out, results, "Measured: " + answer);
  if (outcome.shortage && !outcome.shortage->message.empty())
    out << "  " << printable(outcome.shortage->message) << "\n\n";
  printFigures(out, results, style);
  printPlaceAmongBounds(out, results, style);
  printDifference(out, results, style);
}

static void printLargest(raw_ostream &out, const Results &results, const ReportStyle &style) {
  const Largest &largest = *results.largest;
  const Solution &predicted = largest.predicted;
  printOpening(out, results,
               fmt::format("Measured: {} (predicted: safe {}, expected {})",
                           largest.value > 0 ? fmt::format("the largest {} is {}", predicted.symbol,
                                                           largest.value)
                                             : fmt::format("no {} runs", predicted.symbol),
                           predicted.safe, predicted.expected));
  Table table({{predicted.symbol, ToTheRight},
               {results.bench.gpu ? "process" : "peak", ToTheRight},
               {"outcome"}});
  for (const auto &[value, outcome] : largest.trials) {
    std::optional<int64_t> taken = takenBy(outcome);
    bool isKnown = taken && (!outcome.shortage || outcome.shortage->memory == "budget");
    table.add({std::to_string(value), isKnown ? style.bytes(*taken) : "-",
               outcome.shortage ? describeShortage(*outcome.shortage) : "runs"});
  }
  table.printText(out, 2);
  if (!predicted.modelLimit.empty() && largest.value == predicted.impossibleAbove)
    out << "\nAbove that the model does not work: " << printable(predicted.modelLimit) << '\n';
}

void printResults(raw_ostream &out, const Results &results, const ReportStyle &style) {
  (results.largest ? printLargest : printOutcome)(out, results, style);
  printNotes(out, results.summary.analysis);
}

} // namespace willfit::measure
