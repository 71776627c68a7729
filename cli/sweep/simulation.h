// One cell as a prediction, which has everything but a loss.
#pragma once

#include "cli/sweep/outcome.h"
#include "cli/sweep/plan.h"

namespace farsync::sweep {

// Refuses a run that lacks what a prediction needs.
void check_simulation(const RunFile& run, Kind kind);

// A run that would fail gives an outcome with its error.
Outcome simulate(const RunFile& run, Kind kind, std::int64_t steps);

}  // namespace farsync::sweep
