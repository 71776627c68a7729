// Runs another library's all-reduce on two ranks. docs/performance.md says what its script is told,
// and what that writes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/bench/testbed.h"

namespace farsync::bench {

struct PeerTask {
  std::vector<std::int64_t> values;  // The sizes to measure.
  int rounds = 1;
  Seconds idle{};
  const Testbed* testbed = nullptr;  // With none, the ranks are on loopback.
};

struct PeerResult {
  std::string name;
  std::int64_t values = 0;
  Seconds time{};
};

// `command` is for the shell. If it gives several times for one name and size, the best counts.
std::vector<PeerResult> run_peer(const std::string& command, const PeerTask& task);

}  // namespace farsync::bench
