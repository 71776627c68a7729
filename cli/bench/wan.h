// A blocking sync of two regions over real TCP, beside its floor and other libraries' all-reduces.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/blocking_run.h"
#include "cli/bench/peers.h"

namespace farsync::bench {

struct WanOptions {
  std::int64_t values = std::int64_t{64} << 20;
  int rounds = 5;
  Seconds idle{};                      // Before each timed round.
  std::vector<std::string> overrides;  // Of the run file.
  std::vector<std::string> peers;
  std::function<void(const std::string&)> progress;
  bool tls = false;  // Measure it with mutual TLS too.
};

// Each time is the median of the rounds, once the link is warm.
struct WanResults {
  struct Attempt {
    int streams;
    Congestion congestion;
    Seconds time;
  };

  RunFile run;
  BlockingRun::Lap sync;
  std::vector<Attempt> floors;  // The best first.
  std::vector<PeerResult> peers;
  std::optional<BlockingRun::Lap> with_tls;
};

WanResults measure_wan(const WanOptions& options);

}  // namespace farsync::bench
