// What a report opens with: the verdict, what was assumed, and the next thing to try.
#include "Report/Report.h"

#include "Eval/StepRecorder.h"
#include "Scenario/Formats.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

using Align = Table::Align;

std::string describeModel(const Analysis &analysis) {
  StringRef call = analysis.settings.modelText;
  if (call.empty())
    return analysis.module().layers[RootLayer].type.str();
  // A call may be written over several lines.
  return joinMapped(llvm::split(call, '\n'), [](StringRef line) { return line.trim().str(); }, " ");
}

std::string describeScenario(const Analysis &analysis) {
  const std::string &name = analysis.settings.name;
  std::string model = describeModel(analysis);
  return name == analysis.module().layers[RootLayer].type ? model
                                                          : fmt::format("{}: {}", name, model);
}

std::vector<std::string> describeSettings(const Analysis &analysis, StringRef unknown) {
  const Settings &settings = analysis.settings;
  std::vector<std::string> parts{nameOf(settings.mode).str(),
                                 fmt::format("{} runtime", settings.runtime->name())};
  if (analysis.deployment) {
    parts.push_back(settings.engine->text);
    if (settings.batch > 1)
      parts.push_back(fmt::format("{} requests at once", settings.batch));
    for (const auto &[name, value] : settings.dims)
      parts.push_back(fmt::format("{} {}", name, value));
    if (settings.dtype)
      parts.push_back(fmt::format("dtype {}", *settings.dtype));
  } else {
    for (const Symbol &symbol : analysis.sizes.symbols())
      if (symbol.name != unknown && symbol.size.value() != 0)
        parts.push_back(fmt::format("{} {}", symbol.name, symbol.size.value()));
    parts.push_back(fmt::format("dtype {}", settings.dtype.value_or(analysis.mainDType())));
  }
  if (settings.autocast)
    parts.push_back(fmt::format("autocast {}", *settings.autocast));
  if (usesChannelsLast(settings))
    parts.emplace_back("channels last");
  if (usesGradScaler(settings))
    parts.emplace_back("grad scaler");
  if (settings.isTraining()) {
    if (Trainer trainer = settings.effectiveTrainer(); trainer != Trainer::None)
      parts.push_back(fmt::format("trainer {}", TrainerNames[static_cast<size_t>(trainer)]));
    if (settings.objective)
      parts.push_back(settings.objective->text);
    if (const StepRecorder *step = analysis.specialization->evaluator.step.get())
      llvm::append_range(parts, step->describeOptimizers());
    else
      parts.push_back(settings.optimizer.text);
    for (const AppliedLoss &loss : analysis.specialization->losses)
      if (loss.layer)
        parts.push_back(loss.layer->hyperparameters.str());
    if (settings.accumulate > 1)
      parts.push_back(fmt::format("accumulate {}", settings.accumulate));
    if (size_t count =
            analysis.worst().training ? analysis.worst().training->checkpointed.size() : 0)
      parts.push_back(counted(static_cast<int64_t>(count), "checkpoint"));
    if (settings.stepsInBackward)
      parts.emplace_back("optimizer in backward");
    if (settings.evalBatch > 0)
      parts.push_back(fmt::format("eval batch {}", settings.evalBatch));
  }
  if (settings.mode == Mode::Generate)
    parts.push_back(counted(settings.newTokens, "new token"));
  auto addIfSet = [&](const auto &setting) {
    if (setting && !setting->text.empty())
      parts.push_back(setting->text);
  };
  addIfSet(settings.lora);
  addIfSet(settings.quantize);
  if (settings.isTraining())
    addIfSet(settings.kernels);
  addIfSet(settings.parallel);
  if (settings.compiles())
    addIfSet(settings.compile);
  return parts;
}

std::string describeNeed(const Summary &summary, int64_t bytes, const ReportStyle &style) {
  const DeviceFit &fit = *summary.fit;
  std::string capacity = style.bytes(fit.capacityBytes);
  return printable(summary.analysis.settings.budget == fit.capacityBytes
                       ? fmt::format("{} of a budget of {}", style.bytes(bytes), capacity)
                       : fmt::format("{} of {} on {}", style.bytes(bytes), capacity, fit.name));
}

std::string shellWords(ArrayRef<std::string> words) {
  auto isPlain = [](char c) { return llvm::isAlnum(c) || StringRef("-_./:,+").contains(c); };
  return joinMapped(
      words,
      [&](StringRef word) {
        if (!word.empty() && llvm::all_of(word, isPlain))
          return word.str();
        return "'" + llvm::join(llvm::split(printable(word), '\''), R"('\'')") + "'";
      },
      " ");
}

void printAssumed(raw_ostream &out, const Analysis &analysis, StringRef unknown) {
  if (std::string doubts = describeDoubts(analysis); !doubts.empty())
    out << "There is no ceiling, and so no `fits`: " << printable(doubts) << ".\n";
  printBold(out, printable(describeScenario(analysis)));
  out << " (" << printable(llvm::join(describeSettings(analysis, unknown), ", ")) << ")\n";
}

void printNextStep(raw_ostream &out, StringRef step) {
  if (step.empty())
    return;
  printBold(out, "Next: ");
  out << step << '\n';
}

/// In the recipe's keys where they alone make it, and else as flags.
static std::string describeChange(const Remedy &remedy, StringRef separator) {
  if (remedy.isCommand())
    return shellWords(remedy.command);
  return remedy.keys.empty() ? shellWords(remedy.flags)
                             : joinMapped(remedy.keys, printable, separator);
}

std::string firstRemedy(const Summary &summary) {
  if (summary.remedies.empty())
    return "";
  const Remedy &remedy = summary.remedies.front();
  return fmt::format("{}  # {}", describeChange(remedy, ", "), nameOf(remedy.verdict));
}

void printBounds(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  const DeviceFit &fit = *summary.fit;
  if (summary.analysis.settings.runtime->hasDeviceMemory()) {
    Table bounds({{}, {"", Align::Right}, {}});
    bounds.add({"floor", style.bytes(fit.lowerBytes), "no run takes less"});
    bounds.add(
        {"expected", style.bytes(fit.expectedBytes),
         summary.analysis.deployment
             ? summary.analysis.deployment->need.meaning
             : fmt::format("as nvidia-smi shows it; {} allocated, {} reserved",
                           style.bytes(fit.allocatedBytes), style.bytes(fit.reservedBytes))});
    bounds.add({"ceiling", style.bytes(fit.upperBytes),
                summary.analysis.module().doubts.empty() ? "every unknown at its worst"
                                                         : "of what is counted"});
    bounds.printText(out, 2);
    Table allowances({{}, {"", Align::Right}, {}});
    for (const Allowance &each : fit.allowances)
      allowances.add({"+", style.bytes(each.bytes),
                      each.what + (each.removedBy.empty()
                                       ? ""
                                       : fmt::format("; to settle it, `{}`", each.removedBy))});
    allowances.printText(out, 4);
  }
  for (const std::string &assumption : fit.assumptions)
    out << "  " << printable(assumption) << '\n';
}

void printNotes(raw_ostream &out, const Analysis &analysis) {
  out << (analysis.module().caveats.empty() ? "" : "\n");
  for (const std::string &caveat : analysis.module().caveats)
    out << "Note: " << printable(caveat) << '\n';
}

void printRemedies(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  if (summary.remedies.empty())
    return;
  printBold(out, "\nWhat would make it fit");
  out << ", least intrusive first\n";
  for (const Remedy &remedy : summary.remedies)
    out << fmt::format("  # {}, at {}: {}\n  {}\n", nameOf(remedy.verdict),
                       style.bytes(remedy.expectedBytes), remedy.cost,
                       describeChange(remedy, "\n  "));
}

static std::string nextStepAfter(const Summary &summary) {
  if (!summary.fit)
    return NextWithoutDevice.str();
  if (summary.fit->verdict == Verdict::Likely && summary.analysis.module().doubts.empty())
    return "`willfit fit` finds the largest batch that is safe";
  if (summary.fit->verdict <= Verdict::Likely)
    return "`willfit fit` finds the largest batch";
  if (summary.remedies.empty() && summary.analysis.settings.runsStep)
    return "`willfit timeline` shows what holds the memory";
  return summary.remedies.empty() ? "`willfit fit --gpus fewest` plans for several GPUs"
                                  : firstRemedy(summary);
}

std::string describeVerdict(const Summary &summary, const ReportStyle &style) {
  if (!summary.fit)
    return fmt::format("No verdict without a device; the tensors peak at {}",
                       style.bytes(summary.analysis.worst().memory.peakBytes));
  return fmt::format("Verdict: {} ({})", nameOf(summary.fit->verdict),
                     describeNeed(summary, summary.fit->expectedBytes, style));
}

void printAnswer(raw_ostream &out, const Summary &summary, const ReportStyle &style) {
  printBold(out, describeVerdict(summary, style));
  out << '\n';
  printAssumed(out, summary.analysis);
  printNextStep(out, nextStepAfter(summary));
  if (summary.fit && summary.analysis.settings.runtime->hasDeviceMemory())
    out << '\n';
  if (summary.fit)
    printBounds(out, summary, style);
  printNotes(out, summary.analysis);
  printRemedies(out, summary, style);
}

} // namespace willfit
