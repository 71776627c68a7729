// Recommends the most frequent, least lossy sync that meets a goal. It ranks settings, and predicts
// no loss: first the shortest interval, then the most precise codec, then the least overlap.
#pragma once

#include <string>
#include <vector>

#include "sims/search.h"

namespace farsync::sims {

struct Candidate {
  RunFile run;
  Result result;
  std::string why;  // For a runner-up: what it offers.
};

// The least with which the advice keeps its utilization, in round figures.
struct CoordinatorNeeds {
  double memory_bytes = 0, disk_bits_per_second = 0, bits_per_second = 0;
  int cores = 1;
};

struct Advice {
  bool met = true;  // If not, `best` comes as close as any, and there are remedies.
  Candidate best;
  CoordinatorNeeds needs;
  std::vector<Candidate> runners_up;
  std::vector<std::string> reasons, remedies;
};

Advice tune(RunFile run, Goal goal, const Measured& measured = {});

}  // namespace farsync::sims
