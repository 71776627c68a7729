// When nodes fail, and what that does to a job that has to restart whole.
#pragma once

#include "core/random.h"
#include "core/run_file.h"

namespace farsync::sims {

// Whether nodes fail at all.
inline bool has_failures(const RunFile& run) { return run.failures.rate > 0.0; }

// The mean time between two failures in a region.
Seconds time_between_failures(const RunFile& run, int region);

// A region's failures, as a Poisson process. They depend on the run's seed, and not on what the run
// does, so two jobs can be given the same ones.
class Failures {
 public:
  struct Each {
    Seconds time;  // From the start of training.
    int node;
  };

  Failures(const RunFile& run, int region);

  Each next();

 private:
  Random random_;
  Seconds mean_gap_, time_{};
  int nodes_;
};

struct WholeJob {
  std::int64_t failures = 0;
  double goodput = 1;
};

// One job on all the run's nodes, for so long. Any failure takes it back to its last checkpoint,
// and it has a spare for the node at once.
WholeJob restarting_whole(const RunFile& run, Seconds duration);

}  // namespace farsync::sims
