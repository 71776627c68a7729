// Three hosts, each a network namespace: two regions and the coordinator. A long link joins every
// pair, and nothing else can be reached from them. They have no names, so the kernel removes them
// when this process ends, however it does.
#pragma once

#include <array>
#include <string>
#include <thread>
#include <vector>

#include "cli/bench/delay_line.h"
#include "core/descriptor.h"
#include "core/run_file.h"

namespace farsync::bench {

class Testbed {
 public:
  static constexpr int kRegions = 2;      // Hosts 0 and 1.
  static constexpr int kCoordinator = 2;  // The third.

  // A region's link leads to the coordinator, and [wan]'s from one region to the other.
  explicit Testbed(const RunFile& run);

  int network(int host) const { return networks_[host].get(); }
  static std::string address(int host);
  static std::string device_to(int host);  // Its name on each of the other two.

 private:
  std::array<Descriptor, 3> networks_;
  std::array<std::array<Descriptor, 3>, 3> devices_;  // On a host, to a host.
  std::vector<DelayLine> lines_;
  std::jthread carrier_;
};

}  // namespace farsync::bench
