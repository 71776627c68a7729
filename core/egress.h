// What the traffic between a region and its coordinator costs.
#pragma once

#include <optional>

#include "core/locations.h"
#include "core/run_file.h"

namespace farsync {

inline constexpr double kAssumedUsdPerGib = 0.08;

// Empty if neither the run file nor the two locations give a price.
inline std::optional<double> usd_per_gib(const RunFile& run, const RegionSettings& region) {
  if (region.link.usd_per_gib) return region.link.usd_per_gib;
  return usd_per_gib_between(region.location, run.coordinator.location);
}

inline double egress_usd(const RunFile& run, std::size_t region, double bytes) {
  return bytes / 0x1p30 * usd_per_gib(run, run.regions[region]).value_or(kAssumedUsdPerGib);
}

}  // namespace farsync
