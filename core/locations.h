// The Google Cloud locations that farsync knows, and how far apart they are.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/time.h"

namespace farsync {

// A known location in its usual spelling, and any other as it is.
std::string canonical_location(std::string_view location);

// Empty unless both are known.
std::optional<Seconds> round_trip_between(std::string_view from, std::string_view to);

}  // namespace farsync
