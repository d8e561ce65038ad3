// The verdict, the remedies and the answer of `fit`, as text.
#include "Report/Report.h"

#include "Support/Text.h"

namespace willfit {

using Align = Table::Align;

static std::string shown(int64_t value) { return value > 0 ? std::to_string(value) : "none"; }

static void printRemedies(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  if (summary.remedies.empty())
    return;
  printBold(out, "\nWhat would make it fit");
  out << ", least intrusive first\n";
  for (const Remedy &remedy : summary.remedies) {
    out << fmt::format("  # {}, at {}: {}\n", nameOf(remedy.verdict),
                       style.bytes(remedy.expectedBytes), remedy.cost);
    for (const auto &[name, value] : remedy.settings)
      out << printable(fmt::format("  {} = {}", name, value)) << '\n';
  }
}

void printVerdict(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  if (!summary.fit)
    return;
  const DeviceFit &fit = *summary.fit;
  const Settings &settings = summary.analysis.settings;
  std::string capacity = style.bytes(fit.capacityBytes);
  printBold(out, fmt::format("\nVerdict: {}", nameOf(fit.verdict)));
  out << printable(fmt::format(" ({} of {})", style.bytes(fit.expectedBytes),
                               settings.budget == fit.capacityBytes
                                   ? "a budget of " + capacity
                                   : fmt::format("{} on {}", capacity, fit.name)))
      << '\n';
  if (settings.runtime->hasDeviceMemory()) {
    Table bounds({{}, {"", Align::Right}, {}});
    bounds.add({"floor", style.bytes(fit.lowerBytes), "no run takes less"});
    bounds.add({"expected", style.bytes(fit.expectedBytes),
                fmt::format("as nvidia-smi shows it; {} allocated, {} reserved",
                            style.bytes(fit.allocatedBytes), style.bytes(fit.reservedBytes))});
    bounds.add({"ceiling", style.bytes(fit.upperBytes), "every unknown at its worst"});
    bounds.printText(out, 2);
  }
  for (const std::string &assumption : fit.assumptions)
    out << "  " << assumption << '\n';
  printRemedies(out, summary, style);
}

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

void printSolution(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  const Settings &settings = summary.analysis.settings;
  printBold(out, printable(fmt::format("Scenario {}", settings.name)));
  if (!summary.solution) {
    out << " has no device or budget to fit in\n";
    return;
  }
  const Solution &solution = *summary.solution;
  out << printable(fmt::format(": the largest {} to {} in {}", solution.symbol,
                               nameOf(settings.mode), style.bytes(summary.fit->capacityBytes)))
      << '\n';
  Table values({{}, {"", Align::Right}, {}});
  values.add({"safe", shown(solution.safe), "the ceiling fits"});
  values.add({"expected", shown(solution.expected), "the expected run fits"});
  values.add(
      {"impossible above", std::to_string(solution.impossibleAbove), "not even the floor fits"});
  values.printText(out, 2);
  for (const Symbol &symbol : summary.analysis.sizes.symbols())
    if (symbol.name == solution.symbol)
      out << fmt::format("\nAt {} = {}:", symbol.name, symbol.size.value());
  printVerdict(out, summary, style);
  if (summary.plan)
    printPlan(out, *summary.plan, settings);
}

} // namespace willfit
