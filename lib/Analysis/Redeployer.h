// A served scenario under other settings. A module is reused wherever the engine's pass is the
// same.
#pragma once

#include "Analysis/Verdict.h"

namespace willfit {

struct Trial {
  /// Nothing if the engine or the model refuses the settings on any card.
  std::optional<DeviceFit> fit = {};
  std::vector<std::string> command = {};

  Verdict verdict() const { return fit ? fit->verdict : Verdict::No; }
  int64_t expectedBytes() const { return fit ? fit->expectedBytes : 0; }
};

class Redeployer {
public:
  Redeployer(const Program &program, const Analysis &analysis)
      : program(program), original(analysis) {}

  Trial operator()(const Settings &asked);

  /// The hardest step that reaches the verdict; 0 if none does.
  int64_t furthestStep(const Dial &dial, const Settings &from, Verdict wanted,
                       std::map<int64_t, Trial> &tried);

private:
  const Analysis &analysisOfPass(const Settings &asked, const Settings &pass);
  Deployment deployOn(const Analysis &base, const Settings &asked, const Settings &pass);

  const Program &program;
  const Analysis &original;
  Rehearsal rehearsal;
  std::deque<std::unique_ptr<Analysis>> others;
};

} // namespace willfit
