// The answer of `fit`, as text: for one card, for every card, and for several GPUs.
#include "Report/Report.h"

#include "IR/Structure.h"
#include "Recipe/Follow.h"
#include "Report/ServingReport.h"
#include "Support/Text.h"

namespace willfit {

using Align = Table::Align;

static std::string shown(int64_t value) { return value > 0 ? std::to_string(value) : "none"; }

static void printPlan(raw_ostream &out, const Plan &plan, const Settings &settings) {
  if (plan.gpus == 0) {
    out << "\nNo layout fits, on any number of GPUs.\n";
    return;
  }
  printBold(out,
            fmt::format("\n{} on {}", plan.layouts.empty() ? "No layout fits" : "Layouts that fit",
                        counted(plan.gpus, "GPU")));
  if (plan.layouts.empty()) {
    out << "; `--gpus fewest` finds how many will do\n";
    return;
  }
  out << fmt::format("{}, with the largest {} of each\n",
                     plan.isFewest ? ", the fewest that will do" : "",
                     plan.symbol == "batch" ? "micro-batch" : printable(plan.symbol));
  Table rows({{"parallel"},
              {settings.isTraining() ? "accumulate" : "", Align::Right},
              {"safe", Align::Right},
              {"expected", Align::Right}});
  for (const Layout &layout : plan.layouts)
    rows.add({layout.parallel.text, settings.isTraining() ? std::to_string(layout.accumulate) : "",
              shown(layout.safe), shown(layout.expected)});
  rows.printText(out, 2);
}

static int64_t presentValue(const Analysis &analysis, StringRef name) {
  return llvm::find_if(analysis.sizes.symbols(),
                       [&](const Symbol &symbol) { return symbol.name == name; })
      ->size.value();
}

/// A recipe's own key, if that is what sets the symbol.
static std::string flagsFor(const Settings &settings, StringRef symbol, int64_t value) {
  if (settings.followed && !settings.followed->run.isGiven(symbol)) {
    const recipe::Reading &run = settings.followed->run;
    StringRef key = symbol == "batch" ? run.batchKey.path : run.lengthKey.path;
    if ((symbol == "batch" || symbol == LengthDim) && !key.empty())
      return fmt::format("{}: {}", key, value);
  }
  if (symbol == "batch" || symbol == LengthDim)
    return fmt::format("--{} {}", symbol, value);
  return shellWords({"-D", fmt::format("{}={}", symbol, value)});
}

static std::string nextStepAfter(const Summary &summary, const Solution &solution) {
  const Settings &settings = summary.analysis.settings;
  if (!solution.hasEffect && solution.best() > 0)
    return "";
  if (solution.longestUseful && solution.best() > *solution.longestUseful)
    return flagsFor(settings, solution.symbol, *solution.longestUseful) +
           "  # the model's own length";
  if (solution.best() > 0)
    return flagsFor(settings, solution.symbol, solution.best());
  if (!summary.remedies.empty())
    return firstRemedy(summary);
  if (!summary.plan || summary.plan->layouts.empty())
    return "`--gpus fewest` plans for several GPUs, and `--device all` tries every card";
  const Layout &layout = summary.plan->layouts.front();
  std::vector<std::string> flags{"--parallel", layout.parallel.text};
  if (layout.accumulate != summary.analysis.settings.accumulate)
    llvm::append_values(flags, "--accumulate", std::to_string(layout.accumulate));
  if (solution.symbol == "batch" && summary.analysis.settings.batch != 1)
    llvm::append_values(flags, "--batch", "1");
  return shellWords(flags) + "  # on " + counted(summary.plan->gpus, "GPU");
}

static void printValues(raw_ostream &out, const Summary &summary, const Solution &solution,
                        const ReportStyle &style) {
  out << '\n'
      << printable(fmt::format("The largest {} to {} in {}", solution.symbol,
                               nameOf(summary.analysis.settings.mode),
                               style.bytes(summary.fit->capacityBytes)))
      << '\n';
  std::string doubts = describeDoubts(summary.analysis);
  Table values({{}, {"", Align::Right}, {}});
  values.add({"safe", shown(solution.safe), doubts.empty() ? "the ceiling fits" : doubts});
  values.add({"expected", shown(solution.expected), "the expected run fits"});
  values.add({"impossible above", std::to_string(solution.impossibleAbove),
              !solution.hasEffect           ? "no size depends on it"
              : solution.modelLimit.empty() ? "not even the floor fits"
                                            : "the model's own limit: " + solution.modelLimit});
  values.printText(out, 2);
}

static void printOneCard(raw_ostream &out, const Summary &summary, const Solution &solution,
                         const ReportStyle &style) {
  const Analysis &analysis = summary.analysis;
  bool hasAnswer = solution.best() > 0 && solution.hasEffect;
  printBold(out, !hasAnswer
                     ? describeVerdict(summary, style)
                     : fmt::format("Verdict: {} up to {} {} ({})",
                                   nameOf(solution.safe > 0 ? Verdict::Fits : Verdict::Likely),
                                   printable(solution.symbol), solution.best(),
                                   describeNeed(summary, solution.expectedBytes, style)));
  out << '\n';
  printAssumed(out, analysis, hasAnswer ? solution.symbol : "");
  printNextStep(out, nextStepAfter(summary, solution));
  printValues(out, summary, solution, style);
  out << fmt::format("\nAt {} = {}: {} ({})\n", printable(solution.symbol),
                     presentValue(analysis, solution.symbol), nameOf(summary.fit->verdict),
                     describeNeed(summary, summary.fit->expectedBytes, style));
  printBounds(out, summary, style);
  printNotes(out, analysis);
  printRemedies(out, summary, style);
  if (summary.plan)
    printPlan(out, *summary.plan, analysis.settings);
}

static void printEveryCard(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  auto doesFit = [](const CardAnswer &answer) { return answer.verdict == Verdict::Fits; };
  auto isLikely = [](const CardAnswer &answer) { return answer.verdict == Verdict::Likely; };
  int64_t fitting = llvm::count_if(summary.cards, doesFit);
  int64_t likely = llvm::count_if(summary.cards, isLikely);
  printBold(out, fmt::format("Verdict: fits on {} of {}{}\n", fitting,
                             counted(std::ssize(summary.cards), "card"),
                             likely > 0 ? fmt::format(", and is likely on {} more", likely) : ""));
  printAssumed(out, summary.analysis);
  auto smallest =
      fitting > 0 ? llvm::find_if(summary.cards, doesFit) : llvm::find_if(summary.cards, isLikely);
  printNextStep(out, smallest == summary.cards.end()
                         ? "`--device NAME` lists what would make it fit there"
                         : shellWords({"--device", smallest->card.name}) + "  # the smallest");
  std::string symbol = summary.cards.front().solution.symbol;
  Table rows({{"Card"},
              {"Memory", Align::Right},
              {"Expected", Align::Right},
              {"Verdict"},
              {"Safe " + symbol, Align::Right},
              {"Expected " + symbol, Align::Right},
              {""}});
  std::string general = describeDoubts(summary.analysis);
  for (const CardAnswer &answer : summary.cards)
    rows.add({answer.card.name, style.bytes(answer.card.capacityBytes),
              answer.expectedBytes > 0 ? style.bytes(answer.expectedBytes) : "",
              nameOf(answer.verdict).str(), shown(answer.solution.safe),
              shown(answer.solution.expected), answer.remark == general ? "" : answer.remark});
  out << '\n';
  rows.printText(out);
  printNotes(out, summary.analysis);
}

void printSolution(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  if (!summary.cards.empty())
    return printEveryCard(out, summary, style);
  if (!summary.dials.empty())
    return printServingSolution(out, summary, style);
  if (summary.solution)
    return printOneCard(out, summary, *summary.solution, style);
  printBold(out, printable(fmt::format("Scenario {}", summary.analysis.settings.name)));
  out << " has no device or budget to fit in\n";
}

} // namespace willfit
