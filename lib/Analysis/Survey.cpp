#include "Analysis/Survey.h"

#include "Analysis/Calibrated.h"
#include "Support/Together.h"

namespace willfit {

static CardAnswer answerFor(const Program &program, const Analysis &original, StringRef unknown,
                            const Device &card) {
  Settings settings = original.settings;
  settings.device = card;
  Diagnostics found;
  std::unique_ptr<Analysis> analysis = analyze(program, std::move(settings), found);
  std::optional<DeviceFit> fit = analysis->isComplete ? judge(*analysis) : std::nullopt;
  if (!fit)
    return {.card = card, .solution = {unknown.str()}, .remark = firstError(found)};
  std::string remark = describeDoubts(*analysis);
  if (calibrationFor(analysis->settings))
    remark += remark.empty() ? "as calibrated" : "; as calibrated";
  return {card, fit->verdict, fit->expectedBytes, solve(program, *analysis, unknown), remark};
}

std::vector<CardAnswer> surveyCards(const Program &program, const Analysis &analysis,
                                    StringRef unknown, const DeviceCatalog &catalog) {
  auto figuresOf = [](const Device &card) {
    return std::tie(card.capacityBytes, card.driverBytes, card.capability);
  };
  std::vector<Device> cards = catalog.all();
  if (catalog.amend)
    llvm::for_each(cards, catalog.amend);
  llvm::stable_sort(cards,
                    [&](const Device &a, const Device &b) { return figuresOf(a) < figuresOf(b); });
  auto isLikeLast = [&](size_t index) {
    return index > 0 && figuresOf(cards[index - 1]) == figuresOf(cards[index]) &&
           !cards[index].calibration && !cards[index - 1].calibration;
  };
  std::vector<CardAnswer> answers(cards.size());
  forEachTogether(cards.size(), [&](size_t index) {
    if (!isLikeLast(index))
      answers[index] = answerFor(program, analysis, unknown, cards[index]);
  });
  for (size_t index = 0; index < cards.size(); ++index) {
    if (isLikeLast(index))
      answers[index] = answers[index - 1];
    answers[index].card = cards[index];
  }
  return answers;
}

} // namespace willfit
