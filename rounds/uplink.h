// How a region uses its link, for the agent and the simulator alike.
#pragma once

#include "core/time.h"

namespace farsync::rank {

inline constexpr Seconds kReportPeriod{0.5};

}  // namespace farsync::rank
