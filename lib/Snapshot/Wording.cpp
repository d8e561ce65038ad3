// The sentences that the text report and the pictures share.
#include "Snapshot/Study.h"

#include "Support/Text.h"

namespace willfit::snapshot {

std::string describeOutcome(const Findings &findings, const ReportStyle &style) {
  const Layout &layout = findings.layout;
  const History &history = findings.history;
  if (!findings.shortage)
    return fmt::format("{} {} allocated and {} reserved{}",
                       history.hasTrace() ? "At most" : "At the dump,",
                       style.bytes(layout.allocated), style.bytes(history.peakReserved),
                       !findings.card ? ""
                       : findings.card->name.empty()
                           ? ", of a budget of " + style.bytes(findings.card->capacityBytes)
                           : fmt::format(", of {} on {}", style.bytes(findings.card->capacityBytes),
                                         findings.card->name));
  const Shortage &shortage = *findings.shortage;
  std::string asked = style.bytes(shortage.refusal.bytes);
  int64_t free = layout.free() + shortage.refusal.deviceFreeBytes;
  if (shortage.cause == Shortage::Cause::Limit)
    return fmt::format("Out of memory, from a limit on the process: {} was refused, though the "
                       "driver had {} free",
                       asked, style.bytes(shortage.refusal.deviceFreeBytes));
  if (shortage.cause == Shortage::Cause::Need)
    return fmt::format("Out of memory, from real need: {} was asked for, and only {} was free",
                       asked, style.bytes(free));
  return fmt::format("Out of memory, from fragmentation: {} was asked for, and {} was free, but in "
                     "no block that could serve",
                     asked, style.bytes(free));
}

std::string describeMoment(const Findings &findings) {
  const History &history = findings.history;
  if (!history.hasTrace())
    return "";
  if (findings.moment == 0)
    return "The peak is at the start of the history";
  const Site &site = *findings.event().site;
  Purpose purpose = findings.shortage ? findings.shortage->refusal.purpose
                                      : history.allocations[findings.event().index].purpose;
  std::string text =
      fmt::format("{} at event {} of {}", findings.shortage ? "It failed" : "The peak is",
                  formatDigits(static_cast<int64_t>(findings.moment)),
                  formatDigits(static_cast<int64_t>(history.events.size() - 1)));
  if (llvm::is_contained({Purpose::Forward, Purpose::Backward, Purpose::Optimizer}, purpose))
    text += fmt::format(", in the {} phase", nameOf(purpose));
  if (site.line)
    text += fmt::format(", at {} in {}", site.line->place(), site.line->function);
  if (!site.operation.empty())
    text += fmt::format(" ({})", site.operation);
  if (std::vector<StringRef> around = history.annotationsAt(findings.moment); !around.empty())
    text += fmt::format(", inside {}", alternatives(around, "and"));
  return text;
}

std::string describeRemedy(const Findings &findings, const ReportStyle &style) {
  constexpr StringRef Setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
  if (!findings.shortage) {
    int64_t reserved = findings.history.peakReserved;
    int64_t expandable = findings.reservedWithExpandableSegments.value_or(reserved);
    // A small gain is within what the replay's packing could invent.
    if (reserved - expandable <= std::max(reserved / 20, 40 * MiB))
      return "";
    return fmt::format("with {} the same requests would reserve {}", Setting,
                       style.bytes(expandable));
  }
  const Shortage &shortage = *findings.shortage;
  if (shortage.cause == Shortage::Cause::Limit)
    return "look for a call of `torch.cuda.set_per_process_memory_fraction`";
  if (shortage.isAvoidedByExpandableSegments.value_or(false))
    return fmt::format("set {}. Replayed with it, this request is met; the rest of the step was "
                       "never recorded, and may need more",
                       Setting);
  std::string less = "`willfit fit MODEL` lists what would take less";
  if (shortage.cause == Shortage::Cause::Need)
    return fmt::format("free at least {}, which no setting of the allocator would. {}",
                       style.bytes(shortage.shortBytes), less);
  if (shortage.freeOnOtherStreams + findings.layout.freeInPrivatePools >=
      shortage.refusal.bytes / 2)
    less = "Much of what is free belongs to other streams or to private pools; " + less;
  return fmt::format("use less memory, since expandable segments {}. {}",
                     shortage.isAvoidedByExpandableSegments ? "would not have been enough"
                                                            : "are on already",
                     less);
}

std::string describeMatch(const Comparison &comparison) {
  auto digits = [](size_t count) { return formatDigits(static_cast<int64_t>(count)); };
  if (comparison.beginMoment == comparison.endMoment)
    return comparison.predictedAllocations == 0
               ? "The scenario allocates nothing, so there is no step to look for"
               : "The snapshot has no history of allocations, so there is no step to look for";
  std::string events = fmt::format("events {} to {}", digits(comparison.beginMoment),
                                   digits(comparison.endMoment - 1));
  std::string share =
      fmt::format("{} of the {} predicted allocations{}", digits(comparison.pairedAllocations),
                  digits(comparison.reachedAllocations),
                  comparison.isCutShort ? " that come before the history ends" : "");
  if (!comparison.isFound)
    return fmt::format("No step is much like the prediction, so check the model, the batch and the "
                       "mode. The likeliest, {}, has {}",
                       events, share);
  return fmt::format("The {}step is {}, and has {}", comparison.isFirstStep ? "first " : "", events,
                     share);
}

std::string describeSide(const std::optional<Difference> &difference,
                         const std::optional<Difference> &next, const ReportStyle &style) {
  if (!difference && !next)
    return "does not";
  const Difference &shown = difference ? *difference : *next;
  StringRef verb = !difference    ? "does not, and goes on to allocate"
                   : shown.isFree ? "frees"
                                  : "allocates";
  std::string text = fmt::format("{} {}", verb, style.bytes(shown.bytes));
  if (!shown.place.empty())
    text += fmt::format("{} at {}", shown.isFree ? ", made" : "", shown.place);
  return shown.operation.empty() ? text : fmt::format("{} ({})", text, shown.operation);
}

} // namespace willfit::snapshot
