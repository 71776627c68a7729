// The Google Cloud locations that farsync knows, how far apart they are, and what traffic
// between them costs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/time.h"

namespace farsync {

std::span<const std::string_view> known_locations();

// A known location in its usual spelling, and any other as it is.
std::string canonical_location(std::string_view location);

// Each is empty unless both are known.
std::optional<Seconds> round_trip_between(std::string_view from, std::string_view to);
std::optional<double> usd_per_gib_between(std::string_view from, std::string_view to);

}  // namespace farsync
