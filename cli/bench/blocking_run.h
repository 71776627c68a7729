// A real run in which every step waits for its round: a coordinator with its log on disk, and one
// rank in each region, whose weights move by Gaussian noise. Each is a process of its own.
#pragma once

#include <cstdint>

#include "cli/bench/testbed.h"
#include "cli/bench/workers.h"
#include "core/run_file.h"
#include "wan/endpoint.h"
#include "wan/security.h"

namespace farsync::bench {

// The coordinator alone, as the first of these workers. With no testbed it is on loopback.
Endpoint start_coordinator(Workers& workers, const RunFile& run, const Testbed* testbed,
                           const Security& security = {});
Footprint coordinator_footprint(const Workers& workers);

class BlockingRun {
 public:
  struct Lap {
    Seconds time{};                             // From the step's end to the new weights.
    std::int64_t bytes_up = 0, bytes_down = 0;  // With every header of farsync's.
    int streams = 0;
  };

  // Returns once every region has joined.
  BlockingRun(const RunFile& run, std::int64_t parameters, const Testbed* testbed,
              bool tls = false);

  // Of the region that took longest.
  Lap step(Seconds idle = {});

  Footprint coordinator() const { return coordinator_footprint(workers_); }
  Footprint rank() const;  // Without the trainer's own weights.

 private:
  Workers workers_;
  const int regions_;
};

}  // namespace farsync::bench
