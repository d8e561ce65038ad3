// A history's requests, put to willfit's own allocator with `expandable_segments` on.
#pragma once

#include "Snapshot/History.h"

namespace willfit::snapshot {

/// The most that would be reserved on a card with no limit.
int64_t reservedIfExpandable(const History &history);
/// Whether all up to the refused request, and that too, would be met in the room that the run had.
bool survivesIfExpandable(const History &history, const Refusal &refusal);

} // namespace willfit::snapshot
