// What came of one cell.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

namespace farsync::sweep {

inline constexpr double kUnknown = NAN;  // It stays so through sums, and is null in JSON.

struct Outcome {
  std::string error;  // Empty if it finished.
  double steps = kUnknown, parameters = kUnknown;
  double seconds = kUnknown, utilization = kUnknown, wan_bytes = kUnknown;
  double egress_usd = kUnknown;     // Only in a simulation.
  double held_out_loss = kUnknown;  // Only in the demo.
};

}  // namespace farsync::sweep
