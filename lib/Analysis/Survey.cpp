#include "Analysis/Survey.h"

#include "Analysis/Calibrated.h"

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
  std::vector<CardAnswer> answers;
  for (const Device &card : cards) {
    bool isLikeLast = !answers.empty() && figuresOf(answers.back().card) == figuresOf(card) &&
                      !card.calibration && !answers.back().card.calibration;
    CardAnswer answer = isLikeLast ? answers.back() : answerFor(program, analysis, unknown, card);
    answer.card = card;
    answers.push_back(std::move(answer));
  }
  return answers;
}

} // namespace willfit
