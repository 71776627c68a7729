// Thousands of ranks in one process. Each has its own connection, the real state machine, and real
// values in the chunks that it owns. It has no trainer, no threads and no collectives.
#pragma once

#include <cstdint>

#include "core/run_file.h"
#include "wan/endpoint.h"

namespace farsync::bench {

// Both count from the first attempt to connect, to the last rank's being there.
struct LightTimes {
  Seconds joined{}, finished{};
};

// Every rank of every region makes so many steps, and finishes. Throws if any cannot.
LightTimes run_light_ranks(const RunFile& run, const Endpoint& coordinator, Step steps);

}  // namespace farsync::bench
