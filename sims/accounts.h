// Turns what a simulation counted into its result.
#pragma once

#include "sims/ledger.h"
#include "sims/simulate.h"

namespace farsync::sims {

// Splits all of a region's waiting. What its critical path does not explain, it spent waiting for
// other regions' steps.
Delays explain(Seconds waited, const Delays& path);

// As shares of `whole`, the largest first.
std::vector<Part> parts_of(const Delays& delays, Seconds whole, const RunFile& run);

// Data-parallel training across the same links, in closed form.
Outcome every_step(const RunFile& run, std::int64_t steps);

}  // namespace farsync::sims
