// One scenario on every card.
#pragma once

#include "Analysis/Fit.h"

namespace willfit {

struct CardAnswer {
  Device card;
  /// These two are at the scenario's own batch and dims.
  Verdict verdict = Verdict::No;
  int64_t expectedBytes = 0;
  Solution solution = {};
  /// What stops `fits` on this card, or the error that it gives.
  std::string remark = {};
};

/// From the smallest card to the largest.
std::vector<CardAnswer> surveyCards(const Program &program, const Analysis &analysis,
                                    StringRef unknown, const DeviceCatalog &catalog);

} // namespace willfit
