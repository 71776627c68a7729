// The ranks of a region tell each other what they hold.
#pragma once

#include <span>

#include "device/workspace.h"
#include "region_agent/collectives/collectives.h"
#include "region_agent/held_tensor.h"
#include "region_agent/transfer_plan.h"

namespace farsync {

// Collective. `tensors` are in the layout's order. Refuses ranks whose models differ, and slices
// that do not tile their tensor.
Sharding take_census(std::span<const HeldTensor> tensors, Workspace& workspace,
                     Collectives& collectives, int rank, int ranks);

}  // namespace farsync
