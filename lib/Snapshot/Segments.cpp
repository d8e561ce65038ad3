#include "Snapshot/Segments.h"

namespace willfit::snapshot {

const Segment *Segments::find(int64_t address) const {
  auto above = byAddress.upper_bound(address);
  if (above == byAddress.begin())
    return nullptr;
  const Segment &below = std::prev(above)->second;
  return address < below.end() ? &below : nullptr;
}

void Segments::insert(const Segment &segment) {
  if (segment.size <= 0)
    return;
  byAddress[segment.address] = segment;
  total += segment.size;
}

void Segments::add(Segment segment) {
  remove(segment.address, segment.size);
  for (int64_t beside : {segment.address - 1, segment.end()}) {
    const Segment *found = segment.isExpandable ? find(beside) : nullptr;
    if (!found || !found->isExpandable || found->stream != segment.stream)
      continue;
    Segment joined = *found;
    remove(joined.address, joined.size);
    joined.address = std::min(joined.address, segment.address);
    joined.size += segment.size;
    segment = joined;
  }
  insert(segment);
}

void Segments::remove(int64_t address, int64_t size) {
  int64_t end = address + size;
  while (size > 0) {
    auto above = byAddress.lower_bound(end);
    if (above == byAddress.begin() || std::prev(above)->second.end() <= address)
      return;
    Segment lower = std::prev(above)->second;
    Segment upper = lower;
    total -= lower.size;
    byAddress.erase(lower.address);
    upper.size = upper.end() - end;
    upper.address = end;
    lower.size = address - lower.address;
    insert(lower);
    insert(upper);
  }
}

} // namespace willfit::snapshot
