// The segments that are reserved at one moment.
#pragma once

#include "Snapshot/Snapshot.h"

namespace willfit::snapshot {

class Segments {
public:
  /// Pages that are mapped beside others join them.
  void add(Segment segment);
  /// Any range, since pages are unmapped from the middle of a segment.
  void remove(int64_t address, int64_t size);
  /// Null if none holds the address.
  const Segment *find(int64_t address) const;

  auto all() const { return llvm::make_second_range(byAddress); }
  int64_t bytes() const { return total; }

private:
  void insert(const Segment &segment);

  std::map<int64_t, Segment> byAddress;
  int64_t total = 0;
};

} // namespace willfit::snapshot
