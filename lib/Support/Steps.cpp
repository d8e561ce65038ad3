#include "Support/Steps.h"

#include "Support/Diagnostic.h"

namespace willfit {

void StepBudget::exhaust() {
  if (left >= 0)
    fail(Diag::LimitExceeded,
         "layers, blocks and expressions together nest deeper than the stack allows");
  if (std::cmp_less(leftForFile, limits::EvaluationSteps))
    fail(Diag::LimitExceeded,
         "the file's scenarios and models together take more than {} steps to evaluate",
         limits::FileSteps);
  fail(Diag::LimitExceeded, "the model takes more than {} steps to evaluate",
       limits::EvaluationSteps);
}

} // namespace willfit
