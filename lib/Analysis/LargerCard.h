#pragma once

#include "Analysis/Remedies.h"

namespace willfit {

/// The smallest card on which the scenario is at least `likely`, if it is for a card and not a
/// budget.
std::optional<Remedy> findLargerCard(const Workspace &workspace, const Analysis &analysis);

} // namespace willfit
