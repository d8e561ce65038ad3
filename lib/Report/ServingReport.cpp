#include "Report/ServingReport.h"

#include "Serve/Commands/Command.h"
#include "Support/Text.h"

#include <llvm/Support/JSON.h>

namespace willfit {

static std::vector<std::string> commandAsGiven(const Analysis &analysis) {
  return commandWords(analysis.settings, *analysis.deployment);
}

Table engineLogTable(const Deployment &deployment, const ReportStyle &style, bool hasTitles) {
  Table lines({{hasTitles ? deployment.title : ""},
               {hasTitles ? "Expected" : "", Table::Align::Right},
               {""}});
  for (const LogLine &line : deployment.log) {
    const int64_t *bytes = std::get_if<int64_t>(&line.value);
    lines.add(
        {line.label, bytes ? style.bytes(*bytes) : std::get<std::string>(line.value), line.remark});
  }
  return lines;
}

static void printDeployment(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  const Deployment &deployment = *summary.analysis.deployment;
  printBold(out, fmt::format("\nIn the log of {}", printable(deployment.title)));
  out << (deployment.gpuCount > 1 ? ", on " + counted(deployment.gpuCount, "GPU") : "") << '\n';
  engineLogTable(deployment, style).printText(out, 2);
  if (!deployment.refusal.empty())
    out << "  It is expected to stop: " << printable(deployment.refusal) << '\n';
  if (summary.fit) {
    out << '\n';
    printBounds(out, summary, style);
  }
  printNotes(out, summary.analysis);
  printRemedies(out, summary, style);
}

static void printCommand(raw_ostream &out, ArrayRef<std::string> words, StringRef remark) {
  if (words.empty())
    return;
  printBold(out, "\nTo run it");
  out << remark << "\n  " << shellWords(words) << '\n';
}

/// As it was asked if that is expected to start, and else as the first remedy that needs no other
/// file or card.
static void printWorkingCommand(raw_ostream &out, const Summary &summary) {
  if (!summary.fit || summary.fit->verdict <= Verdict::Likely)
    return printCommand(out, commandAsGiven(summary.analysis), "");
  auto remedy = llvm::find_if(summary.remedies, std::mem_fn(&Remedy::isCommand));
  if (remedy != summary.remedies.end())
    printCommand(out, remedy->command, printable(" (" + remedy->cost + ")"));
}

static std::string nextServingStep(const Summary &summary) {
  if (!summary.fit)
    return NextWithoutDevice.str();
  if (summary.fit->verdict <= Verdict::Likely)
    return "`willfit fit` finds the longest context, and the most requests at once";
  return summary.remedies.empty() ? "`willfit fit --device all` tries every card"
                                  : firstRemedy(summary);
}

void printServing(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  printBold(out, describeVerdict(summary, style));
  out << '\n';
  printAssumed(out, summary.analysis);
  printNextStep(out, nextServingStep(summary));
  printDeployment(out, summary, style);
  printWorkingCommand(out, summary);
}

static void printDials(raw_ostream &out, const Summary &summary) {
  auto shown = [](std::optional<int64_t> value) { return value ? std::to_string(*value) : "none"; };
  Table rows({{"Changing one at a time"},
              {"safe", Table::Align::Right},
              {"expected", Table::Align::Right},
              {""},
              {""}});
  for (const DialAnswer &answer : summary.dials)
    rows.add({answer.label.str(), shown(answer.safe), shown(answer.expected),
              answer.option.empty() || answer.option == "gpus"
                  ? ""
                  : spellOption(*summary.analysis.settings.engine, answer.option),
              answer.limit});
  out << '\n';
  rows.printText(out);
}

void printServingSolution(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  const DialAnswer &answer = summary.dials.front();
  std::optional<int64_t> best = answer.best();
  printBold(out,
            !best ? describeVerdict(summary, style)
                  : fmt::format("Verdict: {}, {} {} ({})",
                                nameOf(answer.safe ? Verdict::Fits : Verdict::Likely), answer.label,
                                *best, describeNeed(summary, answer.expectedBytes, style)));
  out << '\n';
  printAssumed(out, summary.analysis);
  printNextStep(out, best                                     ? shellWords(answer.command)
                     : summary.fit->verdict > Verdict::Likely ? nextServingStep(summary)
                                                              : "");
  printDials(out, summary);
  out << fmt::format("\nAs given: {} ({})\n", nameOf(summary.fit->verdict),
                     describeNeed(summary, summary.fit->expectedBytes, style));
  printDeployment(out, summary, style);
  if (best)
    printCommand(out, answer.command, fmt::format(" ({}: {})", answer.label, *best));
  else
    printWorkingCommand(out, summary);
}

llvm::json::Value wordsAsJson(ArrayRef<std::string> words) {
  return llvm::json::Array(llvm::map_range(words, validUtf8));
}

static void writeLimits(llvm::json::OStream &json, ArrayRef<DialAnswer> answers) {
  for (const DialAnswer &answer : answers)
    json.attributeObject(answer.name, [&] {
      json.attribute("safe", answer.safe);
      json.attribute("expected", answer.expected);
      json.attribute("possible", answer.possible);
      json.attribute("command", wordsAsJson(answer.command));
    });
}

void writeServing(llvm::json::OStream &json, const Summary &summary) {
  const Deployment &deployment = *summary.analysis.deployment;
  json.attribute("engine", validUtf8(deployment.title));
  json.attribute("weight_bytes", deployment.weightBytes);
  json.attribute("kv_cache_bytes", deployment.kvCacheBytes);
  json.attribute("activation_bytes", deployment.activationBytes);
  json.attribute("kv_cache_tokens", deployment.kvCacheTokens);
  json.attribute("max_concurrency", deployment.maxConcurrency);
  json.attribute("host_bytes", deployment.hostBytes);
  json.attribute("refusal", deployment.refusal.empty()
                                ? llvm::json::Value(nullptr)
                                : llvm::json::Value(validUtf8(deployment.refusal)));
  json.attribute("longest_length", deployment.longestLength);
  json.attribute("command", wordsAsJson(commandAsGiven(summary.analysis)));
  json.attributeArray("log", [&] {
    for (const LogLine &line : deployment.log)
      json.object([&] {
        json.attribute("label", validUtf8(line.label));
        if (const int64_t *bytes = std::get_if<int64_t>(&line.value))
          json.attribute("bytes", *bytes);
        else
          json.attribute("value", validUtf8(std::get<std::string>(line.value)));
      });
  });
  if (!summary.dials.empty())
    json.attributeObject("limits", [&] { writeLimits(json, summary.dials); });
}

} // namespace willfit
