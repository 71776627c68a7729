// Quantities as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/time.h"

namespace farsync {

// Each refuses text that it cannot read, saying why and giving an example.
Seconds parse_duration(std::string_view text);    // "100ms", "1.5 h"
double parse_bandwidth(std::string_view text);    // "10 Gbps", "1.5GiB/s"; in bits per second
std::int64_t parse_count(std::string_view text);  // "1.3B", "124M"

// Rounded to about three digits, for messages.
std::string format_duration(Seconds duration);         // "103 ms", "4.2 s", "3 min 20 s", "1 h"
std::string format_bandwidth(double bits_per_second);  // "100 Mbit/s"
std::string format_bytes(double bytes);                // "19.2 MB"

}  // namespace farsync
