// Seeded fault tests. A seed gives a small run and a few faults. The run must keep its promises
// while they happen, and finish once they are over.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sims/faults/stage.h"

namespace farsync::sims::faults {

struct Verdict {
  std::string violation;  // Empty if there was none.
  Counts reached;
};

Verdict run_trial(std::uint64_t seed, const Transcript& transcript = {});

struct Campaign {
  std::map<std::uint64_t, std::string> violations;  // By seed.
  Counts faults, recoveries;                        // In how many seeds each came about, if any.
};

// `progress` is told how many are done, by one thread at a time.
Campaign run_trials(std::uint64_t first_seed, std::int64_t count, int threads,
                    const std::function<void(std::int64_t)>& progress = {});

}  // namespace farsync::sims::faults
