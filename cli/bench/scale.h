// How time and memory grow with the model, and what thousands of ranks cost the coordinator. It all
// runs on loopback, with int4.
#pragma once

#include <cstdint>
#include <optional>

#include "cli/bench/light_ranks.h"
#include "cli/bench/workers.h"

namespace farsync::bench {

// Two regions of one rank, with the default three fragments.
struct ModelCost {
  std::int64_t parameters = 0;
  Seconds join{};
  Seconds sync{};  // A blocking round of each fragment.
  Footprint coordinator, rank;
  std::optional<double> peak_with_snapshot;  // The coordinator's, with rounds going on beside it.
};
ModelCost measure_model(std::int64_t parameters, bool with_snapshot);

inline constexpr int kCrowdRegions = 8;
inline constexpr std::int64_t kCrowdRounds = 20;

struct CrowdCost {
  LightTimes times;
  Footprint coordinator;
};
CrowdCost measure_crowd(int ranks);

// Refuses sizes that this machine has not the memory or the descriptors for.
void check_scale(std::int64_t parameters, int ranks);

}  // namespace farsync::bench
