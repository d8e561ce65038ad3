// What a run reserves on a roomy card is not what it needs. When the driver refuses, the allocator
// releases every wholly free segment and asks again, and cuDNN passes over a plan whose workspace
// is still refused. What can run it out of memory is a segment that a small, lasting block keeps.
//
// That turns on the order and size of every request, and more room can make it worse: a published
// VGG-19 ran in 9% more than its tensors, and failed in 11% more. One replay therefore proves
// little. Several are made, of loops and plans that real runs have, and most get only a part of the
// room that the tensors leave.
#include "Runtime/Cuda/FullCard.h"

#include "Runtime/Cuda/Replay.h"

namespace willfit {

bool survivesFullCard(const Workload &work, int64_t room, int64_t tensorBytes) {
  struct Trial {
    Unknowns unknowns;
    int64_t sixthsOfSpareRoom;
  };
  auto lax = [](Plans plans, bool zeroesLate) {
    return Unknowns{.plans = plans, .isWorst = true, .zeroesLate = zeroesLate, .movesInputs = true};
  };
  const auto trials = std::to_array<Trial>({
      {lax(Plans::Leanest, true), 4},
      {Unknowns(), 4},
      {lax(Plans::Usual, false), 6},
      {lax(Plans::Usual, true), 5},
      {lax(Plans::Largest, false), 5},
      {lax(Plans::Largest, true), 6},
  });
  // With no plan to choose, the last three would add little to the others.
  ArrayRef<Trial> needed = ArrayRef(trials).drop_back(choosesPlans(work.graph) ? 0 : 3);
  return tensorBytes <= room && llvm::none_of(needed, [&](const Trial &trial) {
           int64_t withheld = (room - tensorBytes) / 6 * (6 - trial.sixthsOfSpareRoom);
           return replayAllocations(work, room - withheld, trial.unknowns).hasRunOut;
         });
}

} // namespace willfit
