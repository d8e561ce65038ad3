#include "Snapshot/Study.h"

namespace willfit::snapshot {

Study::Study(std::string name, std::unique_ptr<Snapshot> read, const std::optional<Card> &card)
    : name(std::move(name)), snapshot(std::move(read)) {
  auto isRefusal = [](const Entry &entry) { return entry.action == Entry::Action::OutOfMemory; };
  for (bool ranOut : {true, false})
    for (const auto &[index, gpu] : snapshot->gpus)
      if (llvm::any_of(gpu.trace, isRefusal) == ranOut)
        gpus.emplace_back(*snapshot, index, card);
}

void Study::compare(const Analysis &analysis, const SourceManager &sources) {
  auto interest = [](const Findings &each) {
    return std::pair(each.shortage.has_value(), each.peakAllocated());
  };
  comparisons.emplace_back(*std::ranges::max_element(gpus, {}, interest), analysis, sources);
}

} // namespace willfit::snapshot
