// Judges variants of a scenario, with as few analyses as it can.
#pragma once

#include "Analysis/Floors.h"
#include "Analysis/Levers.h"
#include "Analysis/Verdict.h"

namespace willfit {

using Changes = std::vector<const Change *>;

class Variants {
public:
  Variants(const Program &program, const Analysis &given) : program(program), given(given) {}

  /// `changes` are what made `settings` of the given ones. Nothing if the model does not work so.
  std::optional<Outlook> judgeChanged(const Settings &settings, Changes changes);
  /// Whether these changes can be judged without another analysis, as far as guards allow.
  bool isResizing(Changes changes) const;

private:
  struct Known {
    /// Without those that only set sizes.
    Changes changes;
    std::unique_ptr<Analysis> analysis;
  };

  const Analysis *find(const Changes &changes) const;
  bool isHopelessUpdate(const Changes &changes) const;
  bool isHopelessCompilation(const Settings &settings) const;

  const Program &program;
  const Analysis &given;
  Known approach;
  /// The latest analysis, if it was at other sizes: the next is then often at others again.
  Known resized;
};

} // namespace willfit
