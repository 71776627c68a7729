// The least that a round can take: bare TCP carries its bytes up from both regions, and once all
// are there, down again. Nothing is encoded, checked or stored.
#pragma once

#include <cstdint>

#include "cli/bench/testbed.h"
#include "cli/bench/workers.h"

namespace farsync::bench {

class Floor {
 public:
  struct Options {
    std::int64_t bytes_up = 0, bytes_down = 0;  // Of each region.
    int streams = 1;                            // Likewise.
    Congestion congestion = Congestion::bbr;
  };

  Floor(const Testbed& testbed, const Options& options);

  Seconds round(Seconds idle);

 private:
  Workers workers_;
};

// Whether this process may choose it.
bool is_available(Congestion congestion);

}  // namespace farsync::bench
