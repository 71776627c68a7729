// Messages as a route sees them.
#pragma once

#include "sims/route.h"

namespace farsync::sims {

// Frames are measured by encoding real ones. Those of rounds are measured once.
Parcel parcel_of(const Message& message);

// What a region's reports add to its uploads. The simulator counts them without sending them.
double report_bytes(Seconds training, std::int64_t steps, std::int64_t rounds);

}  // namespace farsync::sims
