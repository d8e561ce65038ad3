#include "Support/Steps.h"

#include "Support/Diagnostic.h"

namespace willfit {

void StepBudget::exhaust() {
  if (left >= 0)
    fail(Diag::LimitExceeded,
         "layers, blocks and expressions together nest deeper than the stack allows");
  fail(Diag::LimitExceeded, "the model takes more than {} steps to evaluate",
       limits::EvaluationSteps);
}

} // namespace willfit
